"""Inputs as editors and people save them give the clean result, or a message that names the cause."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from data_support import NAMES, system_frames, train, training_input, tree_of, weights, write_tree, write_xyz
from lammps_support import lammps, single_point
from support import command, random_frame

from dpaot.model.data import Request, open_systems
from dpaot.model.schema import parse
from dpaot.model.training.inputs.config import Input
from dpaot.model.training.inputs.reading import read_input
from dpaot.runtime import Runtime

FRAMES = system_frames()
DOCUMENT = training_input("données/水", {"training.numb_steps": 1_000_000, "model.descriptor.resnet_dt": True})
TEXTS = {"json": json.dumps(DOCUMENT, indent=1, ensure_ascii=False), "yaml": yaml.dump(DOCUMENT, allow_unicode=True)}
SAVED = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
    "exponents": lambda text: re.sub(r"(?m)^1$", "1e0", text.replace("1000000", "1e6")).encode(),
}


def settings(path):
    return parse(Input, read_input(path), str(path))


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("suffix", ["json", "yaml", "JSON", "YAML"])
def test_input(tmp_path, suffix, form):
    (path := tmp_path / f"entrée.{suffix}").write_bytes(SAVED[form](TEXTS[suffix.lower()]))
    assert settings(path) == parse(Input, DOCUMENT, "")


@pytest.mark.parametrize(
    ("suffix", "old", "new", "message"),
    [
        ("json", "{", "// water\n{", "at '// water.*no comments"),
        ("json", '"seed": 3', '"seed": 3,', "no comma after a last entry"),
        ("json", TEXTS["json"], "", "it is empty"),
        ("json", "3.5", "NaN", "rcut: input should be a finite number"),
        ("json", "1000000", "2.5", "numb_steps: input should be a valid integer"),
        ("json", '"rcut"', '"Rcut"', "unknown key 'Rcut'; the nearest valid one is 'rcut'"),
        ("json", "se_e2_a", "SE_E2_A", "choose from .*se_e2_a"),
        ("yaml", "decay_steps: ", "decay_steps:\xa0", "no-break spaces"),
        ("yaml", "  decay_steps", "\tdecay_steps", r"'\\t'.* line 2"),
    ],
    ids=lambda value: value[:12],
)
def test_input_that_is_refused(tmp_path, suffix, old, new, message):
    (path := tmp_path / f"input.{suffix}").write_text(TEXTS[suffix].replace(old, new, 1), encoding="utf-8")
    with pytest.raises(ValueError, match=message):
        settings(path)


@pytest.mark.parametrize("form", SAVED)
def test_type_raw(tmp_path, form):
    write_tree(tmp_path, tree_of(FRAMES))
    (tmp_path / "type.raw").write_bytes(SAVED[form]("\n".join(map(str, FRAMES[0]["types"]))))
    (system,) = open_systems([tmp_path], Request(NAMES, 3.5, ()))
    assert np.array_equal(system.types(0), FRAMES[0]["types"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        *((name, "\n", f"{name}.* is empty") for name in ("type.raw", "type_map.raw", "coord.raw")),
        ("type_map.raw", "o h", "the element h, o is not in the model"),
        ("type.raw", "O H", "element names belong in type_map.raw"),
    ],
)
def test_raw_files_that_are_refused(tmp_path, name, text, message):
    write_tree(tmp_path, {Path(key).name.replace(".npy", ".raw"): value for key, value in tree_of(FRAMES).items()})
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        open_systems([tmp_path], Request(NAMES, 3.5, ()))


def test_lengths_in_nm_are_pointed_out(here, capsys):
    assert train(training_input(str(write_tree(here / "a", tree_of(FRAMES))), {"model.descriptor.rcut": 0.6})) == 0
    assert "no atom has a neighbour within 0.6 A" in capsys.readouterr().err
    shrunk = [frame | {"coord": frame["coord"] / 10} for frame in FRAMES]
    assert train(training_input(str(write_tree(here / "b", tree_of(shrunk))))) == 0
    assert "check that the data are in Angstrom" in capsys.readouterr().err


@pytest.mark.slow
def test_paths_that_are_not_ascii(here, monkeypatch):
    assert train(training_input(str(write_tree(here / "plain", tree_of(FRAMES))))) == 0
    expected = weights()
    (folder := here / "mon système 水").mkdir()
    monkeypatch.chdir(folder)
    write_tree(folder / "données", tree_of(FRAMES))
    assert train(training_input("données", {"training.save_ckpt": "modèle.ckpt"})) == 0
    assert np.array_equal(weights("modèle.ckpt.pt"), expected)
    assert command("dp-export", "modèle.ckpt.pt", "--programs", "fused") == 0
    assert command("dp", "test", "-m", "modèle.dpaot", "-s", write_xyz(folder / "水.XYZ", FRAMES)) == 0
    frame = random_frame(0)
    Path("plain").symlink_to("modèle.dpaot")
    found = single_point(
        folder, frame, ["pair_style deepmd plain", "pair_coeff * *"], DPAOT_CACHE=str(folder / "cache")
    )
    assert "not ASCII" in lammps(folder, ["units metal", "pair_style deepmd modèle.dpaot"]).stdout
    assert found["energy"] == pytest.approx(Runtime("modèle.dpaot").evaluate(*frame).energy, abs=1e-10)

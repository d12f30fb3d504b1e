"""Opening model files: damaged, foreign, old and hostile ones too."""

import io
import os
import pickle
import zipfile

import numpy as np
import pytest
import torch
from support import FIXTURES, command, model_file, random_frame, rewrite_zip, with_manifest

from dpaot.model import load
from dpaot.model.formats import checkpoint
from dpaot.runtime import Runtime
from dpaot.runtime.backends.engine_backend import FusedBackend


def forces(model):
    return Runtime(model).evaluate(*random_frame(0)).forces


def edited(tmp_path, edit, case="se_e2_a"):
    contents = torch.load(model_file(case), weights_only=True)
    edit(contents["model"], contents["model"]["_extra_state"]["model_params"])
    torch.save(contents, tmp_path / "edited.pt")
    return tmp_path / "edited.pt"


def test_checkpoint_round_trip(tmp_path):
    model = load(model_file("se_e2_a_overflow"))
    checkpoint.save(tmp_path / "model.ckpt.pt", model)
    with pytest.warns(RuntimeWarning, match="sel"):  # the cap came along
        assert np.array_equal(forces(load(tmp_path / "model.ckpt")), forces(model))


@pytest.mark.parametrize("kind", ["checkpoint", "frozen", "artefact"])
@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_damaged_files(artefact, tmp_path, capsys, kind, damage):
    sources = {"checkpoint": model_file("se_e2_a"), "frozen": model_file("se_e2_a.pth")}
    data = bytearray((sources.get(kind) or artefact("se_e2_a", "fused")).read_bytes())
    if damage == "cut":
        del data[len(data) // 2 :]
    else:
        member = max(zipfile.ZipFile(io.BytesIO(data)).infolist(), key=lambda entry: entry.file_size)
        data[member.header_offset + member.file_size // 2] ^= 4
    path = tmp_path / "model"
    path.write_bytes(data)
    assert command("dp", "show", path) == 1
    assert "is damaged" in capsys.readouterr().err
    for opener in (Runtime, lambda file: FusedBackend(None, file, 1)) if kind == "artefact" else (load,):
        with pytest.raises(ValueError, match="is damaged"):
            opener(path)


@pytest.mark.parametrize(
    "opener", [load, pytest.param(Runtime, marks=pytest.mark.full), lambda path: FusedBackend(None, path, 1)]
)
def test_foreign_files(tmp_path, monkeypatch, opener):
    monkeypatch.setenv("DPAOT_PYTHON", "false")  # the engine's own verdict
    (tmp_path / "empty").write_bytes(b"")
    (tmp_path / "text").write_text("not a model\n" * 10)
    torch.save({"weight": torch.ones(3)}, tmp_path / "weights")
    np.savez(tmp_path / "arrays.npz", a=np.ones(3))
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("manifest.json", '{"name": "an extension"}')
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=r"not a (model|dpaot artefact)"):
            opener(path)


@pytest.mark.parametrize("opener", [load, Runtime, lambda path: FusedBackend(None, path, 1)])
def test_newer_format(artefact, tmp_path, opener):
    path = with_manifest(artefact("se_e2_a", "fused"), tmp_path / "new", lambda manifest: manifest.update(version=3))
    with pytest.raises(ValueError, match="upgrade dpaot"):
        opener(path)


@pytest.mark.parametrize("case", ["se_e2_a", "se_e2_a.pth"])
def test_no_code_from_a_file_is_run(tmp_path, case):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    def change(name, data):
        return pickle.dumps(MakesFolder(), 2) if name.endswith("/data.pkl") else data

    with pytest.raises(ValueError, match="cannot load"):
        load(rewrite_zip(model_file(case), tmp_path / "model", change))
    assert not (tmp_path / "ran").exists()


def test_long_range_term_is_refused(tmp_path):
    path = rewrite_zip(model_file("se_e2_a.pth"), tmp_path / "m", lambda n, data: b"x" if "modifier" in n else data)
    with pytest.raises(ValueError, match="long-range"):
        load(path)


def test_old_frozen_file_takes_settings_from_its_attributes(tmp_path):
    def change(name, data):  # blanks keep the length of the pickled string
        for entry in (b'"type_one_side": false, ', b'"axis_neuron": 4, ', b'"neuron": [20, 20, 20], '):
            assert entry in data or not name.endswith("/data.pkl")
            data = data.replace(entry, b" " * len(entry))
        return data

    old = load(rewrite_zip(model_file("se_e2_a.pth"), tmp_path / "old.pth", change))
    assert np.array_equal(forces(old), forces(load(model_file("se_e2_a"))))


def test_offset_in_either_bias(tmp_path):
    def move(state, config):
        bias = state["model.Default.atomic_model.out_bias"]
        state["model.Default.atomic_model.fitting_net.bias_atom_e"] += bias[0]
        bias.zero_()

    moved, plain = (
        Runtime(load(p)).evaluate(*random_frame(0)) for p in (edited(tmp_path, move), model_file("se_e2_a"))
    )
    assert moved.energy == pytest.approx(plain.energy, abs=1e-12)


SEA = "model.Default.atomic_model.descriptor.sea."


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda state, config: config.update(use_srtab="zbl.txt"), "use_srtab needs sw_rmin"),
        (lambda state, config: config.update(spin={"use_spin": [True, False]}), "virtual_scale is required"),
        (lambda state, config: config["descriptor"].update(type="se_a_mask"), "'se_a_mask' is not implemented"),
        (lambda state, config: config["fitting_net"].update(type="population"), "'population' is not implemented"),
        (lambda state, config: config["descriptor"].update(neuron=[6, 12, 25]), "has shape"),
        (lambda state, config: state[SEA + "mean"][0, 5, 0].add_(1), "differs between slots"),
        (lambda state, config: state.pop(SEA + "stddev"), "stddev is missing"),
        (lambda state, config: state.update({SEA + "extra": torch.ones(2)}), "would not use"),
        (lambda state, config: state[SEA + "filter_layers.networks.0.layers.0.bias"].fill_(np.nan), "not finite"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(tmp_path, edit, message):
    with pytest.raises(ValueError, match=message):
        load(edited(tmp_path, edit))


def test_multitask_file_lists_its_heads(capsys):
    path = FIXTURES / "containers" / "multitask.pt"
    with pytest.raises(ValueError, match=r"--head .*: aa, zz"):
        load(path)
    assert command("dp", "show", path) == 0
    assert "aa zz" in capsys.readouterr().out

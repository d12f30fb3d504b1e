"""Several models at once in Python, and the commands that DP-GEN runs."""

from pathlib import Path

import numpy as np
import pytest
import torch
from data_support import system_frames, train, training_input, tree_of, write_hdf5, write_tree
from support import assert_close, command, deviations_of, model_file, new_model, quietly, random_frame, spawn

from dpaot.model import load
from dpaot.runtime import Committee, Runtime
from dpaot.runtime.compat import DeepPot, calc_model_devi

FRAME = random_frame(0)
COLUMNS = ("max_devi_v", "min_devi_v", "avg_devi_v", "max_devi_f", "min_devi_f", "avg_devi_f")


@pytest.mark.parametrize("floors", [{}, {"relative": 0.1, "relative_v": 0.02}], ids=["absolute", "relative"])
@pytest.mark.parametrize("kinds", ["fff", "eee", "efe"])
def test_deviation(committee, kinds, floors):
    models = [path if kind == "f" else load(path) for path, kind in zip(committee, kinds, strict=True)]
    found = Committee(models).evaluate(*FRAME, atomic=True, **floors)
    each = [Runtime(model).evaluate(*FRAME, atomic=True) for model in models]
    for name in ("energy", "forces", "stress", "atom_virial"):
        assert_close(getattr(found, name), getattr(each[0], name), atol=1e-13)
    figures = [*(getattr(found.deviation, name) for name in COLUMNS), *found.deviation.atm_devi_f]
    assert_close(figures, deviations_of(each, **floors, size=np.linalg.norm), rtol=1e-9)
    assert found.deviation.devi_e == pytest.approx(np.std([result.energy for result in each]) / 20)


def test_frames_tensors_and_padding(committee):
    coords, types, box = FRAME
    plain = Committee(committee).evaluate(*FRAME).deviation
    padded = torch.tensor(np.array([np.vstack([coords, [[0, 0, 0]]])] * 2))
    found = Committee(committee).evaluate(padded, [*types, -1], box).deviation
    assert found.atm_devi_f.shape == (2, 21)
    for name in COLUMNS:
        assert getattr(found, name).tolist() == pytest.approx([getattr(plain, name)] * 2)


def test_committees_that_make_no_sense(committee):
    runtime = Runtime(committee[0])
    for models, message in (
        (committee[:1], "two or more"),
        (str(committee[0]), "two or more"),
        ([runtime, runtime], "appears twice"),
        ([runtime, new_model(type_map=["H", "O"])], "share their type_map"),
        ([runtime, load(model_file("dipole"))], "model 2 is a dipole model"),
    ):
        with pytest.raises(ValueError, match=message):
            Committee(models)


def test_model_devi_command_and_function(committee, here):
    frames = system_frames(3)
    write_tree("data/a", tree_of(frames))
    assert command("dp", "model-devi", "-m", *committee, "-s", "data", "-o", "details", "-f", 10, "--atomic") == 0
    title, names, *_ = Path("details").read_text().splitlines()
    assert title == "# data/a"
    assert names.split() == ["#", "step", *COLUMNS, "devi_e", "atm_devi_f(N)"]
    arrays = [np.array([frame[name] for frame in frames]) for name in ("coord", "box")]
    table = calc_model_devi(
        *arrays, frames[0]["types"], [DeepPot(committee[0]), *committee[1:]], frequency=10, atomic=True
    )
    assert_close(np.loadtxt("details"), table, rtol=1e-6)
    each = [Runtime(path).evaluate(frames[2]["coord"], frames[2]["types"], frames[2]["box"]) for path in committee]
    assert_close(np.delete(table[2], 7), [20, *deviations_of(each)], rtol=1e-7)

    write_hdf5("data.hdf5", "a", tree_of(frames))
    for _ in range(2):
        assert command("dp", "model-devi", "-m", *committee, "-s", "data.hdf5", "--real_error") == 0
    errors = np.sqrt(np.square([result.forces - frames[2]["force"] for result in each]).sum(2).mean(0))
    assert np.loadtxt("model_devi.out")[[2, 5], 4] == pytest.approx(errors.max(), rel=1e-6)

    write_tree("bare", {name: value for name, value in tree_of(frames).items() if "virial" not in name})
    assert command("dp", "model-devi", "-m", *committee, "-s", "bare", "--real_error", "-o", "errors") == 0
    assert np.isnan(np.loadtxt("errors")[2]).tolist() == [False, *[True] * 3, *[False] * 4]


@pytest.mark.slow
def test_freeze_and_compress(here, capsys):
    assert train(training_input(write_tree("data", tree_of(system_frames())), {"training.save_dir": "runs"})) == 0
    assert command("dp", "--pt", "freeze", "--programs", "fused") == 0
    assert command("dp", "--pt", "compress", "-t", "input.json", "-s", 0.01, "--programs", "fused") == 0
    assert "warning" not in capsys.readouterr().err
    expected = Runtime(load("model.ckpt.pt")).evaluate(*FRAME).forces
    for name in ("frozen_model.pth", "frozen_model_compressed.pth"):
        assert_close(quietly(Runtime(name).evaluate, *FRAME).forces, expected, atol=1e-5)


@pytest.mark.slow
def test_dpgen_s_tensorflow_command_is_recognised(here):
    done = spawn("sh", "-c", "{ if [ ! -f model.ckpt.index ]; then dp train input.json; else false; fi }; exit $?")
    assert done.returncode == 1
    assert 'Set "train_backend": "pytorch"' in done.stdout

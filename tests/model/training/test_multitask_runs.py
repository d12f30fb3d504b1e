"""Multi-task runs from end to end, and the commands that use their checkpoints."""

import json
import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from data_support import curve, train, training_input, weights, with_changes
from multitask_support import HARD, NET, SE_E2_A, SOFT, all_weights, differing, evaluated, heads_in, two_heads
from support import assert_close, command, example_input, quietly, spawn

from dpaot.cli.commands.plot import learning_curve
from dpaot.model import load
from dpaot.runtime import Runtime
from dpaot.runtime.compat import DeepPot

pytestmark = pytest.mark.usefixtures("here")
NAMED = {
    "model.model_dict.soft.model_branch_alias": ["Default", "Gentle", "hard"],
    "model.model_dict.Hard.info": {"description": "three times the forces"},
}


def test_curve_log_and_checkpoint(capsys):
    assert train(two_heads()) == 0
    soft = [f"rmse{term}_{side}_soft" for term in ("", "_e", "_f") for side in ("val", "trn")]
    hard = [f"rmse{term}_trn_Hard" for term in ("", "_e", "_f", "_v")]
    table = np.genfromtxt("lcurve.out", names=True)  # as DeePMD-kit's manual reads it
    assert table.dtype.names == ("step", *soft, *hard, "lr")
    assert table["step"].tolist() == [1, 2, 4, 6, 8]
    assert np.isfinite(table.tolist()).all()
    assert "rmse_e in eV/atom, rmse_f in eV/A" in Path("lcurve.out").read_text().splitlines()[1]
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("step       8")]
    assert [(row[2], row[3], row[6], row[9]) for row in rows] == [
        ("soft", "val:", "eV/atom", "eV/A"),
        ("Hard", "trn:", "eV/atom", "eV/A"),
    ]
    legends = {
        axes.get_title(): axes.get_legend_handles_labels()[1] for axes in learning_curve(Path("lcurve.out")).axes
    }
    assert legends["soft: RMSE of force (eV/Å)"] == ["training", "validation"]
    assert legends["Hard: RMSE of force (eV/Å)"] == ["training"]

    assert differing(*heads_in().values()) == {"head.case_embedding", "head.out_bias"}
    stored = [each["weights"] for each in torch.load("model.ckpt.pt")["heads"].values()]
    assert len({each["head.net.layers.0.matrix"].data_ptr() for each in stored}) == 1


def test_one_head_trains_as_a_single_task():
    changes = {"model.model_dict": {"Hard": {"descriptor": SE_E2_A, "fitting_net": {"neuron": [12, 12], "seed": 2}}}}
    document = two_heads(changes)
    del document["loss_dict"]["soft"], document["training"]["data_dict"]["soft"]
    assert train(document) == 0
    multi = all_weights()
    assert train(training_input("hard", {"training.numb_steps": 8})) == 0
    assert np.array_equal(weights(), multi)
    contents = torch.load("model.ckpt.pt")
    assert list(contents) == ["format", "version", "model", "weights", "training"]
    assert contents["version"] == 1


def test_a_step_leaves_the_other_heads_alone():
    changes = {"model.model_dict.Hard.fitting_net": NET, "optimizer": {"type": "AdamW", "weight_decay": 0.1}}
    assert train(two_heads(changes | {"training.save_freq": 1, "training.max_ckpt_keep": 9})) == 0
    states = [heads_in(f"model.ckpt-{step}.pt") for step in range(9)]
    trained = [
        [name for name in after if any(key.startswith("head.") for key in differing(before[name], after[name]))]
        for before, after in pairwise(states)
    ]
    assert all(len(names) == 1 for names in trained)
    assert {names[0] for names in trained} == {"soft", "Hard"}


@pytest.mark.parametrize("optimizer", ["Adam", pytest.param("HybridMuon", marks=pytest.mark.full)])
def test_restart_is_exact(optimizer):
    changes = {"training.save_freq": 3, "training.enable_ema": True, "training.ema_decay": 0.5}
    changes |= {"training.disp_avg": True, "training.disp_freq": 4, "optimizer.type": optimizer}
    document = two_heads(changes | {"model.model_dict.Hard.fitting_net": NET, "training.seed": None})
    assert train(document) == 0
    whole = all_weights(), all_weights("model_ema.ckpt.pt"), Path("lcurve.out").read_text()
    assert not np.array_equal(whole[0], whole[1])
    assert not any(name.startswith("descriptor") for name in differing(*heads_in("model_ema.ckpt.pt").values()))
    assert train(document, "--restart", "model.ckpt-3.pt") == 0
    assert np.array_equal(all_weights(), whole[0])
    assert np.array_equal(all_weights("model_ema.ckpt.pt"), whole[1])
    assert Path("lcurve.out").read_text() == whole[2]


def test_resume_and_earlier_runs(capsys):
    document = two_heads({"training.numb_steps": 2})
    assert train(document, "--resume") == 0
    assert train(with_changes(document, {"loss_dict.Hard.start_pref_f": 5}), "--resume") == 1
    assert "loss_dict.Hard.start_pref_f 1000.0, not 5.0" in capsys.readouterr().err
    assert train(training_input("soft"), "--restart", "model.ckpt.pt", "--model-branch", "soft") == 1
    assert "has the heads Hard, soft, but the input is single-task" in capsys.readouterr().err

    assert train(training_input("soft", {"training.numb_steps": 0})) == 0
    os.chdir("old-run-1")
    assert train(with_changes(json.loads(Path("input.json").read_text()), {"training.numb_steps": 3}), "--resume") == 0
    assert curve()["step"].tolist() == [1, 2]
    assert os.readlink("model.ckpt.pt") == "model.ckpt-3.pt"


def test_share_of_checkpoints_kept():
    changes = {"training.save_freq": 1, "training.ckpt_keep_ratio": 0.3, "training.enable_ema": True}
    assert train(two_heads(changes)) == 0
    for name in ("model", "model_ema"):
        assert sorted(path.name for path in Path().glob(f"{name}.ckpt-*")) == [f"{name}.ckpt-{k}.pt" for k in (6, 7, 8)]


def test_heads_by_name_alias_and_default(capsys):
    assert train(two_heads(NAMED | {"training.numb_steps": 0})) == 0
    heads = heads_in()
    for asked, name in {"Hard": "Hard", "hard": "soft", "GENTLE": "soft", "SOFT": "soft"}.items():
        assert not differing(load("model.ckpt.pt", asked), heads[name])
    with pytest.warns(RuntimeWarning, match="the default one, soft, is used"):
        assert not differing(load("model.ckpt.pt"), heads["soft"])
    with pytest.raises(ValueError, match=r"no head 'mild'.*Hard, soft"):
        load("model.ckpt.pt", "mild")

    capsys.readouterr()
    assert command("dp", "show", "model.ckpt.pt", "model-branch", "observed-type") == 0
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert lines[:4] == [
        "model-branch: Hard soft",
        "Hard",
        "description: three times the forces",
        "observed_type: O, H",
    ]
    assert "aliases: Default, Gentle, hard" in lines
    assert lines.count("observed-type: O H") == 2


def test_a_head_of_a_single_task_file_has_no_effect():
    two_heads()
    assert train(training_input("soft", {"training.numb_steps": 0})) == 0
    with pytest.warns(RuntimeWarning, match="the head 'water' has no effect"):
        assert not differing(load("model.ckpt.pt", "water"), load("model.ckpt.pt"))


def test_change_bias_keeps_the_other_heads():
    assert train(two_heads({"training.numb_steps": 0})) == 0
    assert command("dp", "change-bias", "model.ckpt.pt", "-s", "soft", "--model-branch", "hard") == 0
    before, after = heads_in(), heads_in("model.ckpt_updated.pt")
    assert {name: differing(before[name], after[name]) for name in before} == {"soft": set(), "Hard": {"head.out_bias"}}
    errors = [evaluated(after["Hard"], frame).energy - frame["energy"] for frame in SOFT]
    assert np.mean(errors) == pytest.approx(0, abs=1e-9)


@pytest.mark.full
@pytest.mark.slow
def test_a_head_is_frozen_tested_and_served(capsys):
    assert train(two_heads(NAMED)) == 0
    frame = SOFT[0]
    expected = {name: evaluated(model) for name, model in heads_in().items()}
    assert command("dp", "freeze", "--head", "Hard", "-o", "frozen.pth", "--programs", "fused") == 0
    assert command("dp-export", "model.ckpt.pt", "-o", "hard.dpaot", "--head", "Hard", "--programs", "fused") == 0
    for path in ("frozen.pth", "hard.dpaot"):
        assert evaluated(path).energy == pytest.approx(expected["Hard"].energy, abs=1e-5)
    energy, _, _ = quietly(DeepPot("model.ckpt.pt", head="Hard").eval, frame["coord"], frame["box"], frame["types"])
    assert energy.item() == pytest.approx(expected["Hard"].energy, abs=1e-5)
    with pytest.warns(RuntimeWarning, match="the default one, soft, is used"):
        runtime = Runtime("model.ckpt.pt")
    assert_close(
        runtime.evaluate(frame["coord"], frame["types"], frame["box"]).forces, expected["soft"].forces, atol=1e-5
    )

    capsys.readouterr()
    assert command("dp", "test", "-m", "model.ckpt.pt", "--head", "Hard", "--train-data", "input.json") == 0
    assert f"# number of test data : {len(HARD)}\n" in capsys.readouterr().out


@pytest.mark.full
@pytest.mark.slow
def test_a_shared_net_learns_two_sets_of_labels():
    """On the same structures, so the case embedding alone tells them apart."""
    document = two_heads({"training.numb_steps": 1000, "training.disp_freq": 1000})
    np.save("soft/set.000/force.npy", -np.load("soft/set.000/force.npy"))
    os.rename("soft", "reversed")
    two_heads()
    changes = {"training.data_dict.Hard.training_data.systems": "reversed", "loss_dict.Hard": {}}
    assert train(with_changes(document, changes)) == 0
    labels = np.array([frame["force"] for frame in SOFT])
    for model, sign in zip(heads_in().values(), (1, -1), strict=True):
        forces = np.array([evaluated(model, frame).forces for frame in SOFT])
        assert np.linalg.norm(forces - sign * labels) < 0.5 * np.linalg.norm(labels)


@pytest.mark.full
@pytest.mark.slow
def test_two_ranks_give_the_weights_of_one_process():
    changes = {"model.model_dict.Hard.fitting_net": NET, "training.gradient_max_norm": 5.0, "training.enable_ema": True}
    document = two_heads(changes)
    assert train(document) == 0
    single, averaged = all_weights(), all_weights("model_ema.ckpt.pt")
    start, end = heads_in("model.ckpt-0.pt"), heads_in()
    assert all("head.net.layers.0.matrix" in differing(start[name], end[name]) for name in start)

    halves = {f"training.data_dict.{name}.training_data.batch_size": 1 for name in start}
    Path("input.json").write_text(json.dumps(with_changes(document, halves)))
    done = spawn("dp", "train", "input.json", "--nproc", 2)
    assert done.returncode == 0, done.stdout
    assert "2 rank(s)" in done.stdout
    assert_close(all_weights(), single, atol=1e-10)
    assert_close(all_weights("model_ema.ckpt.pt"), averaged, atol=1e-10)


@pytest.mark.full
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "length"),
    [
        ("multitask", {"training.numb_steps": 2}),
        ("multitask_shared_fitting", {"training.numb_steps": 2}),
        ("multitask_epochs", {"training.num_epoch_dict": {"water_1": 0.002, "water_2": 0.004}}),
    ],
)
def test_examples_of_deepmd(name, length):
    assert train(with_changes(example_input(name), length)) == 0
    assert os.readlink("model.ckpt.pt") == "model.ckpt-2.pt"
    assert {"rmse_f_val_water_1", "rmse_f_trn_water_2"} <= curve().keys()
    assert all(np.isfinite(column).all() for column in curve().values())
    start, end = heads_in("model.ckpt-0.pt"), heads_in()
    assert any(key.startswith("descriptor") for key in differing(start["water_1"], end["water_1"]))
    assert not any(key.startswith("descriptor") for key in differing(*end.values()))

"""The `property` and `dos` heads: their losses, statistics, commands and classes."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from data_support import curve, labelled, train, training_input, tree_of, write_tree
from support import assert_close, command, model_file, new_model, reference_frame

from dpaot.cli.files.details import files_of_frames
from dpaot.model import load
from dpaot.model.data import Request, open_systems
from dpaot.model.data.graphs import GraphBuilder
from dpaot.model.training.step.loss import LOSSES
from dpaot.model.training.step.objective import Objective
from dpaot.runtime import Runtime
from dpaot.runtime.compat import DeepDOS, DeepEval, DeepProperty

GAP = {"type": "property", "property_name": "gap", "task_dim": 2}
DOS = {"type": "dos", "numb_dos": 4}
COMPOSITIONS = [0, 1, 1], [0, 0, 1, 1, 1], [0, 0, 0, 1]


def write_systems():
    """Three of two frames each, with random labels."""
    random, paths = np.random.default_rng(0), []
    for s, types in enumerate(COMPOSITIONS):
        frames = [labelled(10 * s + k, len(types), types=types) for k in range(2)]
        for frame in frames:
            frame.update(gap=random.uniform(1, 4, 2), atom_dos=random.random((len(types), 4)))
            frame["dos"] = frame["atom_dos"].sum(0)
        paths.append(write_tree(f"data/{s}", tree_of(frames)))
    return paths


def mean_losses(model, loss):
    """Each term's, and the samples with their results."""
    objective = Objective(model, loss, loss.terms(model.config.outputs))
    systems = open_systems(write_systems(), Request.of(model.config, objective.labels))
    samples = [system.sample(0) for system in systems]
    example = objective.example(samples, GraphBuilder("vesin", model.cutoff, torch.device("cpu"))(samples))
    sums = objective(example.inputs, example.targets, for_training=False)
    return (sums[:, 0] / example.counts).numpy(), samples, Runtime(model)._compute([s.frame for s in samples], False)


@pytest.mark.parametrize("intensive", [False, True])
@pytest.mark.parametrize("name", ["smooth_mae", "mae", "mse", "rmse", "mape"])
def test_property_loss(here, name, intensive):
    model = new_model(fitting_net=GAP | {"intensive": intensive})
    model.scales[:] = torch.tensor([0.5, 8.0])
    found, samples, results = mean_losses(model, LOSSES["property"](type="property", loss_func=name, beta=0.7))
    n = np.array([[1 if intensive else len(types)] for types in COMPOSITIONS])
    label = np.array([sample.labels["gap"] for sample in samples]) / n
    error = np.array([result.property for result in results]) / n - label
    u = abs(error) / [0.5, 8.0]
    expected = {
        "smooth_mae": np.where(u < 0.7, u**2 / 1.4, u - 0.35).sum(),
        "mae": u.sum(),
        "mse": (u**2).sum(),
        "rmse": np.sqrt((u**2).mean()),
        "mape": abs(error / (label + 0.001)).mean(),
    }
    assert_close(found, [expected[name], abs(error).mean()], rtol=1e-12)


def test_dos_loss(here):
    keys = {f"{end}_pref_{key}": 1 for end in ("start", "limit") for key in ("dos", "cdf", "ados", "acdf")}
    found, samples, results = mean_losses(new_model(fitting_net=DOS), LOSSES["dos"](type="dos", **keys))
    expected = []
    for name in ("dos", "atom_dos"):
        error = np.vstack([getattr(out, name) - each.labels[name] for each, out in zip(samples, results, strict=True)])
        expected += [np.mean(error**2), np.mean(error.cumsum(1) ** 2)]
    assert_close(found, expected, rtol=1e-12)


@pytest.mark.parametrize("intensive", [False, True])
@pytest.mark.parametrize("by_type", [False, True])
def test_property_statistics(here, intensive, by_type):
    paths = write_systems()
    head = GAP | {"intensive": intensive, "distinguish_types": by_type, "neuron": [4]}
    changes = {"model.fitting_net": head, "loss": {"type": "property"}, "training.numb_steps": 1}
    document = training_input(paths, changes)
    assert train(document) == 0
    labels = np.vstack([np.load(f"{path}/set.000/gap.npy") for path in paths])
    counts = np.repeat([np.bincount(types) for types in COMPOSITIONS], 2, axis=0)
    n = counts.sum(1, keepdims=True)
    if by_type:
        counts = counts / n if intensive else counts
        offsets = np.linalg.lstsq(counts, labels, rcond=None)[0]
        spread = (labels - counts @ offsets).std(0)
    else:
        labels = labels if intensive else labels / n
        offsets, spread = [labels.mean(0)] * 2, labels.std(0)
    model = load("model.ckpt.pt")
    assert_close(model.offsets, offsets, rtol=1e-10)
    assert_close(model.scales, [spread] * 2, rtol=1e-10)

    assert train(document, "--finetune", "model.ckpt.pt") == 0
    assert_close(load("model.ckpt.pt").scales, [spread] * 2, rtol=1e-10)


def test_constant_label_gets_a_scale_of_one(here):
    frames = [labelled(k, 3, types=[0, 1, 1]) | {"gap": [2.0, 3.0]} for k in range(2)]
    changes = {"model.fitting_net": GAP, "loss": {"type": "property"}}
    assert train(training_input(write_tree("data", tree_of(frames)), changes)) == 0
    assert load("model.ckpt.pt").scales.tolist() == [[1, 1]] * 2


@pytest.mark.parametrize(
    ("head", "loss", "columns", "line"),
    [
        (GAP, {"metric": ["rmse", "mae"]}, ["mae_trn", "rmse_trn"], r"PROPERTY RMSE {11}: (\S+) units"),
        (DOS, {}, ["rmse_local_dos_trn"], r"DOS RMSE {11}: (\S+) Occupation/eV"),
    ],
)
def test_train_test_and_plot(here, capsys, head, loss, columns, line):
    kind = head["type"]
    changes = {"model.fitting_net": head | {"neuron": [8]}, "loss": loss | {"type": kind}}
    assert train(training_input(write_systems(), changes)) == 0
    assert list(curve()) == ["step", *columns, "lr"]

    assert command("dp", "test", "-m", "model.ckpt.pt", "-s", "data", "-d", "d", "-a") == 0
    printed, _, summary = capsys.readouterr().out.partition("# weighted average")
    files = sorted(Path().glob(f"d.{kind}.out.*"))
    assert [file.name.partition(".out.")[2] for file in files] == ["0", "1", "1.0", "1.1", "2.0", "2.1"]
    assert files[1].read_text().startswith(f"# data/0 - 1: data_{kind} pred_{kind}\n")
    label, prediction = np.vstack([np.loadtxt(file) for file in files]).T
    assert_close(float(re.search(line, summary)[1]), np.sqrt(np.mean((label - prediction) ** 2)), rtol=1e-6)
    assert (printed.count("Atomic DOS MAE"), "Atomic" in summary) == (3 * (kind == "dos"), False)
    assert command("dp", "plot", "d") == command("dp", "plot") == 0

    assert command("dp", "test", "-m", "model.ckpt.pt", "-s", "data/0", "-n", "1", "-d", "d") == 0
    assert files_of_frames(Path("d"), kind) == files[:1]


def test_a_property_may_be_called_stress(here):
    cell = 'Lattice="5 0 0 0 5 0 0 0 5"'
    Path("a.xyz").write_text(f'1\n{cell} stress="1 2"\nO 0 0 0\n')
    model = new_model(fitting_net=GAP | {"property_name": "stress"})
    (system,) = open_systems(["a.xyz"], Request.of(model.config, ["stress"]))
    assert system.sample(0).labels["stress"].tolist() == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("case", "kind"), [("property", DeepProperty), ("dos", DeepDOS)])
def test_classes(artefact, case, kind):
    frame, expected = reference_frame(case, "cubic")
    model = DeepEval(artefact(case, "native"))
    assert type(model) is kind
    total, rows = model.eval([frame["coords"]] * 2, [frame["box"]] * 2, frame["types"], atomic=True)
    assert_close(total, [expected[case]] * 2, atol=1e-10)
    assert_close(rows, [expected[f"atom_{case}"]] * 2, atol=1e-10)
    if kind is DeepProperty:
        assert (model.get_task_dim(), model.get_intensive(), model.get_var_name()) == (3, True, "band_prop")
    else:
        assert model.get_numb_dos() == 12


def test_mean_leaves_out_padding():
    frame, expected = reference_frame("property", "cubic")
    frame |= {"coords": np.vstack([frame["coords"], [0, 0, 0]]), "types": np.append(frame["types"], -1)}
    assert_close(Runtime(load(model_file("property"))).evaluate(**frame).property, expected["property"], atol=1e-10)

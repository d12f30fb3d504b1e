"""Hessians by automatic differentiation, and training on them."""

import re

import dpdata
import numpy as np
import pytest
import torch
from data_support import curve, labelled, train, training_input, tree_of, write_tree
from spin_support import spin_frame, spin_model
from support import assert_close, command, model_file, new_model, parameters_for, quietly, random_frame

from dpaot.model import load
from dpaot.model.data import Request, open_systems
from dpaot.model.data.graphs import GraphBuilder
from dpaot.model.training.step.loss import LOSSES
from dpaot.model.training.step.objective import Objective
from dpaot.runtime import Runtime
from dpaot.runtime.compat import DeepPot

SLOW = "dpa1_v2_attention", "dpa2_small", "dpa3", "dpa4_mini", "se_e3"
CASES = ["se_e2_a_fparam_aparam", "dpa4c", "srtab", *(pytest.param(case, marks=pytest.mark.full) for case in SLOW)]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_hessian_is_the_slope_of_the_forces(case):
    runtime = Runtime(load(model_file(case)))
    coords, types, box = random_frame(0, n=3, side=4.5)
    given = parameters_for(runtime, types)
    step = np.random.default_rng(0).normal(0, 1e-5, coords.shape)
    hessian = quietly(runtime.evaluate, coords, types, box, hessian=True, **given).hessian
    down, up = (quietly(runtime.evaluate, coords + sign * step, types, box, **given).forces for sign in (-1, 1))
    expected = (down - up).ravel() / 2
    assert_close(hessian @ step.ravel(), expected, atol=1e-6 * abs(expected).max())
    assert_close(hessian, hessian.T, atol=1e-10 * abs(hessian).max())


def test_padding_and_lone_atoms_have_zeros():
    runtime = Runtime(new_model())
    coords, types, box = random_frame(0, n=3, side=4.5)
    padded = runtime.evaluate(np.vstack([[0, 0, 0], coords]), [-1, *types], box, hessian=True).hessian
    assert_close(padded[3:, 3:], runtime.evaluate(coords, types, box, hessian=True).hessian, atol=1e-14)
    assert not padded[:3].any()
    assert runtime.evaluate([[0, 0, 0]], [0], None, hessian=True).hessian.tolist() == [[0] * 3] * 3


def test_models_without_one_say_so():
    with pytest.raises(ValueError, match="is a dos model"):
        Runtime(new_model(fitting_net={"type": "dos"})).evaluate(*random_frame(0), hessian=True)
    with pytest.raises(ValueError, match="take differences"):
        Runtime(spin_model("se_e2_a")).evaluate(**spin_frame(0), hessian=True)


def write_systems():
    """Of 3 and of 4 atoms with Hessians, and of 5 without."""
    teacher, paths = Runtime(new_model({"seed": 5, "rcut": 3.5})), []
    for n in (3, 4, 5):
        frame = labelled(n, n)
        if n < 5:
            frame["hessian"] = teacher.evaluate(frame["coord"], frame["types"], frame["box"], hessian=True).hessian
        paths.append(write_tree(f"data/{n}", tree_of([frame])))
    return paths


def test_loss_is_the_mean_of_the_means_of_the_frames(here):
    model, loss = new_model(), LOSSES["ener"](type="ener", start_pref_h=1)
    objective = Objective(model, loss, loss.terms(model.config.outputs))
    samples = [each.sample(0) for each in open_systems(write_systems(), Request.of(model.config, objective.labels))]
    example = objective.example(samples, GraphBuilder("vesin", model.cutoff, torch.device("cpu"))(samples))
    sums, _ = objective.gradients(example, torch.ones(3))
    results = Runtime(model)._compute([sample.frame for sample in samples[:2]], False, hessian=True)
    means = [np.mean((results[k].hessian.ravel() - samples[k].labels["hessian"]) ** 2) for k in range(2)]
    assert_close(sums[-1, 0] / example.counts[-1], np.mean(means), rtol=1e-10)


@pytest.mark.slow
def test_train_test_and_freeze(here, capsys):
    only_hessians = {"start_pref_e": 0, "limit_pref_e": 0, "start_pref_f": 0, "limit_pref_f": 0, "limit_pref_h": 1}
    changes = {"loss": only_hessians | {"type": "ener_hess", "start_pref_h": 1}, "training.numb_steps": 40}
    assert train(training_input(write_systems()[:1], changes)) == 0
    assert curve()["rmse_h_trn"][-1] < curve()["rmse_h_trn"][0] / 2

    assert command("dp", "test", "-m", "model.ckpt.pt", "-s", "data", "-d", "d") == 0
    label, prediction = np.loadtxt("d.h.out").T
    assert len(label) == 9**2 + 12**2
    error = float(re.findall(r"Hessian MAE {8}: (\S+) eV/Å\^2", capsys.readouterr().out)[-1])
    assert_close(error, abs(label - prediction).mean(), rtol=1e-6)

    coords, types, box = random_frame(0, n=3, side=4.5)
    for flags in ([], ["--hessian"]):
        assert command("dp", "--pt", "freeze", "--programs", "native", *flags) == 0
        found = DeepPot("frozen_model.pth").eval(coords, box, types)
        assert [each.shape for each in found[3:]] == [(1, 9, 9)] * len(flags)

    model = DeepPot("frozen_model.pth")
    assert "force_mags" not in dpdata.System("data/3", fmt="deepmd/npy").predict(model, driver="dpaot").data
    assert model.has_hessian

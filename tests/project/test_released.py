"""Files of format 1, which every later version must open whole. tests/fixtures/README.md describes them."""

import json
import shutil

import numpy as np
import pytest
from data_support import train, weights
from lammps_support import single_point
from support import FIXTURES, FRAMES, assert_close, model_file, quietly, reference_frame

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime import Runtime
from dpaot.runtime.artefact import Artefact

RELEASED = FIXTURES / "released"
ARTEFACT = RELEASED / "torch-2.11.dpaot"


def assert_gives_the_references(runtime, case, tolerance):
    for frame in FRAMES:
        inputs, expected = reference_frame(case, frame)
        found = quietly(runtime.evaluate, **inputs)
        assert_close(found.forces, expected["forces"], atol=tolerance)
        assert_close(found.energy, expected["energy"], atol=tolerance)


def test_artefact(here):
    manifest = Artefact(ARTEFACT).manifest
    assert (manifest["version"], manifest["versions"]["torch"][:4]) == (1, "2.11")
    for backend, tolerance in (("fused", 1e-6), ("torchscript", 1e-10)):
        assert_gives_the_references(Runtime(ARTEFACT, "cpu", backend), "se_e2_a", tolerance)
    assert np.array_equal(weights(ARTEFACT), weights(model_file("se_e2_a")))
    assert_gives_the_references(Runtime(export(ARTEFACT, "again", programs=["fused"]), "cpu"), "se_e2_a", 1e-6)


@pytest.mark.compiles
def test_artefact_in_lammps(here):
    inputs, expected = reference_frame("se_e2_a", "triclinic")
    pair = [f"pair_style deepmd {ARTEFACT} backend torchscript", "pair_coeff * *"]
    found = single_point(here, [inputs[name] for name in ("coords", "types", "box")], pair)
    assert_close(found["forces"], expected["forces"], atol=1e-10)


@pytest.mark.parametrize("case", ["dpa1_v2_attention", "dpa2_small", "dpa3", "dpa4_mini"])
def test_checkpoint_of_each_descriptor(case):
    assert_gives_the_references(Runtime(load(RELEASED / f"{case}.pt"), "cpu"), case, 1e-10)


def test_run_continues_from_its_checkpoint(here):
    shutil.copytree(RELEASED / "run", here, dirs_exist_ok=True)
    assert train(json.loads((here / "input.json").read_text()), "--restart", "step-3.pt") == 0
    for name in ("model", "model_ema"):
        found = Runtime(load(f"{name}.ckpt.pt"), "cpu").evaluate([[0, 0, 0], [1, 0, 0], [0, 1.2, 0]], [0, 1, 1])
        assert_close(found.forces, np.loadtxt(f"{name}.forces"), atol=1e-10)

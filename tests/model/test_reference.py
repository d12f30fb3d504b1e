"""Every backend gives DeePMD-kit's numbers."""

import re
import warnings

import numpy as np
import pytest
from cases import OTHER_CASES, TOLERANCE, rows
from support import CLOSE_FRAMES, FIXTURES, FRAMES, assert_close, model_file, quietly, reference_frame

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime import Runtime


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(("case", "backend"), rows() + rows(among=OTHER_CASES))
def test_matches_deepmd(runtime, case, backend, frame):
    check_frame(runtime, case, backend, frame)


@pytest.mark.parametrize("frame", CLOSE_FRAMES)
@pytest.mark.parametrize(("case", "backend"), rows(lambda case: case.close_frames))
def test_matches_deepmd_with_close_pairs(runtime, case, backend, frame):
    check_frame(runtime, case, backend, frame)


def check_frame(runtime, case, backend, frame):
    inputs, expected = reference_frame(case.name, frame)
    found = quietly(runtime(case.name, backend).evaluate, **inputs, atomic=True, hessian="hessian" in expected)
    if case.message_passing or case.splits_virials_otherwise:
        expected.pop("atom_virial", None)  # only their sum is defined
    for name, value in expected.items():
        # The tolerance of fused is for each atom.
        atoms = len(inputs["types"]) if backend == "fused" and name in ("energy", "virial") else 1
        tolerance = atoms * case.tolerance(backend, value)
        assert_close(getattr(found, name), value, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(("case", "backend"), rows(lambda case: not case.smooth))
def test_binding_cap_warns_once_with_the_sel_needed(artefact, case, backend):
    runtime = Runtime(load(model_file(case.name)) if backend == "eager" else artefact(case.name, backend))
    with warnings.catch_warnings(record=True, action="always") as caught:
        for frame in FRAMES:
            runtime.evaluate(**reference_frame(case.name, frame)[0])
    said = "\n".join(str(warning.message) for warning in caught)
    assert (
        re.findall(r"than (.*) holds; keeping them all needs (.*) or more", said)
        == {
            "se_e2_a_overflow": [("sel [10, 12]", "sel [19, 21]")],
            "dpa3_overflow": [("sel [31]", "sel [44]"), ("a_sel [7]", "a_sel [18]")],
        }[case.name]
    )


@pytest.mark.slow
@pytest.mark.parametrize("head", ["aa", "zz"])
def test_heads_of_a_multitask_file(tmp_path, head):
    path = FIXTURES / "containers" / "multitask.pt"
    with np.load(path.with_suffix(".npz")) as file:
        arrays = dict(file)
    fused = export(path, tmp_path / "model", head=head, programs=["fused"])
    for backend, source in (("eager", load(path, head)), ("fused", fused)):
        found = Runtime(source).evaluate(arrays["coords"], arrays["types"], None)
        atoms = len(arrays["types"]) if backend == "fused" else 1
        assert_close(found.energy, arrays[f"{head}.energy"], atol=atoms * TOLERANCE[backend])
        assert_close(found.forces, arrays[f"{head}.forces"], atol=TOLERANCE[backend])


def test_cap_that_does_not_bind_is_silent():
    inputs, _ = reference_frame("se_e2_a", "cubic")
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert np.isfinite(Runtime(load(model_file("se_e2_a"))).evaluate(**inputs).energy)

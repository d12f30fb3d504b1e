"""Every backend gives DeePMD-kit's numbers."""

import warnings

import numpy as np
import pytest
from cases import TOLERANCE, rows
from support import FRAMES, model_file, quietly, reference_frame

from dpaot.model import load
from dpaot.runtime import Runtime


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize(("case", "backend"), rows())
def test_matches_deepmd(runtime, case, backend, frame):
    inputs, expected = reference_frame(case.name, frame)
    found = quietly(runtime(case.name, backend).evaluate, **inputs, atomic=True)
    if case.message_passing:
        expected.pop("atom_virial", None)  # only their sum is defined
    for name, value in expected.items():
        # The tolerance of fused is for each atom.
        atoms = len(inputs["types"]) if backend == "fused" and name in ("energy", "virial") else 1
        np.testing.assert_allclose(getattr(found, name), value, rtol=0, atol=atoms * TOLERANCE[backend], err_msg=name)


@pytest.mark.parametrize("backend", ["eager", "fused", pytest.param("aoti", marks=pytest.mark.full)])
def test_binding_cap_warns_once_with_the_sel_needed(artefact, backend):
    case = "se_e2_a_overflow"
    runtime = Runtime(load(model_file(case)) if backend == "eager" else artefact(case, backend))
    inputs, _ = reference_frame(case, "cubic")
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(3):
            runtime.evaluate(**inputs)
    messages = [str(warning.message) for warning in caught if "sel" in str(warning.message)]
    assert len(messages) == 1
    assert "sel [10, 12]" in messages[0]
    assert "needs sel [19, 21]" in messages[0]


def test_cap_that_does_not_bind_is_silent():
    inputs, _ = reference_frame("se_e2_a", "cubic")
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert np.isfinite(Runtime(load(model_file("se_e2_a"))).evaluate(**inputs).energy)

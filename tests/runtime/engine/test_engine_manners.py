"""The engine leaves its process as it was, and no warning of a model hides another."""

import sys

import numpy as np
import pytest
from support import ROOT, caps_named_in, model_file, succeeds

from dpaot.model import load
from dpaot.runtime import Runtime

SCRIPT = ROOT / "tests" / "runtime" / "engine" / "process_state.py"


def circle(count, radius):
    angles = 2 * np.pi * np.arange(count) / count
    coords = np.vstack([np.zeros(3), radius * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])])
    return coords, np.zeros(count + 1, dtype=int)


@pytest.mark.parametrize(
    ("frames", "caps"),
    [([(8, 2.0), (9, 2.0), (40, 4.0), (41, 4.0)], ["a_sel", "sel"]), ([(40, 4.0), (41, 4.0)], ["sel", "a_sel"])],
    ids=["in turn", "at once"],
)
def test_each_cap_warns_once(recwarn, frames, caps):
    runtime = Runtime(load(model_file("dpa3_overflow")), "cpu")
    for frame in frames:
        runtime.evaluate(*circle(*frame))
    assert caps_named_in("\n".join(str(each.message) for each in recwarn)) == caps


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("case", "kind", "caps"),
    [
        ("se_e2_a", "aoti", ["sel"]),
        ("dpa3_overflow", "native", ["a_sel", "sel"]),
        pytest.param("se_e2_a_overflow", "fused", ["sel"], marks=pytest.mark.full),
        pytest.param("dpa3_overflow", "torchscript", ["a_sel", "sel"], marks=pytest.mark.full),
    ],
)
def test_c_interface_changes_no_setting_and_gives_each_warning_once(artefact, case, kind, caps):
    assert caps_named_in(succeeds(sys.executable, SCRIPT, artefact(case, kind))) == caps

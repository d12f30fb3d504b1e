"""Importing dpaot, and calling it, leave the settings of the process as they were."""

import json
import sys

import pytest
from data_support import system_frames, training_input, tree_of, write_tree
from support import ROOT, model_file, succeeds


@pytest.mark.slow
@pytest.mark.parametrize(
    "kinds",
    [("fused",), pytest.param(("torchscript", "onnx", "aoti"), marks=[pytest.mark.compiles, pytest.mark.full])],
    ids=["fused", "others"],
)
def test_library_calls_change_nothing_in_the_process(here, kinds):
    data = write_tree(here / "data", tree_of(system_frames(3)))
    (here / "input.json").write_text(json.dumps(training_input(data, {"training.numb_steps": 2})))
    succeeds(sys.executable, ROOT / "tests" / "runtime" / "process_state.py", model_file("se_e2_a"), *kinds)
    assert json.loads((here / "changes.json").read_text()) == {}

"""The checks of `make lint` notice what they are there for."""

import runpy
import shutil

import pytest
from support import ROOT, spawn

faults_in = runpy.run_path(str(ROOT / "tools" / "check_layers.py"))["faults_in"]


@pytest.mark.parametrize(
    ("name", "source", "fault"),
    [
        ("export/pipeline.py", "model.descriptor.cap", "reaches into a model"),
        ("model/training/setup.py", "setup.model.head.out_bias", "reaches into a model"),
        ("runtime/runtime.py", "config.fitting_net.type", "reaches into a model"),
        ("model/nn/products.py", "torch._C._will_engine_execute_node(node)", "private to torch"),
        ("export/passes.py", "torch.ops.mkldnn._linear_pointwise.default", "private to torch"),
        ("export/lower.py", "from torch._inductor import config", "private to torch"),
        ("export/lower.py", "from unittest import mock", "is for tests"),
        ("cli/commands/freeze.py", "config.type == 'dpa4'", "no special case"),
        ("runtime/torch_private.py", "def check():\n    'It has no public twin.'", "Known on torch"),
    ],
)
def test_fault_is_found(name, source, fault):
    assert fault in next(faults_in(name, source))


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("export/targets/fused/form.py", "model.descriptor.n_axes"),
        ("cli/commands/show.py", "load(path, arguments.head)"),
        ("cli/doctor/checks.py", "torch.__version__"),
    ],
)
def test_what_is_allowed(name, source):
    assert not list(faults_in(name, source))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("export/pipeline.py", "from ..model.descriptors import DESCRIPTORS"),
        ("model/training/trainer.py", "from ..potentials.fitted.potential import Fitted"),
    ],
)
def test_import_past_the_potential_is_found(tmp_path, file, line):
    for folder in ("cli", "export", "lammps_interface", "model", "runtime"):
        shutil.copytree(ROOT / folder, tmp_path / "dpaot" / folder, ignore=shutil.ignore_patterns("*.so", "*.pyc"))
    with (tmp_path / "dpaot" / file).open("a") as source:
        print(line, file=source)
    done = spawn("lint-imports", "--no-cache", cwd=ROOT, PYTHONPATH=str(tmp_path))
    assert "only as a potential BROKEN" in done.stdout, done.stdout

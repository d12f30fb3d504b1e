import functools
import os
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from support import ROOT, model_file, new_model, quietly, succeeds

from dpaot.export import export
from dpaot.model import load
from dpaot.model.compile import inductor
from dpaot.runtime import Runtime

os.environ["HF_HUB_OFFLINE"] = "1"  # no test may reach the Hub, even by mistake
# A waiting rank of MPICH sleeps, since there are more ranks than cores. Spinning makes a run ten times as long.
os.environ["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = "1"
os.environ["MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT"] = "20"
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def common(tmp_path_factory):
    """A folder that all workers of this run share."""
    if kept := os.environ.get("DPAOT_TEST_KEEP"):  # spares compiling again while the models' code stays the same
        os.makedirs(kept, exist_ok=True)
        return Path(kept).absolute()
    base = tmp_path_factory.getbasetemp()
    return base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base


@pytest.fixture(scope="session", autouse=True)
def _isolated(common):
    os.environ["DPAOT_CACHE"] = str(common / "cache")  # so that building on first use is tested, too
    os.environ.pop("DPAOT_DEBUG", None)
    torch.set_num_threads(1)
    inductor.SETTINGS["aot_inductor.precompile_headers"] = True  # it pays over many graphs


@pytest.fixture(scope="session")
def artefact(common):
    """artefact(case, kind, precision): each is exported once, however many tests and workers ask."""

    def exported(case, kind, precision=None):
        path = common / f"{case}-{kind}-{precision}.dpaot"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                export(model_file(case), path, programs=[kind], precision=precision, device="cpu")
        return path

    return exported


@pytest.fixture(scope="session")
def runtime(artefact):
    @functools.cache
    def opened(case, backend, precision=None):
        source = load(model_file(case)) if backend == "eager" else artefact(case, backend, precision)
        result = quietly(Runtime, source, "cpu", threads=1)
        assert result.backend == backend
        return result

    return opened


@pytest.fixture(scope="session")
def committee(common):
    """Three fused artefacts of the same elements. The last has a longer cutoff."""
    paths = [common / f"member-{k}.dpaot" for k in range(3)]
    with FileLock(common / "committee.lock"):
        for k, path in enumerate(paths):
            if not path.exists():
                export(new_model({"seed": k, "rcut": 4.0 + k // 2}, {"seed": k}), path, programs=["fused"])
    return paths


@pytest.fixture(scope="session")
def demo(common):
    """The folder in which the demo has run, and what it printed."""
    folder, log = common / "demo", common / "demo.log"
    with FileLock(common / "demo.lock"):
        if not log.exists():
            log.write_text(succeeds("python", ROOT / "examples" / "demo" / "demo.py", folder, timeout=1500))
    return folder, log.read_text()


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path

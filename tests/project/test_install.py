"""The committed tree, installed as users install it. It needs a package index."""

import sys

import pytest
from manual_support import follow_quick_start
from support import ROOT, succeeds

pytestmark = [pytest.mark.installs, pytest.mark.full]


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_quick_start_in_a_fresh_environment(tmp_path, form):
    source, tools = f"git+file://localhost{ROOT}", tmp_path / "environment" / "bin"
    if form != "git":
        succeeds("git", "clone", "-q", ROOT, tmp_path / "clone")
        succeeds(sys.executable, "-m", "build", f"--{form}", "-o", tmp_path / "built", tmp_path / "clone", timeout=1500)
        (source,) = (path.as_uri() for path in (tmp_path / "built").iterdir())
        succeeds("rm", "-rf", tmp_path / "clone")
    alone = {"PATH": f"{tools}:/usr/bin:/bin", "PYTHONPATH": "", "DPAOT_CACHE": str(tmp_path / "cache")}
    succeeds(sys.executable, "-m", "venv", tools.parent)
    succeeds(tools / "pip", "install", "-q", "--no-compile", f"dpaot[lammps] @ {source}", timeout=1500, **alone)
    assert succeeds("python", "-c", "import dpaot.runtime as r; print(r.__file__)", **alone).startswith(str(tmp_path))
    follow_quick_start(tmp_path, **alone)

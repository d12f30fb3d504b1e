import runpy

import pytest
from support import ROOT, spawn


def test_input_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_input.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["render"](), "run `make docs`"


@pytest.mark.full
def test_demo(tmp_path):
    done = spawn("python", ROOT / "examples" / "demo" / "demo.py", tmp_path)
    assert done.returncode == 0, done.stdout
    words = done.stdout.rpartition("errors on held-out frames:")[2].split()
    assert float(words[0]) < 10  # meV/atom
    assert float(words[2]) < 60  # meV/A
    assert float(words[words.index("steady") + 2]) < 0.1  # meV/atom

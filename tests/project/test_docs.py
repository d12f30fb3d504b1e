import re
import runpy

import pytest
from manual_support import follow_quick_start, shown_in
from support import ROOT, spawn


def test_input_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_input.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["render"](), "run `make docs`"


def test_plot_is_current():
    rows = runpy.run_path(str(ROOT / "docs" / "generate_plot.py"))["speed_rows"]()
    drawn = re.findall(r">(\S+) times as fast<", (ROOT / "docs" / "speed.svg").read_text(encoding="utf-8"))
    assert drawn[::-1] == [row["times as fast"] for row in rows], "run `make docs`"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_make_knows_the_targets_in_the_readme():
    commands = [each for each in shown_in("README.md") if each.startswith("make ")]
    assert commands
    for each in commands:
        assert spawn(*each.split(), "-n", cwd=ROOT).returncode == 0


@pytest.mark.compiles
def test_commands_of_the_quick_start_and_the_readme(tmp_path):
    output = follow_quick_start(tmp_path, "README.md")
    assert float(re.findall(r"Force  RMSE *: (\S+)", output)[-1]) < 0.2  # eV/A


@pytest.mark.full
def test_demo(tmp_path):
    done = spawn("python", ROOT / "examples" / "demo" / "demo.py", tmp_path)
    assert done.returncode == 0, done.stdout
    words = done.stdout.rpartition("errors on held-out frames:")[2].split()
    assert float(words[0]) < 10  # meV/atom
    assert float(words[2]) < 60  # meV/A
    assert float(words[words.index("steady") + 2]) < 0.1  # meV/atom

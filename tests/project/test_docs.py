import re
import runpy

import numpy as np
import pytest
from data_support import curve, system_frames, train, training_input, with_changes, write_xyz
from manual_support import follow_quick_start, shown_in
from support import ROOT, assert_close, random_frame, spawn

from dpaot.export import export
from dpaot.model.descriptors import DESCRIPTORS
from dpaot.model.potentials import build, parse_model
from dpaot.runtime import Runtime


def test_input_reference_is_current():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_input.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["render"](), "run `make docs`"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=lambda page: page.name)
def test_source_files_that_are_named_exist(page):
    folders = ("bench", "cli", "examples", "export", "lammps_interface", "model", "runtime", "tests", "tools")
    files = [f"/{path.relative_to(ROOT)}" for folder in folders for path in (ROOT / folder).rglob("*.*")]
    for name in re.findall(r"`([\w/]+/\w+\.(?:py|cpp|h))`", page.read_text(encoding="utf-8")):
        assert any(file.endswith(f"/{name}") for file in files), name


@pytest.mark.slow
def test_worked_example_of_a_descriptor(here, monkeypatch):
    monkeypatch.setitem(DESCRIPTORS, "shells", None)  # so that the example's entry is removed again
    (example,) = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / "docs" / "architecture.md").read_text("utf-8"))
    exec(example, {"__name__": __name__})
    changes = {
        "model.descriptor": {"type": "shells", "rcut": 4.0},
        "training.numb_steps": 150,
        "training.disp_freq": 50,
    }
    document = training_input(write_xyz("data.xyz", system_frames()), changes)
    assert train(document) == 0
    assert curve()["rmse_f_trn"][-1] < curve()["rmse_f_trn"][0] / 3

    runtime = Runtime(export("model.ckpt.pt", programs=["torchscript"], device="cpu"))
    coords, types, box = random_frame(0, closest=1.2)
    step = np.random.default_rng(0).normal(0, 1e-5, coords.shape)
    up, down = runtime.evaluate([coords + step, coords - step], types, box).energy
    assert_close(np.vdot(runtime.evaluate(coords, types, box).forces, step), (down - up) / 2, rtol=1e-6)

    tensor = {"model.fitting_net.type": "dipole"}
    with pytest.raises(ValueError, match="shells has no vectors"):
        build(parse_model(with_changes(document, tensor)["model"], "test"))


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
def test_demo(demo):
    _, output = demo
    words = output.rpartition("errors on held-out frames:")[2].split()
    assert float(words[0]) < 10  # meV/atom
    assert float(words[2]) < 60  # meV/A
    assert float(words[words.index("steady") + 2]) < 0.1  # meV/atom

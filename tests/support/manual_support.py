"""Runs the commands and programs that the manual shows."""

import re
import shlex
import shutil

from support import ROOT, succeeds

OTHER_WAYS_IN = "dp distill |dp lmp -in in.water"  # the README's commands that need other files than the quick start's


def shown_in(*pages):
    return shown_in_text("\n".join((ROOT / page).read_text(encoding="utf-8") for page in pages))


def shown_in_text(text):
    """Each indented line and each Python block, once and in order, as shell commands."""
    found = []
    for program, line in re.findall(r"(?ms)^```python\n(.*?)^```|^    (\S[^\n]*)", text):
        found.append(f"python -c {shlex.quote(program)}" if program else line.partition(" #")[0].strip())
    return list(dict.fromkeys(found))


def follow_quick_start(folder, *more_pages, **variables):
    """All but installing, with fewer steps of training and of dynamics. Returns the output."""
    demo = shutil.copytree(ROOT / "examples" / "demo", folder / "examples" / "demo")
    for name, old, new in (("input.json", "3000", "1200"), ("in.lammps", " 1000", " 100")):
        text = (demo / name).read_text()
        assert text.count(old) == 1
        (demo / name).write_text(text.replace(old, new))
    shown = shown_in("docs/quick-start.md", *more_pages)
    commands = [each for each in shown if not re.match(f"pip |make |{OTHER_WAYS_IN}", each)]
    output = succeeds("bash", "-ex", "-c", "\n".join(commands), cwd=folder, timeout=1500, **variables)
    assert "warning" not in output.lower(), output
    assert output.count("runs as fused") == 2
    assert (folder / "alloy" / "lcurve.png").exists()
    return output

"""The copies of its input that a run leaves behind, under DeePMD-kit's names."""

import json
from pathlib import Path
from typing import Any

from ....runtime.host.files import PathLike, write_text
from ..run.run_files import TRANSLATED_INPUT
from ..setup import Setup
from ..task import Say


def resolved_input(setup: Setup) -> dict[str, Any]:
    """The input with every default and `sel` filled in."""
    return setup.input.model_dump(mode="json") | {"model": setup.model_section}


def write_records(setup: Setup, source: PathLike, output: PathLike, say: Say) -> None:
    """Writes the input in today's layout, and to `output` the resolved input."""
    _write(Path(TRANSLATED_INPUT), setup.translated, source, say)
    _write(Path(output), resolved_input(setup), source, say)


def _write(path: Path, document: dict[str, Any], source: PathLike, say: Say) -> None:
    if path.exists() and path.samefile(source):
        say(f"{path} is the input, and stays as it is")
        return
    if path.is_char_device():  # `-o /dev/null` asks for no file, and an atomic write would replace the device
        return
    # A comment in YAML can hold what JSON has no form for, such as a date.
    write_text(path, json.dumps(document, indent=2, default=str, skipkeys=True) + "\n")

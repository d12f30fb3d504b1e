"""Converts a file for runtime/artefact/conversion.py, which runs this module with SOURCE OUTPUT BACKEND DEVICE HEAD."""

import json
import sys
import warnings

from ..model import load
from ..model.potential import Potential
from ..runtime.artefact.conversion import BY_HAND
from ..runtime.host.files import NO_ROOM
from .pipeline import export
from .targets.fused.build import why_too_large
from .targets.fused.form import why_not_fused


def _say(event: str, text: str = "") -> None:
    print("\n" + json.dumps(["dpaot", event, text]), flush=True)


def _export_without_compiling(model: Potential, output: str, device: str) -> None:
    """The fastest program that takes seconds, not minutes."""
    note = f"it runs as torchscript; for a faster, compiled program: {BY_HAND}"
    if too_large := not why_not_fused(model) and why_too_large(model):
        note = f"it runs as torchscript, many times slower than it could: {too_large} ({BY_HAND} --elements A,B)"
    elif not why_not_fused(model) and not device.startswith("cuda"):
        try:
            export(model, output, programs=["fused"], device="cpu")
            return
        except ValueError as reason:
            note = f"it runs as torchscript, many times slower than it could: {reason} ({BY_HAND} --tolerance T)"
    export(model, output, programs=["torchscript"], device="cpu")
    _say("note", note)


def main(source: str, output: str, backend: str, device: str, head: str) -> None:
    model = load(source, head or None)
    _say("begin")
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.filterwarnings("default", category=RuntimeWarning)
        try:
            if backend == "auto":
                _export_without_compiling(model, output, device)
            else:
                export(model, output, programs=[backend], device=device)
        except (ValueError, RuntimeError) as error:
            raise ValueError(f"cannot convert {source}: {error}") from None
    for warning in caught or ():
        _say("note", str(warning.message))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except ValueError as error:
        _say("error", str(error))
    except OSError as error:
        _say("no room" if error.errno in NO_ROOM else "error", str(error))

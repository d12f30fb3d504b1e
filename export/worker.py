"""Converts a file for runtime/artefact/conversion.py, which runs this module with SOURCE OUTPUT BACKEND DEVICE HEAD."""

import json
import sys
import warnings

from ..model import load
from ..model.potential import Potential
from ..runtime.artefact.conversion import BY_HAND
from ..runtime.host import gpu
from ..runtime.host.files import NO_ROOM
from .pipeline import export
from .targets.fused.restated import why_not_fused, why_too_large


def _say(event: str, text: str = "") -> None:
    print("\n" + json.dumps(["dpaot", event, text]), flush=True)


def _export_without_compiling(model: Potential, output: str, device: str) -> None:
    """The fastest programs that take seconds, not minutes."""
    slower, remedy = "", ""  # why `fused` is missing, if the model could have it
    computed = model.on_points()
    if too_large := not why_not_fused(computed) and why_too_large(computed):
        slower, remedy = too_large, "--elements A,B"
    elif not why_not_fused(computed) and not device.startswith("cuda"):
        try:
            export(model, output, programs=["fused"], device="cpu")
            return
        except ValueError as reason:
            slower, remedy = str(reason), "--tolerance T"

    kind = "torchscript" if device.startswith("cuda") or (device == "auto" and gpu.capabilities()) else "native"
    try:
        export(model, output, programs=[kind], device="cpu")
    except ValueError:
        if kind != "native":
            raise
        kind = "torchscript"
        export(model, output, programs=[kind], device="cpu")
    if slower:
        _say("note", f"it runs as {kind}, many times slower than it could: {slower} ({BY_HAND} {remedy})")
    elif kind == "torchscript":
        _say("note", f"it runs as torchscript; for a faster, compiled program: {BY_HAND}")


def main(source: str, output: str, backend: str, device: str, head: str) -> None:
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.filterwarnings("default", category=RuntimeWarning)
        model = load(source, head or None)  # it may tell which head it chose
        _say("begin")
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

"""Opens the model of an adapter that needs energies."""

import os
from typing import TYPE_CHECKING

from ..artefact.conversion import artefact_for
from ..host.files import PathLike
from ..runtime import Runtime

if TYPE_CHECKING:
    from ..backends.torch_backend import EagerModel


def open_energy_model(
    model: "PathLike | EagerModel | Runtime", device: str, backend: str, threads: int | None, head: str | None
) -> Runtime:
    if head is not None:
        if not isinstance(model, str | os.PathLike):
            raise ValueError("`head` chooses from a file, and this model is open already; give its path or its name")
        model = artefact_for(model, backend, str(device), head)
    runtime = model if isinstance(model, Runtime) else Runtime(model, device, backend, threads)
    if (kind := runtime._info.kind) != "energy":
        raise ValueError(f"this needs an energy model, and was given a {kind} model; use Runtime")
    return runtime

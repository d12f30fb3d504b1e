"""dpaot's own files: checkpoints, and the model inside an artefact."""

import io
import json
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from ...runtime import artefact
from ...runtime.host.files import PathLike, atomic_path
from ..potential import Potential
from .found import Found

FORMAT = "dpaot-checkpoint"
VERSION = 1


def save(path: PathLike, model: Potential, training: dict[str, Any] | None = None) -> None:
    contents = {
        "format": FORMAT,
        "version": VERSION,
        "model": model.description(),
        "weights": {name: value.cpu() for name, value in model.state_dict().items()},
        "training": training,
    }
    buffer = io.BytesIO()  # torch reports a full disk as an internal error
    torch.save(contents, buffer)
    with atomic_path(path) as scratch:
        scratch.write_bytes(buffer.getvalue())


def artefact_members(model: Potential) -> dict[str, bytes]:
    """What `load` reads from an artefact."""
    weights = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    return {
        artefact.CONFIG: json.dumps(model.description(), indent=1).encode(),
        artefact.WEIGHTS: safetensors.torch.save(weights),
    }


def from_parts(description: dict[str, Any], weights: dict[str, Tensor]) -> Found:
    return Found(
        description["config"],
        weights,
        description["min_distance"],
        description["capped"],
        description.get("frames", []),
        is_whole=True,
        pair_distances=description.get("pair_distances"),
    )

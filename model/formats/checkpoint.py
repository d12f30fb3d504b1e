"""dpaot's own files: checkpoints, and the model inside an artefact."""

import io
import json
from collections.abc import Mapping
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
MULTI_TASK_VERSION = 2  # has `heads` in place of `model` and `weights`


def save(path: PathLike, model: Potential | Mapping[str, Potential], training: dict[str, Any] | None = None) -> None:
    """Writes one model, or the heads of a multi-task model by their names."""
    if isinstance(model, Potential):
        contents = {"format": FORMAT, "version": VERSION, **_parts_of(model), "training": training}
    else:
        heads = {name: _parts_of(each) for name, each in model.items()}
        _store_once([parts["weights"] for parts in heads.values()])
        contents = {"format": FORMAT, "version": MULTI_TASK_VERSION, "heads": heads, "training": training}
    buffer = io.BytesIO()  # torch reports a full disk as an internal error
    torch.save(contents, buffer)
    with atomic_path(path) as scratch:
        scratch.write_bytes(buffer.getvalue())


def _parts_of(model: Potential) -> dict[str, Any]:
    return {"model": model.description(), "weights": {name: value.cpu() for name, value in model.state_dict().items()}}


def _store_once(heads: list[dict[str, Tensor]]) -> None:
    """Makes the equal weights of several heads one tensor, which takes room in the file only once."""
    distinct: dict[tuple[str, torch.dtype], list[Tensor]] = {}
    for weights in heads:
        for name, value in weights.items():
            known = distinct.setdefault((name, value.dtype), [])
            weights[name] = next((each for each in known if each.equal(value)), value)
            if weights[name] is value:
                known.append(value)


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

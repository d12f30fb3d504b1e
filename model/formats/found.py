"""What every reader gives: a config and named arrays. The model is built from those in one place."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import kept_frames, pair_distances
from ..foreign import ForeignState
from ..pair_terms.table import fill_tables
from ..plain_data import Keys
from ..potential import Potential
from ..potentials import build, parse_model
from .foreign_weights import load_foreign


def known_distance(value: Any) -> float | None:
    """Files mark an unknown shortest training distance with 0, -1 or infinity."""
    return float(value) if value is not None and 0 < value < math.inf else None


@dataclass(frozen=True)
class Found:
    section: Keys  # `model` of an input
    arrays: Mapping[str, Any] | ForeignState  # under dpaot's names, or under those of the PyTorch backend
    min_distance: Any = None
    capped: bool = True
    frames: Sequence[Keys] = ()  # that it was trained on
    is_whole: bool = False  # else buffers that are as in a new model may be left out
    pair_distances: Sequence[Sequence[float]] | None = None  # in its training data

    def model(self) -> Potential:
        model = build(parse_model(self.section, "its config"), self.capped, known_distance(self.min_distance))
        if isinstance(self.arrays, ForeignState):
            load_foreign(model, self.arrays)
        elif self.is_whole:
            model.load_state_dict(self.arrays)
        else:
            _load_some(model, self.arrays)
        model.frames = kept_frames.from_plain(self.frames, len(model.type_map), model.cutoff)
        model.pair_distances = pair_distances.from_plain(self.pair_distances, len(model.type_map))
        return model


def _load_some(model: Potential, arrays: Mapping[str, Any]) -> None:
    fill_tables(model, arrays)
    state = model.state_dict()
    if missing := [name for name, _ in model.named_parameters() if name not in arrays]:
        raise ValueError(f"it lacks the weight {missing[0]}, so it is a variant that dpaot does not know")
    for name, array in arrays.items():
        if name not in state:
            raise ValueError(f"it has weights that dpaot would not use, such as {name}")
        if array.shape != state[name].shape:
            raise ValueError(f"{name} has shape {list(array.shape)}, but the rest needs {list(state[name].shape)}")
        state[name].copy_(torch.from_numpy(np.require(array, requirements=["C", "W"])))

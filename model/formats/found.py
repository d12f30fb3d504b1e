"""What a reader finds in a file whose arrays it can name as dpaot does, and the model that is built from it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..potentials.fitted.config import ModelConfig
from ..potentials.fitted.potential import Model
from ..schema import parse


def known_distance(value: Any) -> float | None:
    """Files mark an unknown shortest training distance with 0, -1 or infinity."""
    return float(value) if value is not None and 0 < value < math.inf else None


@dataclass(frozen=True)
class Found:
    section: dict[str, Any]  # `model` of an input
    arrays: dict[str, NDArray[Any]]  # every weight, and the buffers that are not as in a new model
    min_distance: float | None

    def model(self) -> Model:
        config = parse(ModelConfig, self.section, "its config", "model")
        model = Model(config, True, known_distance(self.min_distance))
        state = model.state_dict()
        if missing := [name for name, _ in model.named_parameters() if name not in self.arrays]:
            raise ValueError(f"it lacks the weight {missing[0]}, so it is a variant that dpaot does not know")
        for name, array in self.arrays.items():
            if name not in state:
                raise ValueError(f"it has weights that dpaot would not use, such as {name}")
            if array.shape != state[name].shape:
                raise ValueError(f"{name} has shape {list(array.shape)}, but the rest needs {list(state[name].shape)}")
            state[name].copy_(torch.from_numpy(np.require(array, requirements=["C", "W"])))
        return model

"""What a model computes on its way to a result. Programs do not return that, so it comes from the eager model."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..backends.torch_settings import own_settings
from ..frames import Frame, naming_frame
from ..host.machine import default_threads
from ..neighbors.edges import edges_of


class Features:
    """Takes over a model from `dpaot.model.load`. All results are in float64."""

    def __init__(self, model: Any, device: str) -> None:
        self._device = torch.device(device)
        self._model = model.to(self._device).requires_grad_(False)

    def of_types(self) -> NDArray[np.float64]:
        """[T, width]"""
        with own_settings(self._device, default_threads()):
            return self._model.type_vectors().double().cpu().numpy()

    def of_atoms(self, frames: Sequence[Frame]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The descriptors, and the inputs of the fitting net's last layer: [F, N, width], with zeros for padding."""
        if not frames:
            raise ValueError("coords holds no frames")
        found = []
        with own_settings(self._device, default_threads()):
            for k, frame in enumerate(frames):
                with naming_frame(k, frames):
                    found.append(self._of_frame(frame))
        descriptors, last_layers = zip(*found, strict=True)
        return np.stack(descriptors), np.stack(last_layers)

    def _of_frame(self, frame: Frame) -> list[NDArray[np.float64]]:
        inputs, warning = self._model.prepare(*edges_of([frame], self._model.cutoff, self._device))
        if warning:
            warnings.warn(warning, RuntimeWarning, stacklevel=6)
        padded = []
        for rows in self._model.features(inputs):
            if not rows.isfinite().all():
                raise ValueError("the model's features are not finite; look for atoms that are far too close")
            padded.append(np.zeros((len(frame.types), rows.shape[1])))
            padded[-1][frame.types >= 0] = rows.double().cpu().numpy()
        return padded

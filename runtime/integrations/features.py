"""What a model computes on its way to a result. Programs do not return that, so it comes from the eager model."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..backends.on_weights import OnWeights
from ..backends.torch_settings import own_settings
from ..frames import Frame


class Features(OnWeights):
    """All results are in float64."""

    def of_types(self) -> NDArray[np.float64]:
        """[T, width]"""
        with own_settings(self._device, self._threads):
            return self._model.type_vectors().double().cpu().numpy()

    def of_atoms(self, frames: Sequence[Frame]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The descriptors, and the inputs of the fitting net's last layer: [F, N, width], with zeros for padding."""
        if not frames:
            raise ValueError("coords holds no frames")
        descriptors, last_layers = zip(*self._for_each(frames, self._of_frame), strict=True)
        return np.stack(descriptors), np.stack(last_layers)

    def _of_frame(self, frame: Frame) -> list[NDArray[np.float64]]:
        padded = []
        for rows in self._model.features(self._prepared(frame)):
            if not rows.isfinite().all():
                raise ValueError("the model's features are not finite; look for atoms that are far too close")
            padded.append(np.zeros((len(frame.types), rows.shape[1])))
            padded[-1][frame.types >= 0] = rows.double().cpu().numpy()
        return padded

"""The base of what no program returns, and so comes from the eager model."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..frames import Frame, naming_frame
from ..host.machine import default_threads
from ..neighbors.edges import edges_of
from .torch_settings import own_settings

T = TypeVar("T")


class OnWeights:
    """Takes over a model from `dpaot.model.load`."""

    def __init__(self, model: Any, device: str, threads: int | None = None) -> None:
        self._device = torch.device(device)
        self._threads = threads or default_threads()
        self._model = model.to(self._device).requires_grad_(False)

    def _for_each(self, frames: Sequence[Frame], compute: Callable[[Frame], T]) -> list[T]:
        found = []
        with own_settings(self._device, self._threads):
            for k, frame in enumerate(frames):
                with naming_frame(k, frames):
                    found.append(compute(frame))
        return found

    def _prepared(self, frame: Frame, warns: bool = True) -> dict[str, Tensor]:
        inputs, warning = self._model.prepare(*edges_of([frame], self._model.cutoff, self._device))
        if warning and warns:
            warnings.warn(warning, RuntimeWarning, stacklevel=7)
        return inputs

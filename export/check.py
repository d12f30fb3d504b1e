"""Compares a program, reloaded from its file, with the eager model in float64."""

import warnings

import numpy as np
import torch

from ..model import Model
from ..runtime.frames import Frame
from ..runtime.neighbors import VesinSearch, find_pairs, join_frames
from ..runtime.result import Result
from ..runtime.runtime import Backend
from ..runtime.torch_backend import TorchBackend
from ..runtime.torch_programs import open_eager

Errors = dict[str, float]  # quantity -> largest absolute error
QUANTITIES = ("atom_energy", "forces", "atom_tensor")


def _evaluate(backend: Backend, frames: list[Frame]) -> list[Result]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # probes overflow sel, and close in, on purpose
        return [backend.compute([backend], [frame], True)[0][0] for frame in frames]  # singly, for the smallest sizes


def _largest(results: list[Result], baseline: list[Result] | None = None) -> Errors:
    return {
        name: max(
            float(np.abs(getattr(result, name) - (getattr(baseline[k], name) if baseline else 0)).max(initial=0))
            for k, result in enumerate(results)
        )
        for name in QUANTITIES
        if getattr(results[0], name) is not None
    }


class Reference:
    """The exact results on some frames."""

    def __init__(self, model: Model, frames: list[Frame]) -> None:
        self.frames, self._model = frames, model
        self._exact = open_eager(model.in_precision("float64"), "cpu", torch.get_num_threads())
        self._results = _evaluate(self._exact, frames)

    def errors(self, backend: Backend) -> Errors:
        return _largest(_evaluate(backend, self.frames), self._results)

    def rounding(self) -> Errors:
        """The errors of the eager model in its own precision, with a floor for that of float64 itself."""
        own = self.errors(open_eager(self._model, "cpu", torch.get_num_threads()))
        floor = 1e-7 if "float32" in self._model.precisions else 1e-12
        scale = _largest(self._results)
        scale["atom_energy"] = 1.0  # offsets are added in float64
        return {name: max(error, floor * max(scale[name], 1.0)) for name, error in own.items()}

    def ghost_error(self, backend: TorchBackend) -> float:
        """The largest error of any output when half of the atoms are neighbours only."""
        frame = max(self.frames, key=lambda frame: len(frame.types))
        batch = join_frames([frame], [find_pairs(frame, self._model.cutoff, VesinSearch())])
        n_centers = len(batch.types) // 2
        own = batch.center < n_centers
        edges = batch.types, batch.center[own], batch.neighbor[own], batch.vec[own], batch.parameters[:n_centers]
        found, expected = (
            each.program(each.prepare(*(array.to(each.device) for array in edges))[0])
            for each in (backend, self._exact)
        )
        return max(float((a.cpu() - b).abs().max()) for a, b in zip(found, expected, strict=False) if b.numel())

"""Compares a program, reloaded from its file, with the model that export was given, run eagerly in float64."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from ...model.potential import Potential
from ...runtime.backends.engine_backend import EngineBackend
from ...runtime.backends.torch_backend import TorchBackend
from ...runtime.backends.torch_programs import open_eager
from ...runtime.frames import Frame
from ...runtime.neighbors.edges import edges_of
from ...runtime.result import Result
from . import probes

Errors = dict[str, float]  # quantity -> largest absolute error
ROUNDING_ALLOWANCE = 10  # how far an exact program may stray, in rounding errors of the eager model
MOST_ROUNDING = 1e-2  # of the largest output, or of 1. More than that is no rounding, but another function


def _evaluate(backend: EngineBackend, frames: list[Frame]) -> list[Result]:
    """Singly, for the smallest sizes. Warnings are not fetched: probes overflow sel, and close in, on purpose."""
    return [backend.compute([backend], [frame], True)[0][0] for frame in frames]


def _largest(names: list[str], results: list[Result], baseline: list[Result] | None = None) -> Errors:
    def of_frame(name: str, k: int) -> float:
        return np.abs(getattr(results[k], name) - (getattr(baseline[k], name) if baseline else 0)).max(initial=0)

    largest = {name: float(np.max([of_frame(name, k) for k in range(len(results))])) for name in names}
    return {name: math.inf if math.isnan(value) else value for name, value in largest.items()}  # `max` skips a NaN


def _eager(model: Potential) -> TorchBackend:
    return open_eager(model, "cpu", torch.get_num_threads())


class Reference:
    """The exact results on some frames of `model`.

    They are those of `source`: the same model before its elements were cut and its precision was changed.
    """

    def __init__(self, model: Potential, frames: list[Frame], source: Potential | None = None) -> None:
        self.frames, self._model, self._source = frames, model, source or model
        self._source_type = np.array([self._source.type_map.index(name) for name in model.type_map], dtype=np.int32)
        self._names = [each.name for each in model.config.outputs if each.per_atom and each.by != "strain"]
        self._exact = _eager(self._source.in_precision("float64"))
        self._results = self._of_source(self._exact)

    def _of_source(self, backend: EngineBackend) -> list[Result]:
        return _evaluate(backend, [replace(frame, types=self._source_type[frame.types]) for frame in self.frames])

    def only(self, frames: list[Frame]) -> "Reference":
        """On some of its frames alone."""
        result_of = {id(frame): result for frame, result in zip(self.frames, self._results, strict=True)}
        part = copy.copy(self)
        part.frames, part._results = frames, [result_of[id(frame)] for frame in frames]
        return part

    def errors(self, backend: EngineBackend) -> Errors:
        return _largest(self._names, _evaluate(backend, self.frames), self._results)

    def scale(self) -> Errors:
        """The size of each quantity, and at least 1."""
        sizes = _largest(self._names, self._results) | {"atom_energy": 1.0}  # offsets are added in float64
        return {name: max(size, 1.0) for name, size in sizes.items()}

    def rounding(self) -> Errors:
        """The errors of the eager source in the model's precision, with a floor for that of float64 itself."""
        model, source = self._model, self._source
        if source.precisions != model.precisions:
            source = source.in_precision(model.info.precision)
        own = _largest(self._names, self._of_source(_eager(source)), self._results)
        floor, scale = 1e-7 if "float32" in model.precisions else 1e-12, self.scale()
        found = {name: max(error, floor * scale[name]) for name, error in own.items()}
        if model.has_pair_terms:
            found = {name: max(error, found[name]) for name, error in self._rounding_of_distances().items()}
        return found

    def _rounding_of_distances(self) -> Errors:
        """Eager pair terms are in float64, but a program may have one precision, and they are steep."""
        stretch = 1 + (2.0**-23 if "float32" in self._model.precisions else 2.0**-48)
        stretched = copy.copy(self)
        stretched.frames = [
            replace(frame, coords=stretch * frame.coords, box=None if frame.box is None else stretch * frame.box)
            for frame in self.frames
        ]
        return _largest(self._names, stretched._of_source(self._exact), self._results)

    def ghost_error(self, backend: TorchBackend) -> float:
        """The largest error of any output when half of the atoms are neighbours only."""
        frame = max(self.frames, key=lambda frame: len(frame.types))
        whole = edges_of([frame], self._model.cutoff)
        n_centers = len(whole.types) // 2
        own = whole.center < n_centers
        edges = whole.center[own], whole.neighbor[own], whole.vec[own], whole.parameters[:n_centers]
        source_types = torch.from_numpy(self._source_type).long()[whole.types]

        def outputs(backend: TorchBackend, types: torch.Tensor) -> Sequence[torch.Tensor]:
            inputs, _ = backend.prepare(*(array.to(backend.device) for array in (types, *edges)))
            return backend.program(inputs)

        pairs = zip(outputs(backend, whole.types), outputs(self._exact, source_types), strict=False)
        return max(float((found.cpu() - expected).abs().max()) for found, expected in pairs if expected.numel())


class WrongProgram(RuntimeError):
    def __init__(self, kind: str, error: float, name: str) -> None:
        self.finding = f"it differs from the model by {error:.1e} in {name}"
        super().__init__(
            f"the {kind} program differs from the model by {error:.1e} in {name}, so nothing was written. "
            "Try another compiler or version of torch, or leave it out with --programs"
        )


def check_same_function(model: Potential, source: Potential) -> None:
    """Before any program is built, so that a faulty cut or cast is not taken for the fault of one."""
    reach = probes.reach_of(model)
    dense = probes.dense_frames(model, reach, 0)
    with_every_element = dense[: math.ceil(len(model.type_map) / probes.ELEMENTS_PER_FRAME)]
    reference = Reference(model, with_every_element + probes.small_frames(model, reach), source)
    rounding, scale = reference.rounding(), reference.scale()
    for name, error in reference.errors(_eager(model)).items():
        if not error <= ROUNDING_ALLOWANCE * rounding[name]:
            raise RuntimeError(
                f"with the elements {', '.join(model.type_map)} alone, the model differs from its source by "
                f"{error:.1e} in {name}, so nothing was written. Export it without --elements"
            )
        if model.precisions != source.precisions and not error <= MOST_ROUNDING * scale[name]:
            raise RuntimeError(
                f"in {model.info.precision}, the model differs from its source by {error:.1e} in {name}, "
                "so nothing was written. Export it with --precision float64"
            )

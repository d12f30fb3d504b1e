"""Several models on one structure, and how far they disagree."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import library
from .arguments import to_frames
from .frames import Floats, Frame
from .host.files import PathLike
from .info import USUAL_INPUTS, ModelInfo
from .result import Deviation, Result, as_given, combine, extended
from .runtime import Runtime, compute_together

if TYPE_CHECKING:
    from .backends.torch_backend import EagerModel


class Committee:
    """Takes what `Runtime` takes, or `Runtime`s. They must be energy models of the same elements and parameters."""

    def __init__(
        self,
        models: "Iterable[PathLike | EagerModel | Runtime]",
        device: str = "auto",
        backend: str = "auto",
        threads: int | None = None,
    ) -> None:
        given = [] if isinstance(models, str | os.PathLike) else list(models)
        if len(given) < 2:
            raise ValueError("a committee needs a list of two or more models")
        self._runtimes = [
            each if isinstance(each, Runtime) else Runtime(each, device, backend, threads) for each in given
        ]
        if len(set(self._runtimes)) < len(given):
            raise ValueError("a Runtime appears twice in the committee")
        first = _shared_facts(self._runtimes[0]._info)
        for k, info in enumerate((runtime._info for runtime in self._runtimes), 1):
            if info.kind != "energy":
                raise ValueError(f"a committee needs energy models, and model {k} is a {info.kind} model")
            own = _shared_facts(info)
            for name in first | own:
                wanted, found = first.get(name), own.get(name)
                if found != wanted:
                    raise ValueError(f"the models must share their {name}: model 1 has {wanted}, and model {k} {found}")

    @property
    def type_map(self) -> list[str]:
        return self._runtimes[0].type_map

    def evaluate(
        self,
        coords: Any,
        types: Any,
        box: Any = None,
        *,
        pbc: Any = None,
        atomic: bool = False,
        fparam: Any = None,
        aparam: Any = None,
        relative: float | None = None,
        relative_v: float | None = None,
        extrapolation: bool = False,
        **inputs: Any,
    ) -> Result:
        """The first model's results, as from `Runtime.evaluate`, with their `deviation`.

        relative, relative_v: divide each deviation by this plus the norm of the mean force, or of the mean virial.
        """
        inputs |= {"fparam": fparam, "aparam": aparam}
        frames, has_axis = to_frames(self._runtimes[0]._info, coords, types, box, pbc, inputs)
        results = self._compute(frames, atomic, relative, relative_v)
        if extrapolation:
            results = self._runtimes[0]._with_grades(results, frames)
        return as_given(coords, results, has_axis)

    def _compute(
        self,
        frames: list[Frame],
        atomic: bool,
        relative: float | None,
        relative_v: float | None,
        labels: Sequence[Mapping[str, Floats]] | None = None,
    ) -> list[Result]:
        for name, floor in (("relative", relative), ("relative_v", relative_v)):
            if floor is not None and not 0 <= floor < math.inf:
                raise ValueError(f"{name} must be a number that is not negative, not {floor}")
        by_frame = zip(*compute_together(self._runtimes, frames, atomic), strict=True)
        return [
            extended(each[0], deviation=_deviation(each, frames[k], relative, relative_v, labels[k] if labels else {}))
            for k, each in enumerate(by_frame)
        ]

    def _mean(self, frame: Frame, atomic: bool) -> Result:
        """The mean of each result, with the `deviation`."""
        results = [result for (result,) in compute_together(self._runtimes, [frame], atomic)]
        mean = combine(results, lambda values: np.mean(values, axis=0))
        return extended(mean, deviation=_deviation(results, frame, None, None, {}))


def _shared_facts(info: ModelInfo) -> dict[str, Any]:
    facts: dict[str, Any] = {"type_map": info.type_map}
    for name in (*USUAL_INPUTS, *(each.name for each in info.inputs)):
        facts[f"numb_{name}"] = info.width_of(name)
        facts[f"default_{name}"] = info.default_of(name)
    facts["magnetic types"] = info.magnetic_types
    if info.partners:
        facts["virtual_scale"] = list(info.partners.scales)
        facts["use of DeePMD-kit's sel for virtual atoms"] = info.partners.has_placeholders
    return facts


def spread(values: Any, origins: Any = None) -> tuple[Floats, Floats]:
    """From [models, ..., d]: the models' root mean square distance [...] from the origins, and those [..., d].

    By default the origins are the means.
    """
    by_item = np.ascontiguousarray(np.moveaxis(np.asarray(values, dtype=np.float64), 0, -2))
    *items, n_models, width = by_item.shape
    sizes = np.empty(items)
    centers = np.empty((*items, width))
    if origins is not None:
        centers[...] = origins
    library.engine().dpaot_private_spread(
        library.address(by_item),
        sizes.size,
        n_models,
        width,
        origins is not None,
        library.address(centers),
        library.address(sizes),
    )
    return sizes, centers


def _deviation(
    results: Sequence[Result],
    frame: Frame,
    relative: float | None,
    relative_v: float | None,
    labels: Mapping[str, Floats],
) -> Deviation:
    """Measured from the labels where there are any, and else from the mean."""

    def deviations(values: Floats, label: str, scale: float, floor: float | None, axis: int | None = None) -> Floats:
        """[models, items, d] -> [items]. A relative one goes by the norm of the origins along `axis`, or over all."""
        if labels and label not in labels:  # an absent label gives no error to report
            return np.full(values.shape[1], np.nan)
        given = labels[label].reshape(values.shape[1:]) / scale if labels else None
        sizes, origins = spread(values / scale, given)
        if floor is None:
            return sizes
        return np.divide(sizes, np.linalg.norm(origins, axis=axis) + floor, out=np.zeros_like(sizes), where=sizes > 0)

    real = frame.types >= 0
    n_atoms = max(int(real.sum()), 1)
    forces = np.array([each.forces for each in results])
    virials = np.reshape([each.virial for each in results], (-1, 9, 1))
    energies = np.reshape([each.energy for each in results], (-1, 1, 1))
    of_forces = deviations(forces, "force", 1, relative, axis=1)
    of_virial = deviations(virials, "virial", n_atoms, relative_v)
    (of_energy,) = deviations(energies, "energy", n_atoms, None)
    counted = of_forces[real] if real.any() else np.zeros(1)
    return Deviation(
        max_devi_v=of_virial.max(),
        min_devi_v=of_virial.min(),
        avg_devi_v=np.sqrt(np.square(of_virial).mean()),
        max_devi_f=counted.max(),
        min_devi_f=counted.min(),
        avg_devi_f=counted.mean(),
        devi_e=of_energy,
        atm_devi_f=of_forces,
    )

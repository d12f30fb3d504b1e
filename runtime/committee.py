"""Several models on one structure, and how far they disagree."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .frames import Floats, Frame, to_frames
from .host.files import PathLike
from .result import Deviation, Result
from .runtime import Runtime, as_given, compute_together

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
        first = self._runtimes[0]._info
        for k, info in enumerate((runtime._info for runtime in self._runtimes), 1):
            if info.output != "energy":
                raise ValueError(f"a committee needs energy models, and model {k} is a {info.output} model")
            for name in ("type_map", "numb_fparam", "numb_aparam", "default_fparam"):
                if (own := getattr(info, name)) != (wanted := getattr(first, name)):
                    raise ValueError(f"the models must share their {name}: model 1 has {wanted}, and model {k} {own}")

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
    ) -> Result:
        """The first model's results, as from `Runtime.evaluate`, with their `deviation`.

        relative, relative_v: divide each deviation by this plus the norm of the mean force, or of the mean virial.
        """
        frames, has_axis = to_frames(self._runtimes[0]._info, coords, types, box, pbc, fparam, aparam)
        return as_given(coords, self._compute(frames, atomic, relative, relative_v), has_axis)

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
            replace(each[0], deviation=_deviation(each, frames[k], relative, relative_v, labels[k] if labels else {}))
            for k, each in enumerate(by_frame)
        ]


def _deviation(
    results: Sequence[Result],
    frame: Frame,
    relative: float | None,
    relative_v: float | None,
    labels: Mapping[str, Floats],
) -> Deviation:
    """Measured from the labels where there are any, and else from the mean."""

    def spread(values: Floats, origin: Floats | None, floor: float | None, axis: int | None = None) -> Floats:
        """[models, items, d] -> [items]. A relative one goes by the norm of the origin along `axis`, or over all."""
        mean = values.mean(0)
        if labels and origin is None:  # an absent label gives no error to report
            return np.full(len(mean), np.nan)
        origin = mean if origin is None else origin.reshape(mean.shape)
        sizes = np.sqrt(np.square(values - origin).sum(2).mean(0))
        if floor is None:
            return sizes
        return np.divide(sizes, np.linalg.norm(origin, axis=axis) + floor, out=np.zeros_like(sizes), where=sizes > 0)

    real = frame.types >= 0
    n = max(int(real.sum()), 1)
    f = spread(np.array([each.forces for each in results]), labels.get("force"), relative, axis=1)
    v, e = (
        spread(
            np.array([np.reshape(getattr(each, name), (-1, 1)) for each in results]) / n,
            labels[name] / n if name in labels else None,
            floor,
        )
        for name, floor in (("virial", relative_v), ("energy", None))
    )
    counted = f[real] if real.any() else np.zeros(1)
    return Deviation(
        v.max(), v.min(), np.sqrt(np.square(v).mean()), counted.max(), counted.min(), counted.mean(), e[0], f
    )


def deviation_table(deviations: Sequence[Deviation], frequency: int, atomic: bool) -> Floats:
    """A row for each frame: its step, the seven figures, and with `atomic` one for each atom."""
    return np.array(
        [np.hstack([k * frequency, *astuple(each)[: None if atomic else -1]]) for k, each in enumerate(deviations)]
    )


def deviation_text(table: Floats, title: str, atomic: bool) -> str:
    """As DeePMD-kit's `dp model-devi` lays it out, which DP-GEN reads."""
    names = [field.name for field in fields(Deviation)][:-1] + ["atm_devi_f(N)"] * atomic
    lines = [f"# {title}", f"# {'step':<10}" + "".join(f"{name:<19}" for name in names)]
    lines += [f"{int(step):12d}" + "".join(f"{value:19.6e}" for value in values) for step, *values in table.tolist()]
    return "\n".join(lines) + "\n"

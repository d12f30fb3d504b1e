"""`dp-export --zbl`: adds a repulsive core to a trained model."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..model import pair_distances
from ..model.data import Request, open_systems
from ..model.data.survey import every_sample, shortest_distance
from ..model.pair_terms.core import Radii, radii_among
from ..model.pair_terms.zbl import ZBL
from ..model.potential import Potential
from ..runtime.frames import Floats
from ..runtime.host.files import PathLike

SHOWN_RADII = 10


def with_core(
    model: Potential,
    wish: bool | float | Mapping[str, float],
    elements: Sequence[str] | None,
    data: PathLike | None,
    report: Callable[[str], None],
) -> Potential:
    """`elements` are those that will be kept, whose radii are reported."""
    for radius in wish.values() if isinstance(wish, Mapping) else [] if isinstance(wish, bool) else [wish]:
        if not (isinstance(radius, int | float) and 0 < radius < math.inf):
            raise ValueError(f"a ZBL radius must be a positive length in Angstrom, not {radius!r}")
    if not wish:
        return _without_core(model)
    shortest, before = _shortest(model, data), model.config.zbl
    cored = model.with_core(dict(wish) if isinstance(wish, Mapping) else wish, shortest)
    assert isinstance(cored.config.zbl, dict)
    radii = radii_among(cored.config.zbl, list(elements or model.type_map))
    listed = [f"{pair} {radius:.3f}" for pair, radius in radii.items()]
    report(f"ZBL core below {', '.join(listed[:SHOWN_RADII])}{', ...' * (len(listed) > SHOWN_RADII)} A")

    if data is not None or model.pair_distances is not None:
        assert shortest is not None
        _warn_of_changed_frames(radii, before if isinstance(before, dict) else {}, shortest, model.type_map)
    elif len(radii) > 1 and not before and (wish is True or (isinstance(wish, Mapping) and len(wish) < len(radii))):
        _warn("the model records one shortest distance, which is too short for most pairs; add --data for that of each")
    return cored


def _without_core(model: Potential) -> Potential:
    model = model.with_core(False)
    if any(isinstance(each, ZBL) for each in model.modules()):
        raise ValueError(
            "its ZBL comes from bridging_method, or is in a frozen model of its sum, and cannot be removed"
        )
    return model


def _warn_of_changed_frames(radii: Radii, before: Radii, shortest: Floats, type_map: list[str]) -> None:
    """The net has learnt the training frames with the core as it was."""
    for pair, radius in radii.items():
        t, u = map(type_map.index, pair.split("-"))
        if radius != before.get(pair) and max(radius, before.get(pair, 0)) > shortest[t, u]:
            return _warn(
                f"the training data have {pair} at {shortest[t, u]:.3f} A, where the core now changes the model's "
                "results; check them with `dp test`, or train with this core, as model.zbl"
            )


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)


def _shortest(model: Potential, data: PathLike | None) -> Floats | None:
    """[T, T]. An imported model knows one distance at most, which then serves all pairs."""
    n_types = len(model.type_map)
    if data is not None:
        distances = pair_distances.starting_from(model.pair_distances, n_types)
        shortest_distance(every_sample(open_systems([data], Request.of(model.config))), model.cutoff, distances)
        return distances
    if model.pair_distances is None and model.min_distance:
        return np.full((n_types, n_types), model.min_distance)
    return model.pair_distances

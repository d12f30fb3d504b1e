"""`dp-export --zbl`: adds a repulsive core to a trained model."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..model import pair_distances
from ..model.data import Request, open_systems
from ..model.data.survey import every_sample, shortest_distance
from ..model.pair_terms.core import radii_among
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
    model = model.with_core(dict(wish) if isinstance(wish, Mapping) else wish, _shortest(model, data) if wish else None)
    if isinstance(model.config.zbl, dict):
        radii = radii_among(model.config.zbl, list(elements or model.type_map))
        listed = [f"{pair} {radius:.3f}" for pair, radius in radii.items()]
        report(f"ZBL core below {', '.join(listed[:SHOWN_RADII])}{', ...' * (len(listed) > SHOWN_RADII)} A")
    return model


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

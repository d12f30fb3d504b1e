"""A repulsive core for any energy model. Pairs beyond their radius are left exactly as they are."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from ase.data import covalent_radii
from pydantic import PositiveFloat, StrictBool
from torch import Tensor, nn

from ...runtime.frames import Floats
from ..descriptors.parts.environment import length
from ..graph.graph import Graph
from .names import pair_names
from .zbl import ZBL, nuclear_charges

RAMP = 0.2  # of the radius. ZBL switches in over this length
CLOSEST = 1 - RAMP / 2  # of the radius. The model sees no shorter distance
FARTHEST = 4.0  # Angstrom. Two elements that never came this near were not seen in contact
UNSEEN = 0.8  # their radius then, as a share of a covalent bond

Radii = dict[str, PositiveFloat]  # by pair, as in "Cu-Ag"
Wish = StrictBool | PositiveFloat | Radii  # the default radii; one for all pairs; or those of some pairs


class Core(nn.Module):
    """E = model(vectors that stop shrinking) + share ZBL. The model's part is bounded, so ZBL always wins."""

    radius: Tensor  # [T, T]

    def __init__(self, type_map: list[str], radii: Mapping[str, float]) -> None:
        super().__init__()
        radius = radius_table(radii, type_map)
        if np.isnan(radius).any():
            raise ValueError("zbl lacks the radius of some pairs of elements")
        self.zbl = ZBL(type_map)
        self.closest = CLOSEST * float(radius.min())  # of all distances that the model sees
        self.register_buffer("radius", torch.from_numpy(radius), persistent=False)

    def forward(self, graph: Graph) -> tuple[Graph, Tensor]:
        """The graph that the model gets, and the repulsion [N, 1]."""
        r = length(graph.vec)
        radius = self.radius[graph.types[graph.center], graph.types[graph.neighbor], None]
        depth = (radius - r) / (RAMP * radius)
        y = depth.clamp(0, 1)
        share = y**3 * (10 + y * (6 * y - 15))
        # The integral of the share: the distance that the model sees follows r with the slope 1 - share.
        stretch = RAMP * radius * (y**4 * (2.5 + y * (y - 3)) + (depth - 1).relu())
        return graph.with_vectors(graph.vec * (1 + stretch / r)), self.zbl(r, graph, share)


def radius_table(radii: Mapping[str, float], type_map: list[str]) -> Floats:
    """[T, T], with NaN for the pairs that are not named."""
    table = np.full((len(type_map),) * 2, math.nan)
    for pair, radius in radii.items():
        names = pair.split("-")
        if len(names) != 2 or not set(names) <= set(type_map):
            example = pair_names(type_map)[0]
            raise ValueError(f"zbl names the pair '{pair}'; join two names of type_map, as in '{example}'")
        t, u = map(type_map.index, names)
        if not np.isnan(table[t, u]):
            raise ValueError(f"zbl names the pair '{pair}' both ways round; keep one")
        table[t, u] = table[u, t] = radius
    return table


def check_wish(wish: Wish | None, type_map: list[str], cutoff: float) -> None:
    if not wish:
        return
    nuclear_charges(type_map)
    if (largest := np.nanmax(_given(wish, type_map), initial=0)) > cutoff:
        raise ValueError(f"zbl has the radius {largest:g} A, beyond the cutoff of {cutoff:g}; give a smaller one")


def resolved_radii(wish: Wish, type_map: list[str], cutoff: float, shortest: Floats | None, kept: Radii) -> Radii:
    """Of all pairs. `shortest` [T, T] has the least distances in the training data, if those are known."""
    radius = _given(wish, type_map)
    radius = np.where(np.isnan(radius), radius_table(kept, type_map), radius)
    if np.isnan(radius).any():
        if shortest is None:
            raise ValueError(
                "the model does not record its shortest training distances, below which the ZBL core starts; "
                "name its training data with --data, or give a radius in Angstrom, as in --zbl 1.2"
            )
        covalent = covalent_radii[nuclear_charges(type_map)]
        unseen = np.minimum(UNSEEN * (covalent[:, None] + covalent), FARTHEST)
        default = np.minimum(np.where(shortest < FARTHEST, shortest, unseen), cutoff)
        radius = np.where(np.isnan(radius), np.floor(1e4 * default) / 1e4, radius)
    return dict(zip(pair_names(type_map), radius[np.triu_indices(len(type_map))].tolist(), strict=True))


def radii_among(radii: Mapping[str, float], names: list[str]) -> Radii:
    return {pair: radius for pair, radius in radii.items() if set(pair.split("-")) <= set(names)}


def _given(wish: Wish, type_map: list[str]) -> Floats:
    if isinstance(wish, dict):
        return radius_table(wish, type_map)
    return np.full((len(type_map),) * 2, math.nan if wish is True else wish)

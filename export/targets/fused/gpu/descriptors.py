"""From the edges of each centre to the inputs of its net, and from their gradients to dU/dvec."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from .....runtime.triton.compact import PART, Grid, compact_gradient, compact_sums
from .....runtime.triton.moments import Radial, moments, moments_gradient, part_of
from .....runtime.triton.polynomials import polynomials
from .....runtime.triton.products import products, products_gradient
from ..form import DELETED, NORMAL
from ..layout import Arrays
from .net_steps import Net, read_layers, read_net
from .polynomial_steps import polynomial_steps


class Edges(NamedTuple):
    """As from `gather`."""

    vec: Tensor
    center_types: Tensor
    kinds: Tensor
    first: Tensor
    ends: Tensor


Backward = Callable[[Tensor], Tensor]


class Descriptor(Protocol):
    n_features: int
    nets: list[Net]  # for each type. They take the features, and then the parameters
    offsets: Tensor  # [T]
    has_energy: Tensor  # [T]
    deleted: Tensor  # [T, T]
    reach: float  # of the tables, in Angstrom

    def __call__(self, edges: Edges) -> tuple[Tensor, Backward]:
        """The features [N, n_features], and the way back from their gradients."""


class Products:
    """se_e2_a and DPA-1. Each array holds those of all centre types, padded to one shape."""

    def __init__(self, arrays: Arrays, n_types: int) -> None:
        def of_types(name: str) -> list[Tensor]:
            return [arrays[f"center.{t}.{name}"] for t in range(n_types)]

        def channels(name: str) -> Tensor:
            return torch.stack([pad(each, (0, width - each.shape[-1])).to(dtype) for each in of_types(name)])

        dtype, rules = arrays["center.0.table"].dtype, torch.stack(of_types("rules"))
        width = max(table.shape[-1] for table in of_types("table"))
        width += -width % part_of(width)
        self._tables = channels("table") * (rules == NORMAL)[..., None, None, None]
        self._slots, self._base = channels("reduced.slot"), channels("reduced.base")
        self._radial = torch.tensor([_radial(arrays, each) for each in of_types("statistics")], dtype=dtype)
        self.deleted, self.reach = rules == DELETED, float(arrays["radii"][0])
        self.offsets, self.has_energy = torch.stack(of_types("offset")), torch.stack(of_types("has_energy"))

        pairs = of_types("reduced.pairs")
        self.n_features = max(map(len, pairs))
        self._n_left = int(torch.cat(pairs)[:, 0].max()) + 1
        self._pairs = torch.stack([pad(each.T, (0, self.n_features - len(each))) for each in pairs])
        self._columns = torch.full((n_types, width, width), -1, dtype=torch.int32)
        for columns, (left, right) in zip(self._columns, (each.long().T for each in pairs), strict=True):
            columns[left, right] = columns[right, left] = torch.arange(len(left), dtype=torch.int32)

        self.nets = []
        for t, own in enumerate(pairs):
            net = read_net(arrays, f"center.{t}.reduced", bool(arrays[f"center.{t}.subtracts_vacuum"]))
            self.nets.append(net.with_unused_inputs(len(own), self.n_features - len(own)))

    def __call__(self, edges: Edges) -> tuple[Tensor, Backward]:
        A = moments(*edges, self._radial, self._tables, self._slots, self._base)

        def backward(d_features: Tensor) -> Tensor:
            d_A = products_gradient(A, edges.center_types, self._columns, d_features, self._n_left)
            return moments_gradient(*edges, self._radial, self._tables, d_A)

        return products(A, edges.center_types, self._pairs), backward


def _radial(arrays: Arrays, statistics: Tensor) -> Radial:
    cutoff = float(arrays["cutoff"])
    reach, kink, rcut_smth = arrays["radii"].tolist()
    outer, inner = arrays["pieces"].tolist()
    mean, std, vector_std = statistics.tolist()
    return Radial(
        cutoff=cutoff,
        inverse_ramp=1 / (cutoff - rcut_smth),
        protection=float(arrays["protection"]),
        mean=mean,
        inverse_std=1 / std,
        inverse_vector_std=1 / vector_std,
        inverse_break=1 / kink,
        outer_density=outer / (1 / kink - 1 / cutoff),
        inner_density=inner / (1 / reach - 1 / kink),
        outer_pieces=outer,
    )


class Compact:
    """DPA-4C."""

    def __init__(self, arrays: Arrays) -> None:
        curves, film = arrays["curves"], arrays["film"]
        n_channels, self._degree = film.shape[3], len(arrays["widths"]) - 1
        g, q = curves.tensor_split([n_channels], dim=2)
        self._curves = torch.cat([_in_whole_parts(g), _in_whole_parts(q)], dim=2)
        self._films = _in_whole_parts(film)
        cutoff, bend = float(arrays["cutoff"]), float(arrays["bend"])
        self._grid = curves.new_tensor(Grid(1 / cutoff, len(curves) * (cutoff + bend) / cutoff, bend))
        self.deleted, self.reach = arrays["deleted"].bool(), float(arrays["reach"])
        self.offsets, self.has_energy = arrays["offsets"], arrays["has_energy"]

        self.n_features = int(arrays["n_features"])
        n_sums = self._films.shape[3] + (self._degree + 1) ** 2 * PART
        self._forward, self._backward = polynomial_steps(arrays, n_sums, curves.dtype)
        net = Net(read_layers(arrays, "net.layer"))
        self.nets = [net.with_constant_inputs(self.n_features, values) for values in arrays["type_inputs"]]

    def __call__(self, edges: Edges) -> tuple[Tensor, Backward]:
        table = self._grid, self._curves, self._films, self._degree
        sums = compact_sums(*edges, *table)
        features, numbers = polynomials(sums, None, *self._forward)

        def backward(d_features: Tensor) -> Tensor:
            d_sums, _ = polynomials(numbers, d_features, *self._backward)
            return compact_gradient(*edges, *table, sums, d_sums)

        return features, backward


def _in_whole_parts(channels: Tensor) -> Tensor:
    return pad(channels, (0, -channels.shape[-1] % PART))

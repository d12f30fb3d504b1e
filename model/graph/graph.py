"""What a model is given."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import torch
from torch import Tensor

from ...runtime.backends.halo import halo
from .layout import Layout, take


class Groups(NamedTuple):
    """See `group_by_net`."""

    layout: Layout
    net: Tensor  # of each row


class Graph:
    """A atoms, of which the first N are centres, and E edges sorted by centre."""

    def __init__(self, inputs: dict[str, Tensor], halo_width: float = math.inf) -> None:
        """halo_width: the model's, which drivers go by."""
        self._halo_width = halo_width
        self.inputs = inputs
        self.types = inputs["types"]  # [A]
        self.center = inputs["center"]  # [E]
        self.neighbor = inputs["neighbor"]  # [E]
        self.vec = inputs["vec"]  # [E, 3] float64, neighbour minus centre
        self.parameters = inputs["parameters"]  # [N, any] float64: the model's inputs, side by side
        self.center_types = inputs["center_types"]  # [N]

    def __getitem__(self, name: str) -> Tensor:
        """An index array of a declared list; prepare.py names them."""
        if name not in self.inputs:
            raise ValueError(f"no list of the model gives {name}; the declared ones give {', '.join(self.inputs)}")
        return self.inputs[name]

    def with_vectors(self, vec: Tensor) -> Self:
        """The same lists, with other vectors on their edges."""
        return type(self)(self.inputs | {"vec": vec}, self._halo_width)

    def part(self, name: str, types: Tensor | None = None, parameters: Tensor | None = None) -> Self:
        """What a declared `Part` is given. It may have its own number for each type [T], and its own parameters."""
        prefix = f"{name}."
        inputs = {key.removeprefix(prefix): value for key, value in self.inputs.items() if key.startswith(prefix)}
        inputs["vec"] = self.vectors_of_part(name)
        inputs["types"] = self.types if types is None else take(types, self.types)
        inputs["center_types"] = self.center_types if types is None else take(types, self.center_types)
        inputs["parameters"] = self.parameters if parameters is None else parameters
        return type(self)(inputs, self._halo_width)

    def vectors_of_part(self, name: str) -> Tensor:
        return take(self.vec, self[f"{name}.edge"])

    def halo(self, features: Tensor) -> Tensor:
        """[N, d] -> [A, d]: call it before reading the features of neighbours. `halo_width` must be at least d."""
        if self._halo_width != math.inf and features.shape[1] > self._halo_width:
            raise ValueError(f"the model passes messages between atoms, and must set halo_width to {features.shape[1]}")
        return halo(features, self.center_types, self.types)

    def rotated(self, matrices: Tensor, features: Tensor) -> Tensor:
        """[E, R, C]: the matrix [R, P] of each edge times the features [P, C] of its neighbour."""
        return matrices @ take(features, self.neighbor)

    def summed_products(self, a: Tensor, b: Tensor) -> Tensor:
        """[N, P, C]: the sum of a [P] (x) b [C] over the edges of each centre. The first list must be slots."""
        slots = self.layout("slots")
        return slots.spread(a).mT @ slots.spread(b)

    def vectors_in(self, name: str, spare_length: float) -> Tensor:
        """[N, K, 3]: vec in the slots of a further list. In spare places, each component is `spare_length`."""
        return take(torch.cat([self.vec, self.vec.new_full((1, 3), spare_length)]), self[f"{name}.edge"])

    def layout(self, name: str) -> Layout:
        return Layout(*(self[f"{name}.{part}"] for part in Layout._fields))

    def groups(self, name: str) -> Groups | None:
        """None where one net serves all items."""
        return Groups(self.layout(name), self[f"{name}.net"]) if f"{name}.net" in self.inputs else None


class Views:
    """A view of each graph. Like the graphs, they may be walked more than once."""

    def __init__(self, graphs: Iterable[Graph], view: Callable[[Graph], Graph]) -> None:
        self._graphs, self._view = graphs, view

    def __iter__(self) -> Iterator[Graph]:
        return map(self._view, self._graphs)

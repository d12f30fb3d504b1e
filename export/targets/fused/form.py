"""A descriptor restated in the terms of the fused kernels, in float64.

A = base + sum over edges of (X (x) G(r) - slot)        [4, M]; base and slot have a first row only
descriptor = [A^T A[:, :M2], appended]
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ....model.descriptors.base import Descriptor
from ....model.descriptors.dpa1.descriptor import DPA1
from ....model.descriptors.parts.environment import Environment
from ....model.descriptors.se_e2_a.descriptor import SeE2A
from ....model.descriptors.se_e2_r.descriptor import SeE2R
from ....model.nn.lookup import Lookup
from ....model.nn.mlp import MLP
from ....runtime.declarations import NeighborList

NORMAL, SILENCED, DELETED = range(3)  # what becomes of a pair of types
ENDLESS = 1e300


@dataclass(frozen=True)
class Dense:
    """y = step act(x matrix + bias), plus x or [x, x] if skip."""

    matrix: Tensor
    bias: Tensor
    step: Tensor
    activation: str = "linear"
    threshold: float = 0.0
    skip: bool = False

    def after(self, matrix: Tensor, bias: Tensor) -> list["Dense"]:
        """The layers that apply this one to x = z matrix + bias, given z."""
        if self.skip:
            return [Dense(matrix, bias, torch.ones_like(bias)), self]
        return [replace(self, matrix=matrix @ self.matrix, bias=bias @ self.matrix + self.bias)]


def layers_of(nets: MLP, k: int) -> list[Dense]:
    return [
        Dense(
            layer.matrix[k],
            layer.bias[k],
            torch.ones_like(layer.bias[k]) if layer.idt is None else layer.idt[k],
            *((layer.activation.kind, layer.activation.threshold) if layer.activation else ("linear", 0.0)),
            skip=bool(layer.copies),
        )
        for layer in nets.stages()
    ]


def is_plain(descriptor: Descriptor) -> bool:
    """Whether it has the form as it stands."""
    return isinstance(descriptor, SeE2A) or (isinstance(descriptor, DPA1) and not descriptor.layers)


def has_form(descriptor: Descriptor) -> bool:
    return is_plain(descriptor) or isinstance(descriptor, SeE2R)


def form_of(descriptor: Descriptor, edges: NeighborList, deleted: Tensor) -> "Form":
    """`edges` is its list, and `deleted` [T, T] has the pairs that the model excludes."""
    if isinstance(descriptor, SeE2A):
        return _SeE2AForm(descriptor, edges, deleted)
    if isinstance(descriptor, SeE2R):
        return _SeE2RForm(descriptor, edges, deleted)
    assert isinstance(descriptor, DPA1)
    return _DPA1Form(descriptor, edges, deleted)


class Form:
    """A subclass fills in what depends on the descriptor."""

    environment: Environment  # that gives X
    statistics: Environment  # that was fitted to the training data
    width: int  # M
    n_axes: int  # M2
    n_slots: int
    scale: float  # of the nets' output
    base: Tensor  # [T, M]
    slot: Tensor  # [T, T, M]
    nets: Tensor  # [T, T], positions in `embeddings`
    embeddings: list[list[Dense]] | Lookup
    pair_bias: Tensor | None = None  # [T, T, width], added in the first layer of the embedding net
    pair_gain: Tensor | None = None  # [T, T, 2, M]: G is multiplied by 1 + gain[0] + s gain[1]
    smoothing_radius: float | None = None  # see `TwoBody.switch`; without it, s is w

    def __init__(self, edges: NeighborList, deleted: Tensor, silenced: Tensor, appended: Tensor | None = None) -> None:
        self.edges, self.cutoff, self.n_types = edges, edges.cutoff, len(deleted)
        self.rules = torch.where(deleted, DELETED, torch.where(silenced, SILENCED, NORMAL))
        self.appended = torch.zeros(self.n_types, 0, dtype=torch.float64) if appended is None else appended

    @property
    def n_products(self) -> int:
        """That are in the descriptor."""
        return self.width * self.n_axes

    def in_descriptor(self, products: Tensor) -> Tensor:
        """[n, M M2] -> [n, the descriptor's features]"""
        return pad(products[:, -self.n_products :], (0, self.appended.shape[1]))

    def reach(self, wanted: float) -> float:
        """Where its tables start."""
        return min(wanted, self.cutoff / 2)

    def rows(self, t: int, r: Tensor) -> Tensor:
        """[n, 2]: X[0] and |X[1:]| for a centre of type t."""
        return self.environment(pad(r[:, None], (0, 2)), torch.full((len(r),), t))[:, :2]

    def embed(self, t: int, r: Tensor) -> Tensor:
        """G [T, n, M] for each type of neighbour, with the scale."""
        raise NotImplementedError

    def _set_nets(self, nets: MLP | Lookup, net_of: Tensor) -> None:
        self.nets = net_of[:, : self.n_types]
        count = int(self.nets.max()) + 1
        self.embeddings = nets if isinstance(nets, Lookup) else [layers_of(nets, k) for k in range(count)]

    def _set_typed_net(self, net: MLP, y: Tensor) -> None:
        """One net of [x, y], with y [T, T, any], becomes a net of x alone and a bias for each pair of types."""
        first, *rest = layers_of(net, 0)
        only_x = torch.eye(1, len(first.matrix), dtype=torch.float64)
        of_x = first.after(only_x, 0 * only_x[0])
        self.embeddings = [[*of_x, *rest]]
        self.pair_bias = first.after(only_x, pad(y, (1, 0)))[0].bias - of_x[0].bias


class _SeE2AForm(Form):
    def __init__(self, descriptor: SeE2A, edges: NeighborList, deleted: Tensor) -> None:
        T = descriptor.n_types
        Y = descriptor.type_embedding()[:T] if descriptor.type_embedding else None
        super().__init__(edges, deleted, descriptor.silenced, Y)
        self._descriptor = descriptor
        self.environment = self.statistics = descriptor.environment
        self.width, self.n_axes = descriptor.n_axes, descriptor.config.axis_neuron
        self.n_slots, self.scale = descriptor.divisor, 1 / descriptor.divisor
        slots = descriptor.empty_slots() * self.scale
        self.base, self.slot = (descriptor.n_slots[:, None] * slots).sum(1), slots[:, :T]
        self._set_nets(descriptor.embedding, descriptor.net_of)
        if descriptor.type_embedding and isinstance(descriptor.embedding, MLP):
            self._set_typed_net(descriptor.embedding, descriptor.type_inputs()[:, :T])

    def embed(self, t: int, r: Tensor) -> Tensor:
        x = self.rows(t, r)[None, :, 0]
        return self.scale * self._descriptor.of_pairs(x, slice(t, t + 1))[0, : self.n_types]


class _SeE2RForm(Form):
    """X is [1 + s, 0, 0, 0], and G is g divided by that. A first channel is always 1, so its products are the sums."""

    def __init__(self, descriptor: SeE2R, edges: NeighborList, deleted: Tensor) -> None:
        super().__init__(edges, deleted, descriptor.silenced)
        self._descriptor, own, T = descriptor, descriptor.environment, descriptor.n_types
        self.statistics = own
        self.environment = Environment(T, own.rcut_smth, own.rcut, own.protection, torch.float64)
        self.environment.mean[:, 0] = -1
        self.environment.std[:, 1:] = ENDLESS
        self.width, self.n_axes = 1 + descriptor.n_features, 1
        self.n_slots, self.scale = descriptor.divisor, descriptor.scale
        slots, silenced = self.scale * descriptor.empty_slots(), self.scale * descriptor.silenced_slots()
        self.base = pad((descriptor.n_slots[:, None] * slots).sum(1), (1, 0), value=1)
        self.slot = pad(slots[:, :T] - descriptor.silenced[..., None] * silenced[:, :T], (1, 0))
        self._set_nets(descriptor.embedding, descriptor.net_of)

    @property
    def n_products(self) -> int:
        return self.width - 1

    def embed(self, t: int, r: Tensor) -> Tensor:
        x = self.statistics(pad(r[:, None], (0, 2)), torch.full((len(r),), t))[None, :, 0]
        g = self._descriptor.of_pairs(x, slice(t, t + 1))[0, : self.n_types]
        return pad(self.scale * g / self.rows(t, r)[:, :1], (1, 0))


class _DPA1Form(Form):
    def __init__(self, descriptor: DPA1, edges: NeighborList, deleted: Tensor) -> None:
        self._block = block = descriptor.two_body
        self._Y = Y = descriptor.type_embedding()
        super().__init__(edges, deleted, descriptor.excluded, Y[:, : descriptor.n_type_features])
        self.environment = self.statistics = block.environment
        self.width, self.n_axes = descriptor.n_axes, descriptor.config.axis_neuron
        self.n_slots, self.scale = block.n_slots, 1 / block.n_slots
        self.smoothing_radius, T = block.smoothing_radius, self.n_types
        P = descriptor.empty_slot(Y)
        self.base = Y.new_zeros(T, self.width) if P is None else block.environment.empty_slot() * P
        self.slot = self.scale * self.base[:, None].expand(-1, T, -1)
        self.nets = torch.zeros(T, T, dtype=torch.int64)

        terms = block.type_terms(Y)
        self.pair_gain = Y.new_zeros(T, T, 2, self.width)
        if block.strip:
            self.pair_gain[:, :, int(block.smooth)] = terms
        if isinstance(block.net, Lookup):
            self.embeddings = block.net
        else:
            self._set_typed_net(block.net, terms[..., :0] if block.strip else terms)

    def embed(self, t: int, r: Tensor) -> Tensor:
        u = torch.arange(self.n_types)[:, None].expand(-1, len(r))
        x = self.rows(t, r)[:, :1].expand(self.n_types, -1, -1)
        s = self._block.switch(pad(r[:, None], (0, 2)))
        return self.scale * self._block.embed(x, s, torch.tensor(t), u, self._Y)

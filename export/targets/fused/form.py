"""A model restated in the terms of the fused kernels, in float64.

A = base + sum over edges of (X (x) G(r) - slot)        [4, M]; base and slot have a first row only
E = net(A^T A[:, :M2], parameters) + offset
"""

from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from ....model.descriptors.dpa1.descriptor import DPA1
from ....model.descriptors.parts.environment import Environment
from ....model.descriptors.se_e2_a.descriptor import EmbeddingConfig, SeE2A
from ....model.heads.energy import EnergyHead
from ....model.nn.lookup import Lookup
from ....model.nn.mlp import MLP
from ....model.potential import Potential
from ....model.potentials.fitted.potential import Fitted

NORMAL, SILENCED, DELETED = range(3)  # what becomes of a pair of types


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


def why_not_fused(model: Potential) -> str | None:
    if not isinstance(model, Fitted):
        return "it serves a descriptor with a fitting net only"
    descriptor, head = model.descriptor, model.head
    if not isinstance(head, EnergyHead):
        return "it serves energy models only"
    if not isinstance(descriptor, SeE2A) and not (isinstance(descriptor, DPA1) and not descriptor.layers):
        return "the descriptor's edge embedding depends on more than distance and types"
    if descriptor.n_type_features and head.has_vacuum and head.config.n_inputs and not head.keeps_type:
        return "it does not combine atom_ener, a type embedding and fparam or aparam"
    return None


def form_of(model: Potential) -> "Form":
    assert isinstance(model, Fitted)
    model = model.in_precision("float64").requires_grad_(False)
    return _SeE2AForm(model) if isinstance(model.descriptor, SeE2A) else _DPA1Form(model)


class Form:
    """A subclass fills in what depends on the descriptor."""

    environment: Environment
    base: Tensor  # [T, M]
    slot: Tensor  # [T, T, M]
    nets: Tensor  # [T, T], positions in `embeddings`
    embeddings: list[list[Dense]] | Lookup
    pair_bias: Tensor | None = None  # [T, T, width], added in the first layer of the embedding net
    pair_gain: Tensor | None = None  # [T, T, 2, M]: G is multiplied by 1 + gain[0] + s gain[1]
    smoothing_radius: float | None = None  # see `TwoBody.switch`; without it, s is w
    appended: Tensor  # [T, any], what follows A^T A in the descriptor

    def __init__(self, model: Fitted, silenced: Tensor, n_slots: int, appended: Tensor) -> None:
        head = model.head
        assert isinstance(head, EnergyHead)
        self._net = cast(MLP, head.net)
        self.model, self._head, self.n_types = model, head, len(model.type_map)
        self.width, self.n_axes = model.descriptor.n_axes, cast(EmbeddingConfig, model.config.descriptor).axis_neuron
        self.scale, self.appended = 1 / n_slots, appended
        self.rules = torch.where(model.prepare.deleted, DELETED, torch.where(silenced, SILENCED, NORMAL))

        # The engine hands the net all parameters, aparam that only masks included.
        unused = head.config.numb_fparam + head.config.numb_aparam - head.config.n_inputs
        self.parameter_shift = pad(head.parameter_mean, (0, unused))
        self.parameter_scale = pad(head.parameter_inverse_std, (0, unused))
        self.offset = head.net_bias[:, 0] + head.out_bias[:, 0]
        self.subtracts_vacuum = head.subtracts_vacuum & bool(head.config.n_inputs)
        if not head.config.n_inputs:  # the output for a zero descriptor is then a constant
            features = pad(appended, (self.width * self.n_axes, 0)) * head.in_vacuum
            vacuum = torch.cat([features, head.case_embedding.expand(self.n_types, -1)], dim=1)
            nets = torch.arange(self.n_types) % head.net.n_nets
            output = head.net_scale * self._net.through(vacuum[:, None], nets).flatten()
            self.offset = self.offset - head.subtracts_vacuum * output

    def rows(self, t: int, r: Tensor) -> Tensor:
        """[n, 2]: X[0] and |X[1:]| for a centre of type t."""
        return self.environment(pad(r[:, None], (0, 2)), torch.full((len(r),), t))[:, :2]

    def embed(self, t: int, r: Tensor) -> Tensor:
        """G [T, n, M] for each type of neighbour, with the 1/S."""
        raise NotImplementedError

    def fitting(self, t: int, features: Tensor) -> list[Dense]:
        """The net of type t for inputs [z, parameters], where A^T A is z @ features."""
        head = self._head
        first, *rest = layers_of(self._net, t % head.net.n_nets)
        n_products, n_used = features.shape[1], head.config.n_inputs
        matrix = features.new_zeros(len(features) + len(self.parameter_shift), len(first.matrix))
        matrix[: len(features), :n_products] = features
        matrix[len(features) :, self.model.descriptor.n_features :].diagonal()[:n_used] = 1
        constants = torch.cat([pad(self.appended[t], (n_products, n_used)), head.case_embedding])
        *hidden, last = *first.after(matrix, constants), *rest
        return [*hidden, replace(last, matrix=head.net_scale[t] * last.matrix, bias=head.net_scale[t] * last.bias)]

    def _set_typed_net(self, net: MLP, y: Tensor) -> None:
        """One net of [x, y], with y [T, T, any], becomes a net of x alone and a bias for each pair of types."""
        first, *rest = layers_of(net, 0)
        only_x = torch.eye(1, len(first.matrix), dtype=torch.float64)
        of_x = first.after(only_x, 0 * only_x[0])
        self.embeddings = [[*of_x, *rest]]
        self.pair_bias = first.after(only_x, pad(y, (1, 0)))[0].bias - of_x[0].bias


class _SeE2AForm(Form):
    def __init__(self, model: Fitted) -> None:
        self._descriptor = descriptor = cast(SeE2A, model.descriptor)
        T = descriptor.n_types
        Y = descriptor.type_embedding()[:T] if descriptor.type_embedding else torch.zeros(T, 0, dtype=torch.float64)
        super().__init__(model, descriptor.silenced, descriptor.divisor, Y)
        self.environment = descriptor.environment
        slots = descriptor.empty_slots() * self.scale
        self.base, self.slot = (descriptor.sel[:, None] * slots).sum(1), slots[:, : self.n_types]
        self.nets = descriptor.net_of[:, : self.n_types]
        if isinstance(descriptor.embedding, Lookup):
            self.embeddings = descriptor.embedding
        elif descriptor.type_embedding:
            self._set_typed_net(descriptor.embedding, descriptor.type_inputs()[:, :T])
        else:
            self.embeddings = [layers_of(descriptor.embedding, k) for k in range(int(self.nets.max()) + 1)]

    def embed(self, t: int, r: Tensor) -> Tensor:
        x = self.rows(t, r)[None, :, 0]
        return self.scale * self._descriptor.of_pairs(x, slice(t, t + 1))[0, : self.n_types]


class _DPA1Form(Form):
    def __init__(self, model: Fitted) -> None:
        descriptor = cast(DPA1, model.descriptor)
        self._block = block = descriptor.two_body
        self._Y = Y = descriptor.type_embedding()
        super().__init__(model, descriptor.excluded, block.n_slots, Y[:, : descriptor.n_type_features])
        self.environment, self.smoothing_radius, T = block.environment, block.smoothing_radius, self.n_types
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

"""A model restated in the terms of the fused kernels, in float64.

A = base + sum over edges of (X (x) G(r) - slot)        [4, M]; base and slot have a first row only
E = net(A^T A[:, :M2], parameters) + offset
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ...model import Model
from ...model.descriptors.se_e2_a import SeE2A
from ...model.heads import EnergyHead
from ...model.mlp import MLP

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


def why_not_fused(model: Model) -> str | None:
    if not isinstance(model.head, EnergyHead):
        return "it serves energy models only"
    if not isinstance(model.descriptor, SeE2A):
        return "the descriptor's edge embedding depends on more than distance and types"
    return None


class Form:
    def __init__(self, model: Model) -> None:
        self.model = model = model.in_precision("float64").requires_grad_(False)
        descriptor, head = model.descriptor, model.head
        assert isinstance(descriptor, SeE2A)
        assert isinstance(head, EnergyHead)
        self._descriptor, self._head = descriptor, head
        self.n_types = n_types = len(model.type_map)
        self.environment = descriptor.environment
        self.width, self.n_axes = descriptor.n_axes, descriptor.config.axis_neuron
        self.scale = 1 / sum(descriptor.slots)

        slots = descriptor.empty_slots() * self.scale
        self.base = (descriptor.sel[:, None] * slots).sum(1)  # [T, M]
        self.slot = slots[:, :n_types]  # [T, T, M]
        self.rules = torch.where(model.prepare.deleted, DELETED, torch.where(descriptor.silenced, SILENCED, NORMAL))
        self.nets = descriptor.net_of[:, :n_types]  # [T, T]
        self.embeddings = [layers_of(descriptor.embedding, k) for k in range(int(self.nets.max()) + 1)]

        # The engine hands the net all parameters, aparam that only masks included.
        unused = head.config.numb_fparam + head.config.numb_aparam - head.config.n_inputs
        self.parameter_shift = torch.nn.functional.pad(head.parameter_mean, (0, unused))
        self.parameter_scale = torch.nn.functional.pad(head.parameter_inverse_std, (0, unused))
        self.offset = head.net_bias[:, 0] + head.out_bias[:, 0]
        self.subtracts_vacuum = head.subtracts_vacuum

    def rows(self, t: int, r: Tensor) -> Tensor:
        """[n, 2]: X[0] and |X[1:]| for a centre of type t."""
        vec = torch.nn.functional.pad(r[:, None], (0, 2))
        return self.environment(vec, torch.full((len(r),), t))[:, :2]

    def embed(self, t: int, r: Tensor) -> Tensor:
        """G [T, n, M] for each type of neighbour, with the 1/S."""
        x = self.rows(t, r)[None, :, :1].expand(self.n_types, -1, -1)
        return self.scale * self._descriptor.embedding.through(x, self.nets[t])

    def fitting(self, t: int, features: Tensor) -> list[Dense]:
        """The net of type t for inputs [z, parameters], where the descriptor is z @ features."""
        head = self._head
        first, *rest = layers_of(head.net, t if head.net.n_nets > 1 else 0)
        n_features, n_used = features.shape[1], head.config.n_inputs
        matrix = features.new_zeros(len(features) + len(self.parameter_shift), len(first.matrix))
        matrix[: len(features), :n_features] = features
        matrix[len(features) :, n_features:].diagonal()[:n_used] = 1
        constants = torch.cat([features.new_zeros(n_features + n_used), head.case_embedding])
        return [*first.after(matrix, constants), *rest]

"""The dipole and polarizability heads."""

from collections.abc import Mapping
from typing import ClassVar, Self

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from ...runtime.declarations import DIPOLE_OUTPUTS, POLAR_OUTPUTS, Output
from ..descriptors.base import Descriptor, check_types
from ..graph.graph import Graph
from .base import Head, HeadConfig


class TensorConfig(HeadConfig):
    ALIASES: ClassVar[Mapping[str, str]] = {**HeadConfig.ALIASES, "dipole_type": "sel_type", "pol_type": "sel_type"}

    sel_type: list[NonNegativeInt] | NonNegativeInt | None = Field(
        None, description="In a training input, the types that have a tensor; the others join atom_exclude_types"
    )

    @property
    def selected(self) -> list[int] | None:
        return [self.sel_type] if isinstance(self.sel_type, int) else self.sel_type

    def check(self, n_types: int) -> None:
        check_types("fitting_net.sel_type", self.selected or [], n_types)

    def select_types(self, kept: list[int]) -> Self:
        if self.selected is None:
            return self
        return self.model_copy(update={"sel_type": [new for new, t in enumerate(kept) if t in self.selected]})


class DipoleConfig(TensorConfig):
    @property
    def outputs(self) -> tuple[Output, ...]:
        return DIPOLE_OUTPUTS


class PolarConfig(TensorConfig):
    fit_diag: bool = True
    scale: float | list[float] = 1.0
    shift_diag: bool = True

    @property
    def outputs(self) -> tuple[Output, ...]:
        return POLAR_OUTPUTS

    def check(self, n_types: int) -> None:
        super().check(n_types)
        if isinstance(self.scale, list) and len(self.scale) != n_types:
            raise ValueError(f"fitting_net.scale has {len(self.scale)} entries for {n_types} types")

    def select_types(self, kept: list[int]) -> Self:
        scale = [self.scale[t] for t in kept] if isinstance(self.scale, list) else self.scale
        return super().select_types(kept).model_copy(update={"scale": scale})


def _axes_of(descriptor: Descriptor) -> int:
    if not descriptor.n_axes:
        raise ValueError(f"the descriptor {descriptor.NAME} has no vectors, which a dipole or polar head needs")
    return descriptor.n_axes


class DipoleHead(Head):
    Config = DipoleConfig
    READS_AXES = True

    def __init__(self, config: DipoleConfig, n_types: int, descriptor: Descriptor) -> None:
        super().__init__(config, n_types, descriptor, _axes_of(descriptor))

    def forward(self, features: Tensor, axes: Tensor, graph: Graph) -> Tensor:
        weights = self.run_net(features, graph) + self.net_bias[graph.center_types]
        return (weights[:, :, None] * axes).sum(1)  # out_bias would not rotate, and is not applied


class PolarHead(Head):
    Config = PolarConfig
    READS_AXES = True

    scale: Tensor  # [T]

    def __init__(self, config: PolarConfig, n_types: int, descriptor: Descriptor) -> None:
        super().__init__(config, n_types, descriptor, _axes_of(descriptor) ** (1 if config.fit_diag else 2))
        self.n_axes = descriptor.n_axes
        scale = torch.tensor(config.scale, dtype=torch.float64).expand(n_types).clone()
        self.register_buffer("scale", scale, persistent=False)

    def forward(self, features: Tensor, axes: Tensor, graph: Graph) -> Tensor:
        t, B = graph.center_types, axes.double()
        K = self.run_net(features, graph) + self.net_bias[t]
        alpha = B.mT @ (K[:, :, None] * B if self.config.fit_diag else K.unflatten(1, (self.n_axes, self.n_axes)) @ B)
        alpha = (alpha + alpha.mT) / 2
        if self.config.shift_diag:
            alpha = alpha + self.out_bias[t, ::4].mean(1)[:, None, None] * torch.eye(3, dtype=B.dtype, device=B.device)
        return self.scale[t, None] * alpha.flatten(1)

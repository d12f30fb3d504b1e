"""The `optimizer` section, and the optimizers that it selects."""

import math
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import nn

from ...formats.names import foreign_name
from ...nn.mlp import Layer
from ...schema import Section
from .muon import Muon


class Optimizer:
    """Torch optimizers that step together, each group at its own multiple of the scheduled rate."""

    def __init__(self, *parts: torch.optim.Optimizer) -> None:
        self.parts = parts

    def step(self, rate: float) -> None:
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = rate * group.get("lr_factor", 1.0)
            part.step()

    def state_dict(self) -> list[dict[int, Any]]:
        return [part.state_dict()["state"] for part in self.parts]

    def load_state_dict(self, states: list[dict[int, Any]]) -> None:
        """Restores the moments. The settings stay those of the input."""
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict({"state": state, "param_groups": part.state_dict()["param_groups"]})


class OptimizerConfig(Section):
    type: str
    adam_beta1: float = Field(0.9, ge=0, lt=1)

    def build(self, model: nn.Module) -> Optimizer:
        raise NotImplementedError


class AdamConfig(OptimizerConfig):
    adam_beta2: float = Field(0.999, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.0

    def build(self, model: nn.Module) -> Optimizer:
        kind = torch.optim.AdamW if self.type == "AdamW" else torch.optim.Adam
        trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        betas = self.adam_beta1, self.adam_beta2
        return Optimizer(kind(trainable, betas=betas, weight_decay=self.weight_decay, fused=True))


class HybridMuonConfig(OptimizerConfig):
    ALIASES: ClassVar[Mapping[str, str]] = {"muon_momentum": "momentum"}
    IGNORED: ClassVar[Collection[str]] = ("flash_muon",)

    adam_beta2: float = Field(0.95, ge=0, lt=1)
    momentum: float = Field(0.95, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.001
    lr_adjust: float = Field(0.0, description="If above 0, Adam's rate is divided by it")
    lr_adjust_coeff: PositiveFloat = 0.18
    muon_mode: Literal["slice", "flat", "2d"] = Field("slice", description="For weights with more than two axes")
    enable_gram: bool = True
    magma_muon: bool = Field(True, description="Damp steps whose gradient disagrees with the momentum")

    def route(self, name: str, shape: list[int]) -> str | tuple[int, int]:
        """Either "adam", "adamw", or the rows and columns of the matrices for Muon."""
        leaf = next(part for part in reversed(name.lower().split(".")) if not part.isdecimal())
        axes = [size for size in shape if size != 1]
        if leaf == "b" or "bias" in leaf or leaf.startswith("adam_"):
            return "adam"
        if leaf.startswith("adamw_") or (len(axes) > 2 and self.muon_mode == "2d"):
            return "adamw"
        if len(axes) < 2:
            return "adam"
        return (math.prod(axes[:-1]) if self.muon_mode == "flat" else axes[-2]), axes[-1]

    def build(self, model: nn.Module) -> Optimizer:
        routes: dict[str | tuple[int, int], list[nn.Parameter]] = {"adam": [], "adamw": []}
        seen = set()  # the heads of a multi-task model share weights
        for prefix, module in model.named_modules():
            for own, parameter in module.named_parameters(recurse=False):
                name = f"{prefix}.{foreign_name(module, own)}"
                # DeePMD-kit keeps each net apart, so the axis that counts them is no part of the shape.
                shape = list(parameter.shape[1:] if isinstance(module, Layer) else parameter.shape)
                if parameter.requires_grad and parameter not in seen:
                    seen.add(parameter)
                    routes.setdefault(self.route(name, shape), []).append(parameter)

        factor = 1 / self.lr_adjust if self.lr_adjust > 0 else 1.0
        decays = {"adam": 0.0, "adamw": self.weight_decay}
        groups = [{"params": routes[key], "weight_decay": decay, "lr_factor": factor} for key, decay in decays.items()]
        adam = torch.optim.AdamW(groups, betas=(self.adam_beta1, self.adam_beta2), eps=1e-20, fused=True)
        matrices = [
            {"params": routes[key], "shape": key, "scale": self._scale(*key)}
            for key in routes
            if isinstance(key, tuple)
        ]
        if not matrices:
            return Optimizer(adam)
        return Optimizer(adam, Muon(matrices, self.momentum, self.weight_decay, self.enable_gram, self.magma_muon))

    def _scale(self, rows: int, columns: int) -> float:
        return (
            math.sqrt(max(1, rows / columns))
            if self.lr_adjust > 0
            else self.lr_adjust_coeff * math.sqrt(max(rows, columns))
        )


OPTIMIZERS: dict[str, type[OptimizerConfig]] = {"Adam": AdamConfig, "AdamW": AdamConfig, "HybridMuon": HybridMuonConfig}

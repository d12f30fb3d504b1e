"""The model type `dpa4`: the DPA-4 descriptor and its own head, with the defaults that DeePMD-kit gives them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import BeforeValidator, Field, PositiveFloat, model_validator
from torch import Tensor
from torch.func import functional_call

from ....runtime.declarations import SPIN, Input, Output, magnetic_force
from ...graph.graph import Graph
from ...nn.layers import Maker
from ...nn.mlp import random_source
from ...pair_terms.core import Wish
from ...pair_terms.zbl import ZBL, nuclear_charges
from ...plain_data import Keys
from ...potentials.fitted.config import FittedConfig
from ...potentials.fitted.potential import Fitted
from ...potentials.spin.keys import SpinKeys
from ..base import check_radii
from ..parts.environment import length
from .bridging import Bridge
from .config import NAMES, NEEDS_DESCRIPTOR, DPA4Config
from .descriptor import DPA4
from .head import GatedConfig
from .layers import Init
from .lora import Lora, LoraConfig
from .spin import NativeSpin

BRIDGING_KEYS = {"mode": "bridging_method", "r_inner": "bridging_r_inner", "r_outer": "bridging_r_outer"}
_in_capitals = BeforeValidator(lambda name: None if str(name).upper() == "NONE" else str(name).upper())


class DPA4PotentialConfig(FittedConfig):
    FROZEN_SUFFIX: ClassVar[str | None] = ".pt2"

    IGNORED: ClassVar[Collection[str]] = [key for key in FittedConfig.IGNORED if not key.startswith("bridging")]
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        key: off for key, off in FittedConfig.UNSUPPORTED.items() if key not in ("bridging_method", "lora", "spin")
    }

    enable_tf32: bool = True
    lora: LoraConfig | None = Field(None, description="Fine-tune by low-rank corrections to the large matrices")
    bridging_method: Annotated[Literal["ZBL"] | None, _in_capitals] = Field(None, description="`ZBL` adds that term")
    bridging_r_inner: PositiveFloat = Field(0.5, description="Below it, the descriptor sees this distance")
    bridging_r_outer: PositiveFloat = Field(0.8, description="From here on, it sees the true one")
    spin: SpinKeys | None = Field(None, description="Magnetic moments, with the scheme `native`")

    @property
    def inputs(self) -> tuple[Input, ...]:
        if self.spin is None:
            return super().inputs
        last = self.descriptor.inputs
        first = [each for each in super().inputs if each not in last]
        return *first, replace(SPIN, zero_if_absent=self.spin.allow_missing_label), *last

    @property
    def outputs(self) -> tuple[Output, ...]:
        if self.spin is None:
            return super().outputs
        return *super().outputs, magnetic_force(self.spin.magnetic_types, by=SPIN.name)

    @model_validator(mode="before")
    @classmethod
    def _with_default_parts(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        completed = given | {"type": "dpa4"}
        for key, kind in (("descriptor", "dpa4"), ("fitting_net", "dpa4_ener")):
            part = given.get(key, {})
            completed[key] = {"type": kind} | part if isinstance(part, dict) else part
        return completed

    @model_validator(mode="after")
    def _has_its_descriptor(self) -> Self:
        if not isinstance(self.descriptor, DPA4Config):
            raise ValueError(NEEDS_DESCRIPTOR)
        return self

    @model_validator(mode="after")
    def _can_bridge(self) -> Self:
        if not self.bridging_method:
            self.bridging_r_inner, self.bridging_r_outer = 0.5, 0.8  # they have no effect, and so no differences
            return self
        check_radii(self, "bridging_r_inner", "bridging_r_outer")
        nuclear_charges(self.type_map)
        if not isinstance(self.fitting_net, GatedConfig):
            raise ValueError("bridging_method needs the fitting net dpa4_ener; for another, set model.zbl")
        if self.use_srtab:
            raise ValueError("bridging_method gives the model a repulsive core already; leave out use_srtab")
        return self

    @model_validator(mode="after")
    def _can_have_spin(self) -> Self:
        if self.spin is None:
            return self
        if self.spin.scheme != "native":
            raise ValueError("virtual atoms for spin with dpa4 are not implemented in dpaot; set spin.scheme to native")
        for key in ("use_srtab", "bridging_method"):
            if getattr(self, key):
                raise ValueError(f"{key} with spin is not implemented in dpaot")
        self.spin = self.spin.settled(self.type_map)
        return self

    def check_core(self, wish: Wish | None) -> None:
        if wish and self.bridging_method:
            raise ValueError("bridging_method gives the model a repulsive core already; leave out zbl")
        super().check_core(wish)


class DPA4Potential(Fitted):
    Config = DPA4PotentialConfig
    config: DPA4PotentialConfig
    center_share = 0.5

    def __init__(self, config: DPA4PotentialConfig, capped: bool = False, min_distance: float | None = None) -> None:
        super().__init__(config, capped, min_distance)
        assert isinstance(self.descriptor, DPA4)
        if config.spin:
            own = self.descriptor.config
            init = Init(Maker(getattr(torch, own.precision), random_source(own.seed)))
            is_magnetic = list(map(bool, config.spin.use_spin))
            self.descriptor.spin = NativeSpin(is_magnetic, self.columns_of(SPIN.name), own.channels, init)
            self.halo_width = max(self.halo_width, SPIN.width)
        self.lora = Lora(config.lora, self.descriptor) if config.lora else None
        self.repulsion = ZBL(config.type_map) if config.bridging_method else None
        if self.repulsion:
            self.descriptor.edges.bridge = Bridge(config.bridging_r_inner, config.bridging_r_outer)

    def forward(self, graph: Graph) -> dict[str, Tensor]:
        rows = super().forward(graph)
        if self.repulsion is None:
            return rows
        return {"atom_energy": rows["atom_energy"] + self.repulsion(length(graph.vec), graph)}

    def describe(self, graph: Graph) -> tuple[Tensor, Tensor]:
        if self.lora is None:
            return super().describe(graph)
        return functional_call(self.descriptor, self.lora(self.descriptor), (graph,))

    def select_types(self, kept: list[int]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        changes, weights = super().select_types(kept)
        if self.config.spin:
            changes["spin"] = self.config.spin.select_types(kept)
        return changes, weights | (self.lora.state_dict(prefix="lora.") if self.lora else {})

    def with_spin(self, spin: SpinKeys) -> Self:
        """For a model without magnetic types: the same function, as the weights of new spins start at zero."""
        config = self.config.model_copy(update={"spin": spin})
        kept = {name: value for name, value in self.state_dict().items() if not name.startswith("descriptor.spin.")}
        return self.rebuilt(config, type(self)(config).state_dict() | kept)

    def merged(self) -> Self:
        """The same function, with the low-rank corrections added to the weights."""
        if self.lora is None:
            return self
        weights = {name: value for name, value in self.state_dict().items() if not name.startswith("lora.")}
        weights |= {f"descriptor.{name}": value.detach() for name, value in self.lora(self.descriptor).items()}
        return self.rebuilt(self.config.model_copy(update={"lora": None}), weights)

    def with_lora(self, lora: LoraConfig | None) -> Self:
        """The same function, with new corrections, which start at zero."""
        plain = self.merged()
        if lora is None:
            return plain
        assert isinstance(plain.descriptor, DPA4)
        weights = plain.state_dict() | Lora(lora, plain.descriptor).state_dict(prefix="lora.")
        return plain.rebuilt(plain.config.model_copy(update={"lora": lora}), weights)


def without_inner_potential(section: Keys) -> Keys:
    """Bridging may be spelt as the sum of a model and an `inner_potential`. Other sections stay as they are."""
    entries = section.get("models") if section.get("type") == "linear_ener" else None
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        return section
    inner = [each for each in entries if each.get("type") == "inner_potential"]
    if not inner:
        return section
    nets = [each for each in entries if {each.get("type"), (each.get("descriptor") or {}).get("type")} & set(NAMES)]
    if len(entries) != 2 or len(nets) != 1 or section.get("weights") != "sum":
        raise ValueError(
            'an inner_potential goes with one dpa4 model and "weights": "sum"; for any other model, set model.zbl'
        )
    if later := [key for key in inner[0] if key.startswith("fraction")]:
        raise ValueError(f"'{later[0]}' changes the result and is not implemented in dpaot")
    bridging = {new: inner[0][old] for old, new in BRIDGING_KEYS.items() if old in inner[0]}
    # Stored sections have every key, so those of the sum count only where they say something.
    of_sum = {key: value for key, value in section.items() if value and key not in ("models", "weights")}
    return nets[0] | of_sum | {"type": "dpa4", "bridging_method": "ZBL"} | bridging

"""The `model` section of the type `dpa4`, with the defaults that DeePMD-kit gives it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from ....runtime.declarations import SPIN, Input, Output, magnetic_force
from ...pair_terms.core import Wish
from ...pair_terms.zbl import nuclear_charges
from ...plain_data import Keys
from ...potentials.fitted.config import FittedConfig
from ...potentials.spin.keys import SpinKeys
from ..base import check_radii
from .config import NAMES, NEEDS_DESCRIPTOR, DPA4Config
from .head import GatedConfig
from .lora import LoraConfig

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

"""The `model` section of a descriptor and a head."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from ....runtime.declarations import Input, Output
from ...descriptors import DESCRIPTORS
from ...descriptors.base import DescriptorConfig, TypePairs, check_radii, check_types
from ...heads import HEADS
from ...heads.base import HeadConfig
from ...potential import POTENTIALS
from ...potential_config import PotentialConfig
from ...schema import by_type

PARTS = ("descriptor", "fitting_net")
SRTAB_KEYS = ("use_srtab", "sw_rmin", "sw_rmax", "smin_alpha", "srtab_floor")
# By the ending of a key. Far above any real model, and checked before memory is taken for one.
LIMITS = {
    "seed": math.inf,
    "sel": 1_000_000,
    "divisor": 1_000_000,
    "table_rows": 10**7,
    "layer": 100,
    "layers": 100,
    "blocks": 100,
    "": 10_000,
}
LISTS_OF_LAYERS = ("neuron", "radial_mlp", "_schedule")  # endings of keys with an entry for each layer


def _check_sizes(key: str, value: Any) -> None:
    if isinstance(value, dict):
        for name, entry in value.items():
            _check_sizes(f"{key}.{name}", entry)
    elif isinstance(value, list | tuple):
        if key.endswith(LISTS_OF_LAYERS) and len(value) > LIMITS["layers"]:
            raise ValueError(f"{key} lists {len(value)} layers, above the limit of {LIMITS['layers']}")
        for entry in value:
            _check_sizes(key, entry)
    elif isinstance(value, int) and value > (limit := next(LIMITS[end] for end in LIMITS if key.endswith(end))):
        raise ValueError(f"{key} is {value}, above the limit of {limit}")


class FittedConfig(PotentialConfig):
    IGNORED: ClassVar[Collection[str]] = (
        "data_bias_nsample",
        "srtab_add_bias",
        "bridging_r_inner",
        "bridging_r_outer",
        "finetune_head",
    )
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **dict.fromkeys(("spin", "modifier", "model_dict", "shared_dict"), (None,)),
        **dict.fromkeys(("lora", "preset"), (None,)),
        "bridging_method": (None, "None", "none", "NONE"),
    }

    descriptor: SerializeAsAny[DescriptorConfig]
    fitting_net: SerializeAsAny[HeadConfig] = Field(default={}, validate_default=True)
    pair_exclude_types: TypePairs = Field([], description="Pairs of types whose edges are deleted")
    atom_exclude_types: list[NonNegativeInt] = Field([], description="Types whose output is zero")
    use_srtab: str | None = Field(None, description="A table of pair energies, which takes over from the net")
    sw_rmin: NonNegativeFloat | None = Field(None, description="With a neighbour this near, the table alone counts")
    sw_rmax: PositiveFloat | None = Field(None, description="With none this near, the net alone counts")
    smin_alpha: PositiveFloat = Field(0.1, description="How soft the minimum over neighbours is, in Angstrom")
    srtab_floor: bool = Field(False, description="Set by dpaot: that minimum has the floor of the PyTorch backend")

    @property
    def cutoff(self) -> float:
        return self.descriptor.cutoff

    @property
    def inputs(self) -> tuple[Input, ...]:
        head = self.fitting_net
        fparam = Input("fparam", head.numb_fparam, default=head.default_fparam)
        aparam = Input("aparam", head.numb_aparam, per_atom=True)
        return tuple(each for each in (fparam, aparam, *self.descriptor.inputs) if each.width)

    @property
    def outputs(self) -> tuple[Output, ...]:
        counted = [t for t in range(len(self.type_map)) if t not in self.atom_exclude_types]
        return tuple(replace(each, types=counted) if each.is_mean else each for each in self.fitting_net.outputs)

    @property
    def unlabelled_types(self) -> set[int]:
        selected = self.fitting_net.selected
        unselected = set() if selected is None else set(range(len(self.type_map))) - set(selected)
        return unselected | set(self.atom_exclude_types)

    @property
    def precisions(self) -> set[str]:
        return {*self.descriptor.precisions, self.fitting_net.precision}

    @property
    def trains_in_bfloat16(self) -> bool:
        return self.descriptor.use_amp

    def in_precision(self, precision: str) -> Self:
        head = self.fitting_net.model_copy(update={"precision": precision})
        return self.model_copy(update={"descriptor": self.descriptor.in_precision(precision), "fitting_net": head})

    @model_validator(mode="before")
    @classmethod
    def _lora_needs_a_type_that_has_it(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("lora") is not None and "lora" not in cls.model_fields:
            name = next(name for name, kind in POTENTIALS.items() if "lora" in kind.Config.model_fields)
            raise ValueError(f"'lora' is only for the model type {name}; leave it out")
        return given

    @model_validator(mode="before")
    @classmethod
    def _switch_needs_a_table(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        is_used = bool(given.get("use_srtab"))
        return {key: x for key, x in given.items() if key not in SRTAB_KEYS or (is_used and x is not None)}

    @model_validator(mode="before")
    @classmethod
    def _type_embedding_joins_the_descriptor(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "type_embedding" not in given:
            return given
        given = dict(given)
        section, descriptor = given.pop("type_embedding"), given.get("descriptor")
        if section is None or not isinstance(descriptor, dict):
            return given
        kind = DESCRIPTORS.get(str(descriptor.get("type")))
        if kind and "type_embedding" not in kind.Config.model_fields:
            raise ValueError(f"'type_embedding' does not apply to {kind.NAME}; remove the section")
        return given | {"descriptor": descriptor | {"type_embedding": section}}

    @field_validator("descriptor", mode="before")
    @classmethod
    def _descriptor(cls, section: Any) -> DescriptorConfig:
        return by_type(section, {name: kind.Config for name, kind in DESCRIPTORS.items()})

    @field_validator("fitting_net", mode="before")
    @classmethod
    def _head(cls, section: Any) -> HeadConfig:
        return by_type(section, {name: kind.Config for name, kind in HEADS.items()}, "ener")

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        self.fitting_net.check_descriptor(self.descriptor)
        self.descriptor.check_model(self)
        for name in PARTS:
            _check_sizes(name, getattr(self, name).model_dump())

        n_types = len(self.type_map)
        self.descriptor.check(n_types)
        self.fitting_net.check(n_types)
        check_types("pair_exclude_types", self.pair_exclude_types, n_types)
        check_types("atom_exclude_types", self.atom_exclude_types, n_types)
        return self

    @model_validator(mode="after")
    def _table_can_take_over(self) -> Self:
        if not self.use_srtab:
            return self
        if self.kind != "energy":
            raise ValueError(f"use_srtab is for energy models, and this is a {self.kind} model")
        if self.sw_rmin is None or self.sw_rmax is None:
            raise ValueError("use_srtab needs sw_rmin and sw_rmax, between which the table hands over to the net")
        check_radii(self, "sw_rmin", "sw_rmax")
        return self

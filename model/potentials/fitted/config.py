"""The `model` section of an input."""

import math
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, SerializeAsAny, field_validator, model_validator

from ....runtime.info import MAX_CUTOFF
from ...descriptors import DESCRIPTORS, DPA4_NAMES
from ...descriptors.base import DescriptorConfig, TypePairs, check_types
from ...heads.base import HEADS
from ...heads.config import HeadConfig
from ...schema import Section, by_type

MAX_TYPES = 1000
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


class ModelConfig(Section):
    IGNORED: ClassVar[Collection[str]] = (
        *("data_bias_nsample", "srtab_add_bias", "bridging_r_inner", "bridging_r_outer"),
        *("info", "finetune_head", "model_branch_alias", "smin_alpha", "sw_rmin", "sw_rmax"),
    )
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **dict.fromkeys(("spin", "use_srtab", "modifier", "model_dict", "shared_dict"), (None,)),
        "lora": (None,),
        "bridging_method": (None, "None", "none", "NONE"),
        "hessian_mode": (None, False),
    }

    type: Literal["standard", "dpa4"] = "standard"
    type_map: list[str] = Field(min_length=1, description="Element names; the position is the type")
    descriptor: SerializeAsAny[DescriptorConfig]
    fitting_net: SerializeAsAny[HeadConfig] = Field(default={}, validate_default=True)
    pair_exclude_types: TypePairs = Field([], description="Pairs of types whose edges are deleted")
    atom_exclude_types: list[NonNegativeInt] = Field([], description="Types whose output is zero")
    preset_out_bias: dict[str, list[float | list[float] | None]] | None = Field(
        None, description="Offsets to keep, by type, as in {'energy': [null, -13.6]}"
    )
    data_stat_nbatch: PositiveInt = Field(10, description="Batches of each system that statistics are taken from")
    data_stat_protect: PositiveFloat = Field(0.01, description="Floor of the deviations of fparam and aparam")
    use_compile: bool = Field(False, description="Compile the training step")
    enable_tf32: bool = Field(False, description="Let float32 products use TF32 while training on a GPU")

    @model_validator(mode="before")
    @classmethod
    def _dpa4_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("type") in (None, "standard"):
            return given
        if given["type"] not in DPA4_NAMES:
            raise ValueError(f"the type '{given['type']}' is not implemented in dpaot; choose from standard, dpa4")
        parts = {key: given.get(key, {}) for key in ("descriptor", "fitting_net")}
        for (key, part), kind in zip(parts.items(), ("dpa4", "dpa4_ener"), strict=True):
            parts[key] = {"type": kind, **part} if isinstance(part, dict) else part
        return {"enable_tf32": True, **given, **parts, "type": "dpa4"}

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
            raise ValueError(f"'type_embedding' does not apply to {kind.NAME}, which has its own; remove the section")
        return given | {"descriptor": descriptor | {"type_embedding": section}}

    @field_validator("type_map")
    @classmethod
    def _few_types(cls, names: list[str]) -> list[str]:
        if len(names) > MAX_TYPES:
            raise ValueError(f"it has {len(names)} types, above the limit of {MAX_TYPES}; list only those in use")
        return names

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
        head = self.fitting_net.type
        if self.descriptor.type != "dpa4" and "dpa4" in (self.type, head.partition("_")[0]):
            raise ValueError("the model type dpa4 and the fitting net dpa4_ener need the dpa4 descriptor")
        if self.descriptor.type == "dpa4" and HEADS[head].OUTPUT != "energy":
            raise ValueError(f"a {head} head on the dpa4 descriptor is not implemented in dpaot")
        for key in ("pair_exclude_types", "atom_exclude_types"):
            if self.descriptor.type == "dpa4" and getattr(self, key):
                raise ValueError(f"'{key}' with the dpa4 descriptor is not implemented in dpaot")
        return self

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        for name in ("descriptor", "fitting_net"):
            _check_sizes(name, getattr(self, name).model_dump())
        if self.descriptor.cutoff > MAX_CUTOFF:
            raise ValueError(f"the cutoff is {self.descriptor.cutoff:g} A, above the limit of {MAX_CUTOFF:g}")
        return self

    @model_validator(mode="after")
    def _fits_type_map(self) -> Self:
        n_types = len(self.type_map)
        if repeated := {name for name in self.type_map if self.type_map.count(name) > 1}:
            raise ValueError(f"type_map lists {', '.join(sorted(repeated))} more than once")
        self.descriptor.check(n_types)
        self.fitting_net.check(n_types)
        check_types("pair_exclude_types", self.pair_exclude_types, n_types)
        check_types("atom_exclude_types", self.atom_exclude_types, n_types)
        for name, values in (self.preset_out_bias or {}).items():
            if len(values) != n_types:
                raise ValueError(f"preset_out_bias.{name} has {len(values)} entries for {n_types} types")
        return self

"""The `model` section of a weighted sum."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, SerializeAsAny, field_validator, model_validator

from ....runtime.declarations import Input
from ...descriptors.base import TypePairs, check_types
from ...potential import POTENTIALS
from ...potential_config import PotentialConfig
from ...schema import Section, each_by_type
from ..fitted.config import FittedConfig
from .pairtab import PairTabConfig

MAX_MODELS = 16


class Frozen(Section):
    """Where a model that is not trained came from."""

    model_file: str
    capped: bool


class LinearConfig(PotentialConfig):
    IGNORED: ClassVar[Collection[str]] = (*FittedConfig.IGNORED, "smin_alpha", "sw_rmin", "sw_rmax")
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **FittedConfig.UNSUPPORTED,
        "shared_dict": (None, {}),
        "use_srtab": (None,),
    }

    frozen: dict[int, Frozen] = Field({}, description="Set by dpaot: the models that were taken from files")
    models: list[SerializeAsAny[PotentialConfig]] = Field(
        min_length=1,
        max_length=MAX_MODELS,
        description="Each is a `model` section, a `pairtab`, or {'type': 'frozen', 'model_file': FILE}",
    )
    weights: list[float] | Literal["sum", "mean"] = Field(description="A number for each model, `sum` or `mean`")
    pair_exclude_types: TypePairs = Field([], description="Pairs of types whose edges are deleted, in all models")
    atom_exclude_types: list[NonNegativeInt] = Field([], description="Types whose energy is zero")

    @property
    def factors(self) -> list[float]:
        if isinstance(self.weights, list):
            return self.weights
        return [1.0 if self.weights == "sum" else 1 / len(self.models)] * len(self.models)

    @property
    def cutoff(self) -> float:
        return max(each.cutoff for each in self.models)

    @property
    def inputs(self) -> tuple[Input, ...]:
        by_name = {declared.name: declared for each in self.models for declared in each.inputs}
        return tuple(sorted(by_name.values(), key=lambda declared: declared.per_atom))

    @property
    def unlabelled_types(self) -> set[int]:
        return set(self.atom_exclude_types)

    @property
    def precisions(self) -> set[str]:
        of_nets = (each.precisions for each in self.models if not isinstance(each, PairTabConfig))
        return set().union(*of_nets) or {"float64"}

    def in_precision(self, precision: str) -> Self:
        models = [each if isinstance(each, PairTabConfig) else each.in_precision(precision) for each in self.models]
        return self.model_copy(update={"models": models})

    @model_validator(mode="before")
    @classmethod
    def _models_inherit_the_types(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("models"), list):
            return given
        return given | {"models": [with_type_map(each, given.get("type_map")) for each in given["models"]]}

    @field_validator("models", mode="before")
    @classmethod
    def _models(cls, sections: Any) -> Any:
        kinds = {name: kind.Config for name, kind in POTENTIALS.items()} | {"pairtab": PairTabConfig}
        return each_by_type(sections, kinds, "standard")

    @model_validator(mode="after")
    def _models_fit(self) -> Self:
        if len(self.factors) != len(self.models):
            raise ValueError(f"weights has {len(self.factors)} entries for {len(self.models)} models")
        check_types("pair_exclude_types", self.pair_exclude_types, len(self.type_map))
        check_types("atom_exclude_types", self.atom_exclude_types, len(self.type_map))
        for k, each in enumerate(self.models):
            if each.kind != "energy":
                raise ValueError(f"models.{k} is a {each.kind} model; only energies can be added")
            if any(declared.name == "spin" for declared in each.inputs):
                raise ValueError(f"models.{k} is a spin model, and a sum of those is not implemented in dpaot")
            if missing := [name for name in self.type_map if name not in each.type_map]:
                raise ValueError(f"models.{k} lacks {', '.join(missing)}; its type_map must have all those of the sum")
            if other := [declared.name for declared in each.inputs if declared not in self.inputs]:
                raise ValueError(f"the models differ in the size or the default of {other[0]}; give them the same")
            if k not in self.frozen:
                _settle_learned(k, each)
        return self


def with_type_map(section: Any, type_map: Any) -> Any:
    """The section of one of the models, which may have a type_map of its own."""
    return section | {"type_map": section.get("type_map") or type_map} if isinstance(section, dict) else section


def _settle_learned(k: int, config: PotentialConfig) -> None:
    if isinstance(config, LinearConfig):
        raise ValueError(f"models.{k} is a sum itself; list its models in this one")
    for key in ("use_srtab", "bridging_method", "zbl"):
        if getattr(config, key, None):
            raise ValueError(f"models.{k} has '{key}', which cannot be part of a sum; add a pairtab, or set model.zbl")
    if isinstance(config, FittedConfig):  # as in DeePMD-kit, only those of the sum count
        config.pair_exclude_types, config.atom_exclude_types = [], []

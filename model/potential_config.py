"""The `model` section of an input, as far as every model has it."""

from typing import Any, ClassVar, Self

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from ..runtime.declarations import ENERGY_OUTPUTS, Input, Output, kind_of
from ..runtime.library import limits
from .pair_terms.core import Wish, check_wish
from .schema import Section

MAX_TYPES = 1000


class PotentialConfig(Section):
    """The `model` section of an input. It declares what the data must give, before there is a model."""

    FROZEN_SUFFIX: ClassVar[str | None] = None  # what DeePMD-kit's `dp freeze` adds to a name, if not the usual

    type: str
    type_map: list[str] = Field(min_length=1, description="Element names; the position is the type")
    preset_out_bias: dict[str, list[float | list[float] | None]] | None = Field(
        None, description="Offsets to keep, by type, as in {'energy': [null, -13.6]}"
    )
    data_stat_nbatch: PositiveInt = Field(10, description="Batches of each system that statistics are taken from")
    data_stat_protect: PositiveFloat = Field(0.01, description="Floor of the deviations of fparam and aparam")
    zbl: Wish | None = Field(
        None,
        description="A repulsive core. true: below the shortest training distance of each pair of elements. "
        "Or a radius in Angstrom, or some as in {'Cu-Ag': 2.0}",
    )
    model_branch_alias: list[str] = Field([], description="Other names of a head of a multi-task model")
    info: dict[str, Any] = Field(
        {}, description="Free text, but for `observed_type`, in which training lists the elements of its data"
    )
    hessian_mode: bool = Field(False, description="Set by training on Hessians: DeepPot and dp test then give one")
    use_compile: bool = Field(False, description="Compile the training step")
    enable_tf32: bool = Field(False, description="Let float32 products use TF32 while training on a GPU")

    @property
    def cutoff(self) -> float:
        """In Angstrom."""
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[Input, ...]:
        return ()

    @property
    def outputs(self) -> tuple[Output, ...]:
        """The first has a row for each atom, and is the one that offsets are added to."""
        return ENERGY_OUTPUTS

    @property
    def kind(self) -> str:
        return kind_of(self.outputs)

    @property
    def observed_elements(self) -> list[str] | None:
        """Those that it was trained on, if that is known."""
        return self.info.get("observed_type") or None

    @property
    def unlabelled_types(self) -> set[int]:
        """Those for which old atomic labels have no rows."""
        return set()

    @property
    def precisions(self) -> set[str]:
        return {"float64"}

    @property
    def trains_in_bfloat16(self) -> bool:
        """On a GPU."""
        return False

    def in_precision(self, precision: str) -> Self:
        if {precision} != self.precisions:
            raise ValueError(f"a model of the type {self.type} cannot be changed to {precision}")
        return self

    def check_core(self, wish: Wish | None) -> None:
        """Raises if the model cannot have this repulsive core."""
        if wish and self.kind != "energy":
            raise ValueError(f"a ZBL core is for energy models, and this is a {self.kind} model")
        check_wish(wish, self.type_map, self.cutoff)

    @field_validator("type_map")
    @classmethod
    def _few_types(cls, names: list[str]) -> list[str]:
        if len(names) > MAX_TYPES:
            raise ValueError(f"it has {len(names)} types, above the limit of {MAX_TYPES}; list only those in use")
        return names

    @field_validator("hessian_mode", mode="before")
    @classmethod
    def _null_is_off(cls, value: Any) -> Any:
        return value or False

    @field_validator("info")
    @classmethod
    def _observes_names(cls, info: dict[str, Any]) -> dict[str, Any]:
        names = info.get("observed_type") or []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError("observed_type must be a list of element names")
        return info

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.cutoff > limits().max_cutoff:
            raise ValueError(f"the cutoff is {self.cutoff:g} A, above the limit of {limits().max_cutoff:g}")
        if repeated := {name for name in self.type_map if self.type_map.count(name) > 1}:
            raise ValueError(f"type_map lists {', '.join(sorted(repeated))} more than once")
        self.check_core(self.zbl)
        for name, values in (self.preset_out_bias or {}).items():
            if len(values) != len(self.type_map):
                raise ValueError(f"preset_out_bias.{name} has {len(values)} entries for {len(self.type_map)} types")
        return self

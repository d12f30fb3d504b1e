"""The `fitting_net` section of an input."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from ..descriptors.base import check_types
from ..nn.activations import ActivationName
from ..schema import FullPrecision, Precision, Section


class HeadConfig(Section):
    ALIASES: ClassVar[Mapping[str, str]] = {"n_neuron": "neuron"}
    IGNORED: ClassVar[Collection[str]] = ("rcond", "layer_name")

    type: str
    neuron: list[PositiveInt] = Field([120, 120, 120], description="Widths of the hidden layers")
    activation_function: ActivationName = "tanh"
    resnet_dt: bool = True
    numb_fparam: NonNegativeInt = Field(0, description="Inputs per frame")
    numb_aparam: NonNegativeInt = Field(0, description="Inputs per atom")
    default_fparam: list[float] | None = None
    dim_case_embd: NonNegativeInt = 0
    precision: Precision = "float64"
    trainable: bool | list[bool] = True
    seed: int | list[int] | None = None
    tensorflow: bool = Field(False, description="Set by dpaot: the net came from a TensorFlow graph, and has its rules")

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        if self.default_fparam is not None and len(self.default_fparam) != self.numb_fparam:
            raise ValueError(
                f"default_fparam has {len(self.default_fparam)} entries; numb_fparam is {self.numb_fparam}"
            )
        return self

    @property
    def n_inputs(self) -> int:
        """How many of [fparam, aparam] reach the net."""
        return self.numb_fparam + self.numb_aparam

    def check(self, n_types: int) -> None:
        """Raises if the section does not fit a type_map of this length."""

    def select_types(self, kept: list[int]) -> Self:
        return self


class EnergyConfig(HeadConfig):
    atom_ener: list[float | None] = Field(
        [],
        description="The energy of a lone atom of each type, in eV, or null to leave it free",
    )
    pins_lone_atoms: bool = Field(
        False, description="Set by dpaot: atom_ener goes by type, and its vacuum keeps the centre's type embedding"
    )
    use_aparam_as_mask: bool = False

    @property
    def n_inputs(self) -> int:
        return self.numb_fparam if self.use_aparam_as_mask else super().n_inputs

    def check(self, n_types: int) -> None:
        if len(self.atom_ener) > n_types:
            raise ValueError(f"fitting_net.atom_ener has {len(self.atom_ener)} entries for {n_types} types")

    def select_types(self, kept: list[int]) -> Self:
        entries = dict(enumerate(self.atom_ener))
        # A type past the end of the list subtracts the vacuum if any type does.
        unlisted = 0.0 if any(value is not None for value in self.atom_ener) else None
        return self.model_copy(update={"atom_ener": [entries.get(t, unlisted) for t in kept] if entries else []})


class GatedConfig(EnergyConfig):
    IGNORED: ClassVar[Collection[str]] = (*EnergyConfig.IGNORED, "resnet_dt")
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **dict.fromkeys(("numb_fparam", "numb_aparam", "dim_case_embd"), (0,)),
        **dict.fromkeys(("case_film_embd", "use_aparam_as_mask", "tensorflow"), (False,)),
        **{"default_fparam": (None,), "atom_ener": ([],), "activation_function": ("silu",)},
    }

    type: Annotated[str, BeforeValidator(lambda name: "dpa4_ener")]
    neuron: list[NonNegativeInt] = Field([0], description="Hidden widths; 0 means as the descriptor's ffn_neurons 0")
    activation_function: ActivationName = "silu"
    precision: FullPrecision = "float32"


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


class PolarConfig(TensorConfig):
    fit_diag: bool = True
    scale: float | list[float] = 1.0
    shift_diag: bool = True

    def check(self, n_types: int) -> None:
        super().check(n_types)
        if isinstance(self.scale, list) and len(self.scale) != n_types:
            raise ValueError(f"fitting_net.scale has {len(self.scale)} entries for {n_types} types")

    def select_types(self, kept: list[int]) -> Self:
        scale = [self.scale[t] for t in kept] if isinstance(self.scale, list) else self.scale
        return super().select_types(kept).model_copy(update={"scale": scale})

"""What a driver needs to know about a model, and its form in a manifest."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError

from .declarations import USUAL_OUTPUTS, Input, NeighborList, Output, Partners, kind_of, returned_names

HOW_TO_NAME = "name the model's types with dp-export --type-map"
USUAL_INPUTS = ("fparam", "aparam")


def placeholder_names(n_types: int) -> list[str]:
    """The type_map of a model whose file names no elements. dpdata calls such types the same."""
    return [f"Type_{t}" for t in range(n_types)]


def is_unnamed(type_map: Sequence[str]) -> bool:
    return list(type_map) == placeholder_names(len(type_map))


@dataclass(frozen=True)
class ModelInfo:
    type_map: list[str]
    cutoff: float  # Angstrom
    family: str  # such as "dpa2"
    precision: str
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    lists: tuple[NeighborList, ...]
    halo_width: int = 0  # of the features that a message-passing model sends between atoms
    center_share: float = 0.0  # of an edge's term in the per-atom virials; the rest goes to the neighbour
    least_distance: float = 0.0  # Angstrom. Closer atoms are refused, as a pair table starts there
    unseen_types: tuple[int, ...] = ()  # its training data lacked them, so drivers warn
    partners: Partners | None = None

    @cached_property
    def kind(self) -> str:
        return kind_of(self.outputs)

    @property
    def returned(self) -> list[str]:
        return returned_names(self.outputs)

    @property
    def magnetic_types(self) -> tuple[int, ...]:
        return next((tuple(each.types or ()) for each in self.outputs if each.name == "force_mag"), ())

    def width_of(self, name: str) -> int:
        """Of an input or an output; 0 if the model has none of that name."""
        declared: list[Input | Output] = [*self.inputs, *self.outputs]
        return next((each.width for each in declared if each.name == name), 0)

    def default_of(self, name: str) -> list[float] | None:
        defaults = [each.default for each in self.inputs if each.name == name]
        return list(defaults[0]) if defaults and defaults[0] is not None else None

    def to_manifest(self) -> dict[str, Any]:
        section = asdict(self)
        section["descriptor"] = section.pop("family")
        # Readers from before the declarations go by these keys. They refuse an output that they do not know.
        has_usual_inputs = [each.name for each in self.inputs] == list(filter(self.width_of, USUAL_INPUTS))
        is_usual = has_usual_inputs and self.outputs == USUAL_OUTPUTS.get(self.kind)
        section["output"] = self.kind if is_usual else "as declared"
        section["numb_fparam"] = self.width_of("fparam")
        section["numb_aparam"] = self.width_of("aparam")
        section["default_fparam"] = self.default_of("fparam")
        return section

    @staticmethod
    def from_manifest(section: dict[str, Any]) -> "ModelInfo":
        """`section` comes from the engine, which has checked it and has added what an older file only implies."""
        try:
            return _reader().validate_python(section | {"family": section["descriptor"]})
        except ValidationError as failure:
            error = failure.errors()[0]
            raise ValueError(f"{'.'.join(map(str, error['loc']))} in its manifest: {error['msg']}") from None


@cache
def _reader() -> TypeAdapter[ModelInfo]:
    return TypeAdapter(ModelInfo)

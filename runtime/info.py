"""What a driver needs to know about a model."""

from collections.abc import Sequence
from dataclasses import dataclass

MAX_CUTOFF = 100.0  # Angstrom
OUTPUT_SIZES = {"energy": 1, "dipole": 3, "polar": 9}
HOW_TO_NAME = "name the model's types with dp-export --type-map"


def placeholder_names(n_types: int) -> list[str]:
    """The type_map of a model whose file names no elements. dpdata calls such types the same."""
    return [f"Type_{t}" for t in range(n_types)]


def is_unnamed(type_map: Sequence[str]) -> bool:
    return list(type_map) == placeholder_names(len(type_map))


@dataclass(frozen=True)
class ModelInfo:
    type_map: list[str]
    cutoff: float  # Angstrom
    descriptor: str
    output: str  # a key of OUTPUT_SIZES
    precision: str
    numb_fparam: int
    numb_aparam: int
    default_fparam: list[float] | None
    halo_width: int = 0  # of the features that a message-passing model sends between atoms
    center_share: float = 0.0  # of an edge's term in the per-atom virials; the rest goes to the neighbour

    def __post_init__(self) -> None:
        sizes = self.numb_fparam, self.numb_aparam, self.halo_width
        if not (self.type_map and 0 < self.cutoff <= MAX_CUTOFF and all(0 <= size <= 2**20 for size in sizes)):
            raise ValueError("the model's elements, cutoff or sizes are out of range")
        if self.output not in OUTPUT_SIZES:
            raise ValueError(f"the output '{self.output}' is unknown")

    @property
    def outputs(self) -> list[str]:
        """What each program returns. `gradient` is dU/dvec."""
        return ["atom_energy", "gradient"] if self.output == "energy" else ["atom_tensor"]

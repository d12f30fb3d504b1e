"""What a driver needs to know about a model."""

from dataclasses import asdict, dataclass
from typing import Any

OUTPUT_SIZES = {"energy": 1, "dipole": 3, "polar": 9}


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

    @property
    def outputs(self) -> list[str]:
        """What each program returns. `gradient` is dU/dvec."""
        return ["atom_energy", "gradient"] if self.output == "energy" else ["atom_tensor"]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "ModelInfo":
        return cls(**{name: entry[name] for name in cls.__dataclass_fields__})

"""What an evaluation returns."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class Result:
    """Float64 arrays, or tensors if `coords` was one. What was not computed is None.

    The shapes are those of one frame; a call with a frame axis puts it first.
    """

    energy: Any = None  # eV
    forces: Any = None  # [N, 3] eV/A
    virial: Any = None  # [3, 3] eV, -dE/d(strain)
    stress: Any = None  # [3, 3] eV/A^3, -virial / volume; None without a full cell
    atom_energy: Any = None  # [N] eV
    atom_virial: Any = None  # [N, 3, 3] eV, force index first
    tensor: Any = None  # [3] dipole, or [9] polarizability
    atom_tensor: Any = None  # [N, 3] or [N, 9]


def combine(results: list[Result], join: Callable[[list[Any]], Any]) -> Result:
    """Applies `join` to each quantity that all the results have."""
    columns = {field.name: [getattr(result, field.name) for result in results] for field in fields(Result)}
    return Result(**{name: join(values) for name, values in columns.items() if all(v is not None for v in values)})

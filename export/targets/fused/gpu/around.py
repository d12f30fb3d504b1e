"""The constants of the kernels before and after the descriptor and its net: `gather` and `totals`."""

import torch
from torch import Tensor

from .....model.potential import Potential
from .....runtime.library import limits
from .....runtime.triton.pair_terms import Spline, Switch
from ..layout import Arrays, floats

NO_LIMIT = 2**30


def squared(cutoff: Tensor | float) -> float:
    return (float(cutoff) + limits().rounding) ** 2


def cutoffs_of(model: Potential, arrays: Arrays, deleted: Tensor) -> Tensor:
    """[T, T, 2]: the model's and the descriptor's, which leaves out the pairs that are `deleted`."""
    both = floats([squared(model.cutoff), squared(arrays["cutoff"])])
    return torch.where(torch.stack([model.prepare.deleted, deleted], dim=2), -1, both)


def caps_in(arrays: Arrays) -> Tensor:
    """Of every list that has one, with a row for each type if it goes by type."""
    rows = {(0.0, -1, NO_LIMIT)}
    for name in (name for name in arrays if name.rpartition(".")[2] == "cap"):
        counts, reach = arrays[name].tolist(), squared(arrays[name.removesuffix("cap") + "cutoff"])
        rows |= {(reach, u if len(counts) > 1 else -1, count) for u, count in enumerate(counts)}
    idle, *binding = sorted(rows)
    n_rows = 2 ** max(len(binding) - 1, 0).bit_length()
    return floats(binding + [idle] * (n_rows - len(binding)))


class PairTerms:
    """Those that the model lacks have one unread number."""

    def __init__(self, arrays: Arrays) -> None:
        self.core = self.splines = self.coefficients = self.switch = self.bias = floats([0])
        self.ramp = float(arrays.get("core.ramp", 0))
        if self.ramp:
            self.core = torch.cat([arrays["core.radius"][..., None], arrays["core.strength"], arrays["core.decay"]], 2)

        self.hands_over = "handover.grid" in arrays
        if self.hands_over:
            self.switch = torch.stack([arrays[f"handover.{name}"] for name in Switch._fields])
            self.bias = arrays["handover.bias"]

        tables = sorted(name.removesuffix(".grid") for name in arrays if name.endswith(".grid"))  # the handover's first
        self.n_tables = len(tables)
        if tables:
            pieces = [arrays[f"{name}.coefficients"].flatten(0, 2) for name in tables]
            self.coefficients = torch.cat(pieces)
            self.splines = floats([_spline(arrays, name, sum(map(len, pieces[:k]))) for k, name in enumerate(tables)])


def _spline(arrays: Arrays, name: str, first_piece: int) -> Spline:
    (start, step), pieces = arrays[f"{name}.grid"].tolist(), arrays[f"{name}.coefficients"].shape[2]
    longest, end = float(arrays[f"{name}.cutoff"]) + limits().rounding, start + pieces * step + 2 * limits().rounding
    return Spline(longest, start, step, pieces, end, first_piece)

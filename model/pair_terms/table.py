"""Pair energies from cubic splines."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ...runtime.forces import sum_into
from ...runtime.library import limits
from ..graph.graph import Graph
from ..graph.layout import take
from .table_file import Splines


class PairTable(nn.Module):
    """It is empty until it gets the splines of a file or of a stored model."""

    grid: Tensor  # `start` and `step`, as they are stored
    coefficients: Tensor  # [T, T, pieces, 4]; see `Splines`

    def __init__(self, n_types: int) -> None:
        super().__init__()
        self.n_types = n_types
        self.start, self.step = 0.0, 0.0
        self.register_buffer("grid", torch.zeros(2, dtype=torch.float64))
        self.register_buffer("coefficients", torch.zeros(n_types, n_types, 0, 4, dtype=torch.float64))

    def fill(self, splines: Splines | tuple[float, float, Any]) -> None:
        start, step, coefficients = splines
        shape = list(coefficients.shape)
        if len(shape) != 4 or shape != [self.n_types, self.n_types, max(shape[2], 1), 4]:
            raise ValueError(f"its pair table has the shape {shape}, not [{self.n_types}, {self.n_types}, rows, 4]")
        if not (start >= 0 and step > 0):
            raise ValueError(f"its pair table starts at {start:g} with a step of {step:g}")
        self.start, self.step = start, step
        self.grid = self.grid.new_tensor([start, step])
        self.coefficients = torch.asarray(coefficients, dtype=torch.float64, device=self.grid.device, copy=True)
        self.coefficients = self.coefficients.contiguous()

    def is_same(self, splines: Splines) -> bool:
        """Their ends may differ by a row of padding."""
        own, other = self.coefficients.cpu(), torch.from_numpy(splines.coefficients)
        pieces = min(own.shape[2], other.shape[2])
        has_same_grid = torch.allclose(self.grid.cpu(), own.new_tensor(splines[:2]))
        return has_same_grid and torch.allclose(own[:, :, :pieces], other[:, :, :pieces], rtol=1e-6, atol=1e-6)

    def forward(self, r: Tensor, graph: Graph) -> Tensor:
        """[N, 1]: half of the energy of each edge, summed for its centre. r [E, 1] is their length."""
        start, step, pieces = self.start, self.step, self.coefficients.shape[2]
        position = (r - start) / step
        k = position.detach().floor().clamp(0, pieces - 1)
        pair = graph.types[graph.center] * self.n_types + graph.types[graph.neighbor]
        c3, c2, c1, c0 = take(self.coefficients.flatten(0, 2), pair * pieces + k[:, 0].long()).split(1, dim=1)
        z = position - k
        energy = (((c3 * z + c2) * z + c1) * z + c0) * (r < start + pieces * step + 2 * limits().rounding)
        return sum_into(energy / 2, graph.center, graph.center_types.shape[0])

    def select_types(self, kept: list[int]) -> dict[str, Tensor]:
        return {"grid": self.grid, "coefficients": self.coefficients[kept][:, kept]}


def fill_tables(model: nn.Module, weights: Mapping[str, Any]) -> None:
    """A table's size is not in the config, so it is taken from the stored weights before they are loaded."""
    for name, module in model.named_modules():
        if isinstance(module, PairTable) and f"{name}.grid" in weights:
            start, step = map(float, weights[f"{name}.grid"])
            module.fill((start, step, weights[f"{name}.coefficients"]))

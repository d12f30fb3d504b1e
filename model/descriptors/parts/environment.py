"""The environment row of an edge, and the statistics that normalise it."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from ....runtime.forces import sum_into

Switch = Callable[[Tensor, float, float], Tensor]


def switch(r: Tensor, rcut_smth: float, rcut: float) -> Tensor:
    """1 inside, 0 from rcut on. This form of 1 - 10 z^3 + 15 z^4 - 6 z^5 keeps its digits near rcut."""
    y = ((rcut - r) / (rcut - rcut_smth)).clamp(0, 1)
    return y * y * y * (10 + y * (6 * y - 15))


def exponential_switch(r: Tensor, rcut_smth: float, rcut: float) -> Tensor:
    """DPA-3's other switch. It is tiny at rcut, but not 0; the clamp only keeps the inner exponential finite."""
    return torch.exp(-torch.exp((20 * (r - rcut_smth) / rcut_smth).clamp(max=6.5)))


def envelope(r: Tensor, cutoff: float, order: int) -> Tensor:
    """(1 - t)^4 times the first terms of the series of (1 - t)^-4, with t = r / cutoff."""
    t, series = (r / cutoff).clamp(max=1), torch.zeros_like(r)
    for k in reversed(range(order)):
        series = series * t + math.comb(k + 3, 3)
    return (1 - t).square().square() * series


def length(vec: Tensor) -> Tensor:
    """[..., 3] -> [..., 1]. A zero vector, as from a zero spin, gets a gradient of 0 and not NaN."""
    return (vec.square().sum(-1, keepdim=True) + 1e-30).sqrt()


class Environment(nn.Module):
    """X = (R - mean) / std, with R = w [1 / (r + p), vec / (r + p)^2] and statistics by the centre's type."""

    mean: Tensor  # [T, 4], rows [m, 0, 0, 0]
    std: Tensor  # [T, 4], rows [a, b, b, b]
    n_columns = 4  # that the descriptor uses

    def __init__(
        self, n_types: int, rcut_smth: float, rcut: float, protection: float, dtype: torch.dtype, form: Switch = switch
    ) -> None:
        super().__init__()
        self.rcut_smth, self.rcut, self.protection, self.form = rcut_smth, rcut, protection, form
        self.register_buffer("mean", torch.zeros(n_types, 4, dtype=dtype))
        self.register_buffer("std", torch.ones(n_types, 4, dtype=dtype))

    def weight(self, vec: Tensor) -> Tensor:
        """w [..., 1]"""
        return self.form(length(vec.to(self.mean.dtype)), self.rcut_smth, self.rcut)

    def raw(self, vec: Tensor, form: Switch = switch) -> Tensor:
        r = length(vec)
        s = form(r, self.rcut_smth, self.rcut) / (r + self.protection)
        return torch.cat([s, s / (r + self.protection) * vec], dim=-1)

    def forward(self, vec: Tensor, center_types: Tensor) -> Tensor:
        """[..., 3], [...] -> [..., 4], in the precision of the statistics."""
        return (self.raw(vec.to(self.mean.dtype), self.form) - self.mean[center_types]) / self.std[center_types]

    def empty_slot(self) -> Tensor:
        """[T, 1]: the first entry of the row of a slot without a neighbour. The others are zero."""
        return -self.mean[:, :1] / self.std[:, :1]

    def fit(self, samples: Iterable[tuple[Tensor, Tensor, Tensor]], n_slots: int, zero_mean: bool) -> None:
        """Each sample is (vec [E, 3], their centres' types [E], all centres' types [N]).

        Empty slots count as 0, and there are never fewer slots than edges, or the variance could be negative.
        """
        n_types = len(self.mean)
        sums, slots = torch.zeros(n_types, 2, 4, dtype=torch.float64), torch.zeros(n_types, dtype=torch.float64)
        for vec, edge_types, center_types in samples:
            rows = self.raw(vec.double())  # with the polynomial switch, whatever the model uses
            sums += sum_into(torch.stack([rows, rows.square()], dim=1), edge_types, n_types).cpu()
            nominal = n_slots * torch.bincount(center_types, minlength=n_types)
            slots += torch.maximum(nominal, torch.bincount(edge_types, minlength=n_types)).cpu()
        moments = torch.stack([sums[..., 0], sums[..., 1:].mean(-1)], dim=-1) / slots.clamp(min=1)[:, None, None]
        std = (moments[:, 1] - moments[:, 0].square()).clamp(min=0.01**2).sqrt()
        std[slots == 0] = 0.1
        self.std.copy_(std[:, [0, 1, 1, 1]])
        self.mean.zero_()
        if not zero_mean:
            self.mean[:, 0] = moments[:, 0, 0]

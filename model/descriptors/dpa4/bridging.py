"""ZBL bridging: where the pair term takes over, the descriptor stops telling distances apart."""

from typing import NamedTuple

from torch import Tensor

from ....runtime.forces import sum_into
from ...graph.graph import Graph
from ...graph.layout import take

LEAST_GATE = 1e-30  # it stands for 0, and has a logarithm


class Bridge(NamedTuple):
    inner: float  # Angstrom
    outer: float

    def _along(self, r: Tensor) -> Tensor:
        return ((r - self.inner) / (self.outer - self.inner)).clamp(0, 1)

    def clamped(self, r: Tensor) -> Tensor:
        """It is `inner` up to there, and r from `outer` on."""
        t = self._along(r)
        within = self.inner + (self.outer - self.inner) * t**4 * (20 + t * (t * (36 - 10 * t) - 45))
        return within.where(r < self.outer, r)

    def log_voice(self, clamped: Tensor, graph: Graph) -> Tensor:
        """[E, 1]: the logarithm of the weight of each neighbour, which falls silent if any atom is too close to it."""
        t = self._along(clamped)
        gate = t**4 * (35 + t * (t * (70 - 20 * t) - 84))
        of_centers = sum_into(gate.clamp(min=LEAST_GATE).log(), graph.center, graph.center_types.shape[0])
        return take(graph.halo(of_centers), graph.neighbor)

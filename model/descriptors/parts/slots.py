"""The edges of a list in the slots of each centre, with their geometry."""

from torch import Tensor

from ...graph.graph import Graph
from ...graph.layout import masked, take
from .environment import Environment


class Slots:
    """All arrays are [N, K, ...]. In spare places X and w are zero, and all else is finite."""

    def __init__(self, graph: Graph, name: str, environment: Environment) -> None:
        self.filled = graph[f"{name}.filled"]
        self.neighbor = graph[f"{name}.neighbor"]
        self.t = graph.center_types[:, None]
        self.u = take(graph.types, self.neighbor)
        self.edge = graph[f"{name}.edge"]
        self.vec = graph.vectors_in(name, environment.rcut)
        self.X = masked(environment(self.vec, self.t), self.filled)  # [N, K, 4]
        self.w = masked(environment.weight(self.vec), self.filled)  # [N, K, 1]

    def sample(self) -> tuple[Tensor, Tensor, Tensor]:
        """For `Environment.fit`."""
        return self.vec[self.filled], self.t.expand_as(self.filled)[self.filled], self.t[:, 0]

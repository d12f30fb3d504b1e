"""The se_e2_r descriptor (Zhang et al., NeurIPS 2018)."""

from pydantic import Field
from torch import Tensor

from ....runtime.forces import sum_into
from ...graph.graph import Graph
from ...graph.layout import take
from ...graph.prepare import Grouping, pair_table
from ..base import EXCLUDED_PAIR_JUMPS, Jump
from ..parts.tensorflow_rules import RadialRules
from ..parts.typed_slots import TypedSlots, TypedSlotsConfig

SHRINK = 5  # DeePMD-kit divides the features by it


class SeE2RConfig(TypedSlotsConfig):
    type_one_side: bool = Field(False, description="Matters only in a TensorFlow graph; other models are one-sided")
    tensorflow: RadialRules | None = Field(None, description="Set by dpaot for a model from a TensorFlow graph")

    @property
    def is_one_sided(self) -> bool:
        return self.type_one_side or not self.tensorflow

    def count_nets(self, n_types: int) -> int:
        return (n_types + len(self.absent_sel)) * (1 if self.is_one_sided else n_types)

    def jumps(self) -> list[Jump]:
        return [EXCLUDED_PAIR_JUMPS] if self.exclude_types and not self.set_davg_zero else []


class SeE2R(TypedSlots):
    """D = 1/(5 S) times the sum over slots of g(X[0]). Slots start empty, and each neighbour fills one."""

    Config = SeE2RConfig
    NAME = "se_e2_r"
    HAS_PLAIN_INDICES = True
    n_axes = 0

    config: SeE2RConfig
    has_slots: Tensor  # [T, U]; false for an excluded pair of a TensorFlow graph

    def __init__(self, config: SeE2RConfig, type_map: list[str]) -> None:
        super().__init__(config, type_map)
        self.environment.n_columns = 1
        self.n_features = config.neuron[-1]
        self.scale = 1 / (SHRINK * self.divisor)
        self.drops_excluded = config.tensorflow is not None and not config.tensorflow.masked
        if config.tensorflow:
            self.register_buffer("has_slots", ~pair_table(config.exclude_types, len(self.slots))[: self.n_types])
        self.make_nets(self.nets_by_pair(config.is_one_sided))

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        t, u = graph.types[graph.center], graph.types[graph.neighbor]
        x = self.environment(graph.vec, t)[:, :1].to(self.dtype)
        heard = ~self.silenced[t, u, None]
        g = self.embedding(x * heard, graph.groups("embedding"))
        of_edges = sum_into(g * heard if self.drops_excluded else g, graph.center, graph.center_types.shape[0])
        vacant = (self.n_slots - graph["neighbor_counts"]).to(self.dtype)
        D = self.scale * (of_edges + (vacant[:, :, None] * take(self.empty_slots(), graph.center_types)).sum(1))
        return D, D[:, :0, None]

    def silenced_slots(self) -> Tensor:
        """[T, U, M]: the term of an excluded neighbour."""
        g = self.of_pairs(self.environment.mean.new_zeros(self.n_types, 1, dtype=self.dtype))[:, :, 0]
        return 0 * g if self.drops_excluded else g

    def empty_slots(self) -> Tensor:
        """P [T, U, M], the term of one empty slot."""
        P = self.of_pairs(self.environment.empty_slot().to(self.dtype))[:, :, 0]
        return P.where(self.has_slots[..., None], self.silenced_slots()) if self.config.tensorflow else P

    def groupings(self) -> list[Grouping]:
        return [Grouping("embedding", self.net_of)]

    def nets_for(self, kept: list[int]) -> list[int]:
        return self.pair_nets_for(kept, self.config.is_one_sided)

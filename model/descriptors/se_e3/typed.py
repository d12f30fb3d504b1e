"""se_e3_tebd, whose types share one net."""

from collections.abc import Iterable
from typing import Literal, Self

from pydantic import Field, PositiveInt
from torch import Tensor

from ....runtime.declarations import NeighborList
from ...graph.graph import Graph
from ...graph.layout import take
from ..base import NeighborCounts, TotalSel, resolved
from ..parts.environment import Environment
from ..parts.slots import Slots
from ..parts.three_body import ThreeBody
from ..parts.type_embedding import TypedConfig, TypedDescriptor
from ..parts.typed_slots import NetConfig


class SeE3TebdConfig(TypedConfig, NetConfig):
    sel: TotalSel = Field("auto", description="Slots for neighbours of all types")
    set_davg_zero: bool = True
    tebd_dim: PositiveInt = Field(8, description="Width of the type embedding")
    tebd_input_mode: Literal["concat", "strip"] = "concat"
    smooth: bool = Field(True, description="In strip mode, whether the term of the types fades at the cutoff")
    use_tebd_bias: bool = True

    def with_sel(self, counts: NeighborCounts) -> Self:
        return self.model_copy(update={"sel": resolved(self.sel, counts, self.rcut)})


class SeE3Tebd(TypedDescriptor):
    Config = SeE3TebdConfig
    NAME = "se_e3_tebd"
    n_axes = 0

    def __init__(self, config: SeE3TebdConfig, type_map: list[str]) -> None:
        assert isinstance(config.sel, int)
        make = config.maker()
        super().__init__(config, type_map, config.tebd_dim, config.neuron[-1], make)
        environment = Environment(self.n_types, config.rcut_smth, config.rcut, config.env_protection, make.dtype)
        self.three_body = ThreeBody(config, environment, config.sel, config.neuron, make, config.smooth)

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        Y = self.type_embedding()
        D = self.three_body(self._slots(graph), Y)
        return self.with_own_type(D, take(Y, graph.center_types)), D[:, :0, None]

    def _slots(self, graph: Graph) -> Slots:
        return Slots(graph, "triplets", self.three_body.environment)

    def lists(self) -> list[NeighborList]:
        config = self.config
        return [
            NeighborList("edges", config.rcut, cap=[config.sel]),
            NeighborList("triplets", config.rcut, "slots", config.exclude_types),
        ]

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        samples = (self._slots(graph).sample() for graph in graphs)
        self.three_body.environment.fit(samples, self.config.sel, self.config.set_davg_zero)

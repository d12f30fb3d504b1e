"""The model type `dpa4`: the DPA-4 descriptor and its own head."""

from typing import Any, Self

from torch import Tensor
from torch.func import functional_call

from ....runtime.declarations import SPIN
from ...graph.graph import Graph
from ...pair_terms.zbl import ZBL
from ...potentials.fitted.potential import Fitted
from ...potentials.spin.keys import SpinKeys
from ..parts.environment import length
from .bridging import Bridge
from .descriptor import DPA4
from .layers import Init
from .lora import Lora, LoraConfig
from .potential_config import DPA4PotentialConfig
from .spin import NativeSpin


class DPA4Potential(Fitted):
    Config = DPA4PotentialConfig
    config: DPA4PotentialConfig
    center_share = 0.5

    def __init__(self, config: DPA4PotentialConfig, capped: bool = False, min_distance: float | None = None) -> None:
        super().__init__(config, capped, min_distance)
        assert isinstance(self.descriptor, DPA4)
        if config.spin:
            own = self.descriptor.config
            init = Init(own.maker())
            is_magnetic = list(map(bool, config.spin.use_spin))
            self.descriptor.spin = NativeSpin(is_magnetic, self.columns_of(SPIN.name), own.channels, init)
            self.halo_width = max(self.halo_width, SPIN.width, own.channels)
        self.lora = Lora(config.lora, self.descriptor) if config.lora else None
        self.repulsion = ZBL(config.type_map) if config.bridging_method else None
        if self.repulsion:
            self.descriptor.edges.bridge = Bridge(config.bridging_r_inner, config.bridging_r_outer)

    def forward(self, graph: Graph) -> dict[str, Tensor]:
        rows = super().forward(graph)
        if self.repulsion is None:
            return rows
        return {"atom_energy": rows["atom_energy"] + self.repulsion(length(graph.vec), graph)}

    def describe(self, graph: Graph) -> tuple[Tensor, Tensor]:
        if self.lora is None:
            return super().describe(graph)
        return functional_call(self.descriptor, self.lora(self.descriptor), (graph,))

    def select_types(self, kept: list[int]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        changes, weights = super().select_types(kept)
        if self.config.spin:
            changes["spin"] = self.config.spin.select_types(kept)
        return changes, weights | (self.lora.state_dict(prefix="lora.") if self.lora else {})

    def with_spin(self, spin: SpinKeys) -> Self:
        """For a model without magnetic types: the same function, as the weights of new spins start at zero."""
        config = self.config.model_copy(update={"spin": spin})
        kept = {name: value for name, value in self.state_dict().items() if not name.startswith("descriptor.spin.")}
        return self.rebuilt(config, type(self)(config).state_dict() | kept)

    def merged(self) -> Self:
        """The same function, with the low-rank corrections added to the weights."""
        if self.lora is None:
            return self
        weights = {name: value for name, value in self.state_dict().items() if not name.startswith("lora.")}
        weights |= {f"descriptor.{name}": value.detach() for name, value in self.lora(self.descriptor).items()}
        return self.rebuilt(self.config.model_copy(update={"lora": None}), weights)

    def with_lora(self, lora: LoraConfig | None) -> Self:
        """The same function, with new corrections, which start at zero."""
        plain = self.merged()
        if lora is None:
            return plain
        assert isinstance(plain.descriptor, DPA4)
        weights = plain.state_dict() | Lora(lora, plain.descriptor).state_dict(prefix="lora.")
        return plain.rebuilt(plain.config.model_copy(update={"lora": lora}), weights)

"""The model type `dpa4`: the DPA-4 descriptor and its own head, with the defaults that DeePMD-kit gives them."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator
from torch import Tensor
from torch.func import functional_call

from ...graph.graph import Graph
from ...pair_terms.core import Wish
from ...pair_terms.zbl import ZBL, nuclear_charges
from ...plain_data import Keys
from ...potentials.fitted.config import FittedConfig
from ...potentials.fitted.potential import Fitted
from ..base import check_radii
from ..parts.environment import length
from .bridging import Bridge
from .config import NAMES, NEEDS_DESCRIPTOR, DPA4Config
from .descriptor import DPA4
from .head import GatedConfig
from .lora import Lora, LoraConfig

BRIDGING_KEYS = {"mode": "bridging_method", "r_inner": "bridging_r_inner", "r_outer": "bridging_r_outer"}
_in_capitals = BeforeValidator(lambda name: None if str(name).upper() == "NONE" else str(name).upper())


class DPA4PotentialConfig(FittedConfig):
    FROZEN_SUFFIX: ClassVar[str | None] = ".pt2"

    IGNORED: ClassVar[Collection[str]] = [key for key in FittedConfig.IGNORED if not key.startswith("bridging")]
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        key: off for key, off in FittedConfig.UNSUPPORTED.items() if key not in ("bridging_method", "lora")
    }

    enable_tf32: bool = True
    lora: LoraConfig | None = Field(None, description="Fine-tune by low-rank corrections to the large matrices")
    bridging_method: Annotated[Literal["ZBL"] | None, _in_capitals] = Field(None, description="`ZBL` adds that term")
    bridging_r_inner: PositiveFloat = Field(0.5, description="Below it, the descriptor sees this distance")
    bridging_r_outer: PositiveFloat = Field(0.8, description="From here on, it sees the true one")

    @model_validator(mode="before")
    @classmethod
    def _with_default_parts(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        completed = given | {"type": "dpa4"}
        for key, kind in (("descriptor", "dpa4"), ("fitting_net", "dpa4_ener")):
            part = given.get(key, {})
            completed[key] = {"type": kind} | part if isinstance(part, dict) else part
        return completed

    @model_validator(mode="after")
    def _has_its_descriptor(self) -> Self:
        if not isinstance(self.descriptor, DPA4Config):
            raise ValueError(NEEDS_DESCRIPTOR)
        return self

    @model_validator(mode="after")
    def _can_bridge(self) -> Self:
        if not self.bridging_method:
            self.bridging_r_inner, self.bridging_r_outer = 0.5, 0.8  # they have no effect, and so no differences
            return self
        check_radii(self, "bridging_r_inner", "bridging_r_outer")
        nuclear_charges(self.type_map)
        if not isinstance(self.fitting_net, GatedConfig):
            raise ValueError("bridging_method needs the fitting net dpa4_ener; for another, set model.zbl")
        if self.use_srtab:
            raise ValueError("bridging_method gives the model a repulsive core already; leave out use_srtab")
        return self

    def check_core(self, wish: Wish | None) -> None:
        if wish and self.bridging_method:
            raise ValueError("bridging_method gives the model a repulsive core already; leave out zbl")
        super().check_core(wish)


class DPA4Potential(Fitted):
    Config = DPA4PotentialConfig
    center_share = 0.5

    def __init__(self, config: DPA4PotentialConfig, capped: bool = False, min_distance: float | None = None) -> None:
        super().__init__(config, capped, min_distance)
        assert isinstance(self.descriptor, DPA4)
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
        return changes, weights | (self.lora.state_dict(prefix="lora.") if self.lora else {})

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


def without_inner_potential(section: Keys) -> Keys:
    """Bridging may be spelt as the sum of a model and an `inner_potential`. Other sections stay as they are."""
    entries = section.get("models") if section.get("type") == "linear_ener" else None
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        return section
    inner = [each for each in entries if each.get("type") == "inner_potential"]
    if not inner:
        return section
    nets = [each for each in entries if {each.get("type"), (each.get("descriptor") or {}).get("type")} & set(NAMES)]
    if len(entries) != 2 or len(nets) != 1 or section.get("weights") != "sum":
        raise ValueError(
            'an inner_potential goes with one dpa4 model and "weights": "sum"; for any other model, set model.zbl'
        )
    if later := [key for key in inner[0] if key.startswith("fraction")]:
        raise ValueError(f"'{later[0]}' changes the result and is not implemented in dpaot")
    bridging = {new: inner[0][old] for old, new in BRIDGING_KEYS.items() if old in inner[0]}
    # Stored sections have every key, so those of the sum count only where they say something.
    of_sum = {key: value for key, value in section.items() if value and key not in ("models", "weights")}
    return nets[0] | of_sum | {"type": "dpa4", "bridging_method": "ZBL"} | bridging

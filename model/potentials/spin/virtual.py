"""The virtual-atom spin model: an ordinary model of atoms and their partners."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import model_validator
from torch import Tensor

from ....runtime.declarations import SPIN, Input, Output, Partners, magnetic_force
from ....runtime.library import limits
from ...descriptors.base import DescriptorConfig, check_types, exclusions_among, renumber_pairs
from ...graph.graph import Graph
from ...pair_terms.core import Wish
from ...potential import Potential, Tabulated
from ..fitted.config import FittedConfig
from ..fitted.potential import Fitted
from ..fitted.sel import sel_of, with_sel_values
from .keys import SpinKeys

PROTECTION = 0.01  # Angstrom; it keeps the energy finite where a partner lies on its atom
SMALL_MOMENT = 1.0  # Bohr magnetons. Tables reach down to it, and smaller ones take the slower, exact way


class VirtualSpinConfig(FittedConfig):
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        key: off for key, off in FittedConfig.UNSUPPORTED.items() if key != "spin"
    }

    spin: SpinKeys

    @property
    def inputs(self) -> tuple[Input, ...]:
        return *super().inputs, SPIN

    @property
    def outputs(self) -> tuple[Output, ...]:
        return *super().outputs, magnetic_force(self.spin.magnetic_types, by="partners")

    def check_core(self, wish: Wish | None) -> None:
        if wish:
            raise ValueError("a spin model with virtual atoms cannot have a ZBL core; leave zbl out")

    def on_points(self) -> FittedConfig:
        """Of the model that sees atoms and partners."""
        n = len(self.type_map)
        placeholders = [n + t for t in range(n) if t not in self.spin.magnetic_types]
        deleted = [*self.pair_exclude_types, *((t, u) for t in placeholders for u in range(2 * n))]
        twice = {
            key: 2 * sel for key, sel in sel_of(self.descriptor).items() if isinstance(sel, list) and len(sel) == n
        }
        descriptor = with_sel_values(self.descriptor, twice).model_dump()
        descriptor["exclude_types"] = deleted  # as in DeePMD-kit, those of the input are lost
        descriptor["env_protection"] = self.descriptor.env_protection or PROTECTION
        return FittedConfig(
            type="standard",
            type_map=[*self.type_map, *(f"{name}_spin" for name in self.type_map)],
            descriptor=descriptor,
            fitting_net=self.fitting_net.model_dump(),
            pair_exclude_types=deleted,
            atom_exclude_types=[*self.atom_exclude_types, *range(n, 2 * n)],
        )

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.spin.scheme == "native":
            raise ValueError("this model.type has no native scheme for spin; leave spin.scheme out for virtual atoms")
        if self.spin.allow_missing_label:
            raise ValueError("spin.allow_missing_label is for the scheme native; leave it out")
        if self.fitting_net.type != "ener":
            raise ValueError(f"a {self.fitting_net.type} head with spin is not implemented in dpaot")
        if self.use_srtab:
            raise ValueError("use_srtab with spin is not implemented in dpaot")
        if getattr(self.descriptor, "use_econf_tebd", False):
            raise ValueError(
                "use_econf_tebd cannot describe virtual atoms for spin, which are no elements; leave it out"
            )
        if not self.descriptor.TAKES_PARTNERS:
            raise ValueError(f"virtual atoms for spin with {self.descriptor.type} are not implemented in dpaot")
        check_types("pair_exclude_types", self.pair_exclude_types, len(self.type_map))
        check_types("atom_exclude_types", self.atom_exclude_types, len(self.type_map))
        self.spin = self.spin.settled(self.type_map)
        self.on_points()  # which checks the rest
        return self


class VirtualSpin(Fitted):
    """Its graphs hold the partners already: the engine places them, and in training `model/data/partners.py`."""

    Config = VirtualSpinConfig
    config: VirtualSpinConfig

    def __init__(self, config: VirtualSpinConfig, capped: bool = False, min_distance: float | None = None) -> None:
        super().__init__(config.on_points(), capped, min_distance)
        self.config = config

    @property
    def partners(self) -> Partners:
        scales = self.config.spin.virtual_scale
        assert isinstance(scales, list)
        types_share_a_cap = self.capped and len(self.lists[0].cap) <= 1
        return Partners(scales, has_placeholders=types_share_a_cap)

    def on_points(self) -> Fitted:
        model = Fitted(self.config.on_points(), self.capped, self._shortest_edge())
        model.load_state_dict(self.state_dict())
        return model

    def _shortest_edge(self) -> float:
        return min([limits().closest_plausible, *(SMALL_MOMENT * scale for scale in self.partners.scales if scale)])

    def tabulated(self, shortest_distance: float) -> Tabulated | None:
        return super().tabulated(min(shortest_distance, self._shortest_edge()))

    @property
    def offsets(self) -> Tensor:
        return super().offsets[: len(self.type_map)]

    def type_vectors(self) -> Tensor:
        return super().type_vectors()[: len(self.type_map)]

    @property
    def has_features(self) -> bool:
        return False

    def features_of(self, graph: Graph) -> tuple[Tensor, Tensor]:
        return Potential.features_of(self, graph)

    def check_has_features(self) -> None:
        raise ValueError("the descriptors of a spin model with virtual atoms are not implemented in dpaot")

    def check_new_types(self) -> None:
        raise ValueError("a spin model with virtual atoms cannot be given new elements; train a new model")

    def select_types(self, kept: list[int]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        config = self.config
        changes, weights = self.on_points().select_types([*kept, *(len(self.type_map) + t for t in kept)])
        changes["spin"] = config.spin.select_types(kept)
        changes["descriptor"] = self._as_given(changes["descriptor"], kept)
        return changes | exclusions_among(config, kept), weights

    def _as_given(self, of_points: DescriptorConfig, kept: list[int]) -> DescriptorConfig:
        """Undoes what `on_points` does to the descriptor's keys, so that the same input still fits the model."""
        own = self.config.descriptor
        n = len(kept)
        once = {key: sel[:n] for key, sel in sel_of(of_points).items() if isinstance(sel, list) and sel == 2 * sel[:n]}
        changes = {"env_protection": own.env_protection, "exclude_types": renumber_pairs(own.exclude_types, kept)}
        return with_sel_values(of_points, once).model_copy(update=changes)

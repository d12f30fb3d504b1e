"""How a run suits `sel` to neighbours that have partners."""

from functools import partial

from ....runtime.host.warn import warn
from ...descriptors.parts.typed_slots import TypedSlotsConfig
from ...graph.indexing import NeighborCounts
from ...potential import Potential
from ...potential_config import PotentialConfig
from ..fitted.config import FittedConfig
from ..fitted.potential import Fitted
from ..fitted.starter import FittedStarter
from ..starter import Crowds
from .virtual import VirtualSpinConfig


class VirtualSpinStarter(FittedStarter):
    def suit_new(self, config: PotentialConfig, crowds: Crowds) -> FittedConfig:
        assert isinstance(config, VirtualSpinConfig)
        if config.descriptor.exclude_types:
            warn("descriptor.exclude_types has no effect with spins, as in DeePMD-kit; use model.pair_exclude_types")
        pinned = getattr(config.fitting_net, "atom_ener", [])
        if any(pinned[t] is not None for t in config.spin.magnetic_types if t < len(pinned)):
            warn("fitting_net.atom_ener does not fix a lone magnetic atom, which has its virtual atom as a neighbour")
        return super().suit_new(config, _of_points(crowds, config, has_placeholders=False))

    def suit_adopted(self, model: Potential, wanted: PotentialConfig, crowds: Crowds) -> Fitted:
        assert model.partners is not None
        return super().suit_adopted(model, wanted, _of_points(crowds, model.config, model.partners.has_placeholders))


def _of_points(crowds: Crowds, config: PotentialConfig, has_placeholders: bool) -> Crowds:
    """An estimate, in which a partner is a neighbour wherever its atom is."""
    assert isinstance(config, VirtualSpinConfig)
    descriptor = config.descriptor

    def count(counts: NeighborCounts, cutoff: float) -> tuple[list[int], int]:
        by_type, total = counts(cutoff)
        if isinstance(descriptor, TypedSlotsConfig):
            lists_partners = isinstance(descriptor.sel, list) and len(descriptor.sel) > len(by_type)
            return (2 * by_type, 2 * total) if lists_partners else (by_type, total)
        magnetic = min(total, sum(by_type[t] for t in config.spin.magnetic_types))
        return by_type, total + 1 + (total if has_placeholders else magnetic)

    return Crowds(*(partial(count, counts) for counts in crowds))

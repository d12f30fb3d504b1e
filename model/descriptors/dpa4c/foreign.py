"""DPA-4C in DeePMD-kit's files."""

from ...foreign import Family, ForeignState
from ...plain_data import Keys
from .descriptor import DPA4C
from .edges import ChargeState, Radial
from .invariants import Invariants

# Stored tables that follow from the config.
_DERIVED = (
    "angular_channel_index",
    "angular_harmonic_index",
    "readout.gram_index",
    "readout.gram_scale",
    "readout.probe_index",
    "readout.probe_scale",
    "readout.bispectrum_coupling",
)


def _completed(section: Keys, state: ForeignState) -> Keys:
    state.discard(*_DERIVED)
    return section


FAMILY = Family(
    names={
        DPA4C: {
            "embedding": "type_embedding.adam_type_embedding",
            "radial": "",
            "pair_net": "pair_film.network",
            "invariants": "readout",
            "charge_state": "charge_spin_embedding",
        },
        ChargeState: {
            "charge": "charge_embedding.adam_type_embedding",
            "multiplicity": "spin_embedding.adam_type_embedding",
            "layers": "network.layers",
        },
        Invariants: {"alignments": "channel_alignment", "projections": "probe_projections"},
        Radial: {"omega": "radial_basis.adam_freqs", "layers": "radial_embedding.layers", "modes": "radial_mode_head"},
    },
    neutral_names=[(r"\.(radial_embedding|network)\.(\d)\.", r".\1.layers.\2.")],
    completed=_completed,
)

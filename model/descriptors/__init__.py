"""Descriptors, by their `type` in the config."""

from .base import DESCRIPTORS
from .dpa1 import DPA1
from .dpa2 import DPA2
from .dpa3 import DPA3
from .dpa4 import DPA4
from .dpa4.config import NAMES as DPA4_NAMES
from .dpa4c import DPA4C
from .dpa4c.config import NAMES as DPA4C_NAMES
from .hybrid import Hybrid
from .se_e2_a import SeE2A
from .se_e2_r import SeE2R
from .se_e3 import SeE3, SeE3Tebd

DESCRIPTORS.update(
    {
        **dict.fromkeys(("se_e2_a", "se_a"), SeE2A),
        **dict.fromkeys(("se_e2_r", "se_r"), SeE2R),
        **dict.fromkeys(("se_e3", "se_t", "se_at", "se_a_3be"), SeE3),
        "se_e3_tebd": SeE3Tebd,
        **dict.fromkeys(("se_atten", "dpa1", "se_atten_v2"), DPA1),
        "dpa2": DPA2,
        "dpa3": DPA3,
        **dict.fromkeys(DPA4_NAMES, DPA4),
        **dict.fromkeys(DPA4C_NAMES, DPA4C),
        "hybrid": Hybrid,
    }
)

__all__ = ["DESCRIPTORS"]

"""Descriptors, by their `type` in the config."""

from .base import Descriptor
from .dpa1.descriptor import DPA1
from .dpa2.descriptor import DPA2
from .dpa3.descriptor import DPA3
from .dpa4 import DPA4
from .dpa4.config import NAMES as DPA4_NAMES
from .se_e2_a.descriptor import SeE2A

DESCRIPTORS: dict[str, type[Descriptor]] = {
    **dict.fromkeys(("se_e2_a", "se_a"), SeE2A),
    **dict.fromkeys(("se_atten", "dpa1", "se_atten_v2"), DPA1),
    "dpa2": DPA2,
    "dpa3": DPA3,
    **dict.fromkeys(DPA4_NAMES, DPA4),
}

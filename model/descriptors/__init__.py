"""Descriptors, by their `type` in the config."""

from .base import Descriptor
from .dpa1 import DPA1
from .dpa2 import DPA2
from .dpa3 import DPA3
from .dpa4 import DPA4
from .dpa4.config import NAMES as DPA4_NAMES
from .se_e2_a import SeE2A

DESCRIPTORS: dict[str, type[Descriptor]] = {
    "se_e2_a": SeE2A,
    "se_a": SeE2A,
    "se_atten": DPA1,
    "dpa1": DPA1,
    "se_atten_v2": DPA1,
    "dpa2": DPA2,
    "dpa3": DPA3,
    **dict.fromkeys(DPA4_NAMES, DPA4),
}

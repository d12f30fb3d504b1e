"""Descriptors, by their `type` in the config."""

from .base import Descriptor
from .se_e2_a import SeE2A

DESCRIPTORS: dict[str, type[Descriptor]] = {"se_e2_a": SeE2A, "se_a": SeE2A}

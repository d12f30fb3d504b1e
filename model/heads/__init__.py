"""Fitting heads, by their `type` in the config. A head maps the features of an atom to its output."""

from ..descriptors.dpa4.head import GatedHead
from .base import Head
from .energy import EnergyHead
from .invariant import DosHead, PropertyHead
from .tensor import DipoleHead, PolarHead

HEADS: dict[str, type[Head]] = {
    "ener": EnergyHead,
    "dipole": DipoleHead,
    "polar": PolarHead,
    "property": PropertyHead,
    "dos": DosHead,
    "dpa4_ener": GatedHead,
    "sezm_ener": GatedHead,
}

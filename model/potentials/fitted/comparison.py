"""Whether an input describes the model in the file that a run starts from."""

import math
from typing import Any

from ...descriptors import DESCRIPTORS
from ...nn.activations import Activation
from ..starter import FREE_KEYS, differences_between
from .config import FittedConfig

# They steer training, or how numbers are stored, and do not change the function that given weights compute.
FREE_NET_KEYS = ("seed", "trainable", "trainable_ln", "precision", "use_amp", "default_chg_spin")
UNCOMPARED = (
    *FREE_KEYS,
    *FREE_NET_KEYS,
    "type_map",
    "absent_sel",
    "pins_lone_atoms",
    "n_inputs",
    "has_shifts",
    "empty_slots",
    "sel_type",
    "set_davg_zero",
    "update_residual",
    "update_residual_init",
    "fix_stat_std",
    "skip_stat",
    "srtab_floor",
    "allow_missing_label",
)
# A TensorFlow graph does not show these as its input had them: they had no effect, or went into its weights.
DECIDED_BY_A_GRAPH = (
    "tensorflow",
    "resnet_dt",
    "type_one_side",
    "tebd_dim",
    "use_tebd_bias",
    "use_econf_tebd",
    "attn",
    "attn_dotr",
    "ln_eps",
    "temperature",
    "atom_ener",
    "scale",
    "shift_diag",
)


def differences(wanted: FittedConfig, stored: FittedConfig) -> list[str]:
    own, other = wanted.model_dump(), stored.model_dump()
    if stored.srtab_floor:  # the backend that wrote it had ignored the key
        own["smin_alpha"] = other["smin_alpha"]
    if not stored.fitting_net.tensorflow and getattr(stored.descriptor, "tensorflow", None) is None:
        return differences_between(own, other, UNCOMPARED, _agree)
    descriptor = own["descriptor"]
    if "attn_layer" in descriptor and descriptor["type_embedding"] is None:  # TensorFlow adds one unasked
        descriptor["type_embedding"] = other["descriptor"]["type_embedding"]
    return differences_between(own, other, (*UNCOMPARED, *DECIDED_BY_A_GRAPH), _agree)


def _with_entries(values: list[float | None]) -> list[int]:
    return [t for t, value in enumerate(values) if value is not None]


def _agree(key: str, value: Any, other: Any) -> bool:
    if key.endswith("sel") and str(value).startswith("auto"):
        return True
    if other is None:
        return False
    if key == "type":  # two names for one descriptor
        return value in DESCRIPTORS and DESCRIPTORS[value] is DESCRIPTORS.get(other)
    if key == "use_srtab":  # the starter compares the tables themselves
        return value is not None
    if key in ("rcut", "rcut_smth", "sw_rmin", "sw_rmax", "smin_alpha"):  # a graph holds them in float32
        return value is not None and math.isclose(value, other, rel_tol=3e-7)
    if key == "activation_function":
        ours, theirs = Activation(value), Activation(other)
        return (ours.kind, ours.threshold) == (theirs.kind, theirs.threshold)
    if key == "atom_ener":  # its numbers are offsets, and no part of the equations
        return _with_entries(value) == _with_entries(other)
    if key == "exclude_types":
        return set(map(frozenset, value)) == set(map(frozenset, other))
    return False

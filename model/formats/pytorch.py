"""Finds the model in the contents of a DeePMD-kit checkpoint or frozen file."""

import json
from typing import Any

from ..foreign import ForeignState
from ..plain_data import Keys
from ..potentials import in_one_spelling
from . import names
from .found import Found
from .frozen_spin import section_of_spin_model
from .frozen_sum import section_of_sum
from .head_names import DEFAULT

# Left in the configs of old files by DeePMD-kit's own bookkeeping.
_STALE_KEYS = ("ntypes", "resuming", "mixed_types", "dim_descrpt", "embedding_width", "compress")


def state_of(contents: dict[str, Any]) -> dict[str, Any]:
    state = contents.get("model", contents)
    if not isinstance(state, dict) or "model_params" not in state.get("_extra_state", {}):
        raise ValueError("it is a PyTorch file, but not a model of dpaot or DeePMD-kit")
    return state


def _is_exportable(state: dict[str, Any]) -> bool:
    """Whether the checkpoint is from the pt-expt backend."""
    return any(key.endswith(".w") for key in state)


def progress_of(state: dict[str, Any]) -> dict[str, Any] | None:
    """How many steps are done. Only pt-expt counts them from 1."""
    progress = state["_extra_state"].get("train_infos", {})
    return {"step": int(progress["step"]) + (not _is_exportable(state))} if "step" in progress else None


def heads_of(state: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The config of each head of a checkpoint, in the order of the file."""
    parameters = state["_extra_state"]["model_params"]
    return dict(parameters.get("model_dict") or {DEFAULT: parameters})


def from_checkpoint(state: dict[str, Any], name: str) -> Found:
    heads = heads_of(state)
    if not _is_exportable(state):
        return found_in(heads[name], ForeignState(state, f"model.{name}."))
    if any(heads[name].get(key) for key in ("models", "use_srtab")) or _has_bridging(heads[name]):
        raise ValueError("a composite model of the pt-expt backend is not implemented in dpaot; train it with --pt")
    has_backbone = any(key.startswith(f"model.{name}.backbone_model.") for key in state)
    prefix = f"model.{name}.{'backbone_model.' * has_backbone}atomic_model."
    arrays = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    entries = names.in_pytorch(arrays, heads[name], "atomic_model.")
    entries["min_nbor_dist"] = state.get(f"model.{name}._min_nbor_dist")
    has_slots = any(value for key, value in arrays.items() if key.endswith("graph_lower_disabled"))
    return found_in(heads[name], ForeignState(entries), without_slots=not has_slots)


def _has_bridging(section: Keys) -> bool:
    return str(section.get("bridging_method")).lower() != "none"


def from_frozen(entries: dict[str, Any]) -> Found:
    state = ForeignState(entries)
    if isinstance(of_inner := entries.get("backbone_model.model_def_script"), str):
        return found_in(section_of_spin_model(json.loads(of_inner)), state)
    if not isinstance(entries.get("model_def_script"), str):
        raise ValueError("it is a TorchScript file, but not a DeePMD-kit model")
    if not entries["model_def_script"] and "atomic_model.weights" in entries:
        return found_in(section_of_sum(state.within("atomic_model")), state)
    return found_in(json.loads(entries["model_def_script"]), state)


def _fresh(section: dict[str, Any], *stale: str) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in (*_STALE_KEYS, *stale)}


def found_in(section: dict[str, Any], root: ForeignState, without_slots: bool = False) -> Found:
    """`without_slots`: where it can, pt-expt runs a descriptor on all edges, with neither a cap nor empty slots."""
    section = in_one_spelling(section)
    inner = root.within("backbone_model") if root.within("backbone_model").names() else root  # of a spin model
    section, capped = _completed(section, inner.within("atomic_model"), without_slots)
    return Found(section, inner.within("atomic_model"), root.get("min_nbor_dist"), capped)


def _completed(section: Keys, state: ForeignState, without_slots: bool = False) -> tuple[Keys, bool]:
    """The section as the file's backend understood it, and whether `sel` is a cap."""
    section = _fresh(section, "lora")  # its corrections go into the weights
    kind = section.get("type", "standard")
    if kind == "pairtab":
        return section, True
    if kind == "linear_ener":
        models = [_completed(each, state.within(f"models.{k}"))[0] for k, each in enumerate(section["models"])]
        return section | {"models": models}, True
    if section.get("use_srtab"):
        section |= {"smin_alpha": 0.1, "srtab_floor": True}  # whatever the input said
        state = state.within("models.0")

    capped = is_standard = kind in ("standard", "spin")
    descriptor = _descriptor({"type": kind} | (section.get("descriptor") or {}), state.within("descriptor"))
    if without_slots and (on_all_edges := names.family_of(descriptor["type"]).without_slots(descriptor)):
        descriptor, capped = on_all_edges, False

    head = _fresh(section.get("fitting_net") or {}, "type_map", "exclude_types")
    if is_standard:
        head = {"neuron": [128, 128, 128]} | head | state.within("fitting_net").settings("neuron", "resnet_dt")
    return section | {"descriptor": descriptor, "fitting_net": head}, capped


def _descriptor(section: Keys, state: ForeignState) -> Keys:
    section = _fresh(section, "type_map")
    if section["type"] != "hybrid":
        return names.family_of(section["type"]).completed(section, state)
    parts = [_descriptor(each, state.within(f"descrpt_list.{k}")) for k, each in enumerate(section["list"])]
    return section | {"list": parts}

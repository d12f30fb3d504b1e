"""Builds a model from the contents of a DeePMD-kit checkpoint or frozen file."""

import json
from typing import Any

from ..descriptors import DESCRIPTORS, DPA1
from ..foreign import ForeignState
from ..potentials.fitted.config import ModelConfig
from ..potentials.fitted.potential import Model
from ..schema import parse
from . import names
from .found import known_distance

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
    """The config of each head of a checkpoint."""
    parameters = state["_extra_state"]["model_params"]
    return dict(sorted((parameters.get("model_dict") or {"Default": parameters}).items()))


def from_checkpoint(state: dict[str, Any], head: str | None) -> Model:
    heads = heads_of(state)
    wanted = head or "Default"
    aliased = [name for name, section in heads.items() if wanted in section.get("model_branch_alias", ())]
    name = wanted if wanted in heads else next(iter(aliased), None)
    if name is None:
        problem = f"it has no head '{head}'" if head else "it is a multi-task model"
        raise ValueError(f"{problem}; choose one of its heads with head= or --head: {', '.join(heads)}")
    if not _is_exportable(state):
        return build(heads[name], ForeignState(state, f"model.{name}."))
    prefix = f"model.{name}.atomic_model."
    arrays = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    entries = names.in_pytorch(arrays, heads[name], "atomic_model.")
    entries["min_nbor_dist"] = state.get(f"model.{name}._min_nbor_dist")
    has_slots = any(value for key, value in arrays.items() if key.endswith("graph_lower_disabled"))
    return build(heads[name], ForeignState(entries), without_slots=not has_slots)


def from_frozen(entries: dict[str, Any]) -> Model:
    if not isinstance(entries.get("model_def_script"), str):
        raise ValueError("it is a TorchScript file, but not a DeePMD-kit model")
    return build(json.loads(entries["model_def_script"]), ForeignState(entries))


def _fresh(section: dict[str, Any], *stale: str) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in (*_STALE_KEYS, *stale)}


def _can_drop_slots(name: str, descriptor: dict[str, Any]) -> bool:
    if name != "dpa2" or descriptor["repinit"].get("use_three_body"):
        return name == "dpa1"
    if not all(descriptor[part].get("set_davg_zero", True) for part in ("repinit", "repformer")):
        raise ValueError("DPA-2 of the pt-expt backend with set_davg_zero false is not implemented in dpaot")
    return True


def build(section: dict[str, Any], root: ForeignState, without_slots: bool = False) -> Model:
    """`without_slots`: where it can, pt-expt runs a descriptor on all edges, with neither a cap nor empty slots."""
    state = root.within("atomic_model")
    section = _fresh(section)
    descriptor = _fresh(section.get("descriptor") or {}, "type_map")
    is_standard = section.get("type", "standard") == "standard"
    if kind := DESCRIPTORS.get(descriptor.get("type", section.get("type", ""))):
        descriptor = kind.import_config(descriptor, state.within("descriptor"))
    without_slots = without_slots and kind is not None and _can_drop_slots(kind.NAME, descriptor)
    if without_slots and kind is DPA1:
        descriptor["empty_slots"] = False
    head = _fresh(section.get("fitting_net") or {}, "type_map", "exclude_types")
    if is_standard:
        head = {"neuron": [128, 128, 128], **head, **state.within("fitting_net").settings("neuron", "resnet_dt")}
    config = parse(ModelConfig, {**section, "descriptor": descriptor, "fitting_net": head}, "its config", "model")

    model = Model(config, is_standard and not without_slots, known_distance(root.get("min_nbor_dist")))
    state.within("descriptor").load_tree(model.descriptor)
    model.head.import_weights(state)
    if leftovers := state.leftovers():
        raise ValueError(f"it has weights that dpaot would not use, such as {leftovers[0]}")
    return model

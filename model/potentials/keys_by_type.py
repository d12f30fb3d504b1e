"""What a plain `model` section says type by type, before its types have names."""

from ..descriptors import DESCRIPTORS
from ..descriptors.parts.typed_slots import TypedSlots
from ..plain_data import SEL_TYPE_NAMES, Keys, section_at


def length_of_sel(model: Keys) -> int | None:
    """The number of types, if `sel` tells. With spins it may list the partners too."""
    return None if model.get("spin") else _length_by_type(model)


def _length_by_type(model: Keys) -> int | None:
    """Only some descriptors have a number for each type; the others add a list up."""
    for descriptor in _descriptors_in(model):
        sel, kind = descriptor.get("sel"), DESCRIPTORS.get(str(descriptor.get("type")))
        if kind and issubclass(kind, TypedSlots) and isinstance(sel, list) and sel:
            return len(sel)
    return None


def _sections(entries: object) -> list[Keys]:
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []


def _descriptors_in(model: Keys) -> list[Keys]:
    """With the parts of a hybrid, and those of the models of a sum."""
    descriptor = section_at(model, "descriptor")
    of_models = [each for part in _sections(model.get("models")) for each in _descriptors_in(part)]
    return [descriptor, *_sections(descriptor.get("list")), *of_models]


def key_by_type(model: Keys) -> str | None:
    """A key of the input whose meaning depends on the order of the types."""
    if _length_by_type(model):
        return "descriptor.sel"
    if any(descriptor.get("exclude_types") for descriptor in _descriptors_in(model)):
        return "descriptor.exclude_types"
    for key in ("use_srtab", "models", "pair_exclude_types", "atom_exclude_types", "preset_out_bias"):
        if model.get(key):
            return f"model.{key}"
    spin = section_at(model, "spin")
    if isinstance(spin.get("use_spin"), list) and not all(isinstance(each, str) for each in spin["use_spin"]):
        return "spin.use_spin"
    if isinstance(spin.get("virtual_scale"), list) and len(spin["virtual_scale"]) > 1:
        return "spin.virtual_scale"
    fitting = section_at(model, "fitting_net")
    for key in ("atom_ener", "scale"):
        if isinstance(fitting.get(key), list) and fitting[key]:
            return f"fitting_net.{key}"
    for key in SEL_TYPE_NAMES:
        if fitting.get(key) is not None:
            return f"fitting_net.{key}"
    return None

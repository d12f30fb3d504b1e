"""The config of a `linear_ener` model in a .pth. DeePMD-kit leaves it out, but the modules keep their settings."""

from itertools import count, takewhile

from ..descriptors.dpa1.descriptor import DPA1Config
from ..foreign import ForeignState
from ..heads.energy import EnergyConfig
from ..plain_data import Keys

_OTHER_NAMES = {"attn_dim": "attn", "smooth": "smooth_type_embedding"}


def section_of_sum(state: ForeignState) -> Keys:
    """`state` is that of the atomic model."""
    parts = takewhile(lambda part: part.get("type_map"), (state.within(f"models.{k}") for k in count()))
    atoms = state.get("atom_excl.type_mask")
    return {
        "type": "linear_ener",
        **state.settings("type_map", "weights"),
        "models": [_section_of(part) for part in parts],
        "pair_exclude_types": _excluded_pairs(state.within("pair_excl")),
        "atom_exclude_types": [] if atoms is None else (atoms == 0).nonzero().flatten().tolist(),
    }


def _section_of(state: ForeignState) -> Keys:
    if state.get("tab_data") is not None:
        return {"type": "pairtab", **state.settings("type_map", "tab_file", "rcut", "sel")}
    descriptor, head = state.within("descriptor"), state.within("fitting_net")
    block = descriptor.within("se_atten")
    if block.get("sel") is None:
        raise ValueError("DeePMD-kit froze this sum of models without its config; use the checkpoint model.ckpt.pt")
    keys = {*DPA1Config.model_fields, *DPA1Config.UNSUPPORTED, *_OTHER_NAMES} - {"seed"}
    settings = {
        _OTHER_NAMES.get(key, key): x for key, x in (descriptor.settings(*keys) | block.settings(*keys)).items()
    }
    of_head = head.settings(*EnergyConfig.model_fields.keys() - {"seed"})
    if any(head.get("remove_vaccum_contribution") or ()):
        of_head["atom_ener"] = [0.0 if is_pinned else None for is_pinned in head.get("remove_vaccum_contribution")]
    return {
        "type_map": state.get("type_map"),
        "descriptor": settings | {"type": "se_atten", "exclude_types": _excluded_pairs(block.within("emask"))},
        "fitting_net": of_head,
    }


def _excluded_pairs(mask: ForeignState) -> list[list[int]]:
    """A mask has a row and a column for padding atoms too."""
    if mask.get("type_mask") is None:
        return []
    size = mask.get("ntypes") + 1
    return (mask.get("type_mask").view(size, size)[:-1, :-1] == 0).triu().nonzero().tolist()

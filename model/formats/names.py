"""The one map from dpaot's names for weights to DeePMD-kit's. Each family of descriptors adds its part."""

import re
from typing import Any

from torch import nn

from ..descriptors import DESCRIPTORS
from ..descriptors.dpa1 import foreign as dpa1
from ..descriptors.dpa2 import foreign as dpa2
from ..descriptors.dpa3 import foreign as dpa3
from ..descriptors.dpa4 import foreign as dpa4
from ..descriptors.dpa4c import foreign as dpa4c
from ..descriptors.hybrid import Hybrid
from ..descriptors.parts.environment import Environment
from ..descriptors.parts.three_body import ThreeBody
from ..descriptors.parts.two_body import TwoBody
from ..descriptors.parts.type_embedding import TypeEmbedding
from ..descriptors.se_e2_a import foreign as se_e2_a
from ..descriptors.se_e2_r import foreign as se_e2_r
from ..descriptors.se_e3 import foreign as se_e3
from ..foreign import Family, Names
from ..plain_data import Keys
from ..potentials.fitted.potential import Fitted

FAMILIES = {  # by `Descriptor.NAME`
    "se_e2_a": se_e2_a.FAMILY,
    "se_e2_r": se_e2_r.FAMILY,
    "se_e3": se_e3.FAMILY,
    "se_e3_tebd": se_e3.TYPED_FAMILY,
    "dpa1": dpa1.FAMILY,
    "dpa2": dpa2.FAMILY,
    "dpa3": dpa3.FAMILY,
    "dpa4": dpa4.FAMILY,
    "dpa4c": dpa4c.FAMILY,
}
_SHARED_NAMES: Names = {
    Fitted: {"head": ""},
    Hybrid: {"members": "descrpt_list"},
    ThreeBody: {"net": "filter_layers", "type_net": "filter_layers_strip"},
    TwoBody: {"net": "filter_layers", "type_net": "filter_layers_strip"},
    TypeEmbedding: {"linear": "embedding.embedding_net.layers.0"},
}

# From a name below the atomic model in a backend-neutral file or a pt-expt checkpoint, to that in the PyTorch backend.
_NEUTRAL_NAMES = (
    (r"\._module_(networks|layers)\.", r".\1."),
    (r"\.w$", ".matrix"),
    (r"\.b$", ".bias"),
    (r"^tab\.tab_", "tab_"),
    (r"\.davg$", ".mean"),
    (r"\.dstd$", ".stddev"),
    (r"^fitting(_net)?\.nets\.", "fitting_net.filter_layers."),
    (r"^fitting\.", "fitting_net."),
    (r"\.embeddings(_strip)?\.", r".filter_layers\1."),
    (r"\.(type|chg|spin)_embedding\.embedding(_net)?\.layers\.", r".\1_embedding.embedding.embedding_net.layers."),
    (r"\.(repformer|repflow)_layers\.", ".layers."),
)


def family_of(descriptor_type: object) -> Family:
    """One without any rules, for a type that is unknown."""
    kind = DESCRIPTORS.get(str(descriptor_type))
    return FAMILIES.get(kind.NAME, Family()) if kind else Family()


def foreign_name(module: nn.Module, name: str) -> str:
    """The PyTorch backend's name for a parameter or a submodule. It is empty if it adds no level."""
    for names in (_SHARED_NAMES, *(family.names for family in FAMILIES.values())):
        for kind in type(module).__mro__:
            if name in names.get(kind, ()):
                return names[kind][name]
    return "" if isinstance(getattr(module, name), Environment) else name


def in_pytorch(arrays: dict[str, Any], section: Keys, prefix: str) -> dict[str, Any]:
    """The arrays of the model that `section` describes, under `prefix` and the PyTorch backend's names."""
    weights = {name: value for name, value in arrays.items() if "graph_lower_disabled" not in name}  # a setting
    return {prefix + _in_model(name, section): value for name, value in weights.items()}


def _in_model(name: str, section: Keys) -> str:
    if match := re.fullmatch(r"(models\.(\d+)\.)(.*)", name):
        own = section["models"][int(match[2])] if "models" in section else section
        return match[1] + _in_model(match[3], own)
    for pattern, replacement in _NEUTRAL_NAMES:
        name = re.sub(pattern, replacement, name)
    descriptor = section.get("descriptor") or {}
    if match := re.fullmatch(r"descriptor\.(?:descrpt_)?list\.(\d+)\.(.*)", name):
        own = _in_family(f"descriptor.{match[2]}", descriptor["list"][int(match[1])].get("type"))
        return own.replace("descriptor.", f"descriptor.descrpt_list.{match[1]}.", 1)
    return _in_family(name, descriptor.get("type", section.get("type")))


def _in_family(name: str, descriptor_type: object) -> str:
    for pattern, replacement in family_of(descriptor_type).neutral_names:
        name = re.sub(pattern, replacement, name)
    return name

"""The one map from dpaot's names for weights to DeePMD-kit's. Each family of descriptors adds its part."""

import re
from typing import Any

from torch import nn

from ..descriptors import DESCRIPTORS
from ..descriptors.dpa1 import foreign as dpa1
from ..descriptors.dpa2 import foreign as dpa2
from ..descriptors.dpa3 import foreign as dpa3
from ..descriptors.dpa4 import foreign as dpa4
from ..descriptors.parts.environment import Environment
from ..descriptors.parts.two_body import TwoBody
from ..descriptors.parts.type_embedding import TypeEmbedding
from ..descriptors.se_e2_a import foreign as se_e2_a
from ..foreign import Family, Names
from ..plain_data import Keys
from ..potentials.fitted.potential import Fitted

FAMILIES = {  # by `Descriptor.NAME`
    "se_e2_a": se_e2_a.FAMILY,
    "dpa1": dpa1.FAMILY,
    "dpa2": dpa2.FAMILY,
    "dpa3": dpa3.FAMILY,
    "dpa4": dpa4.FAMILY,
}
_SHARED_NAMES: Names = {
    Fitted: {"head": ""},
    TwoBody: {"net": "filter_layers", "type_net": "filter_layers_strip"},
    TypeEmbedding: {"linear": "embedding.embedding_net.layers.0"},
}

# From a name below the atomic model in a backend-neutral file or a pt-expt checkpoint, to that in the PyTorch backend.
_NEUTRAL_NAMES = (
    (r"\._module_(networks|layers)\.", r".\1."),
    (r"\.w$", ".matrix"),
    (r"\.b$", ".bias"),
    (r"\.davg$", ".mean"),
    (r"\.dstd$", ".stddev"),
    (r"^fitting(_net)?\.nets\.", "fitting_net.filter_layers."),
    (r"^fitting\.", "fitting_net."),
    (r"\.embeddings(_strip)?\.", r".filter_layers\1."),
    (r"\.type_embedding\.embedding(_net)?\.layers\.", ".type_embedding.embedding.embedding_net.layers."),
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
    family = family_of((section.get("descriptor") or {}).get("type", section.get("type")))
    renamed = {}
    for name, value in arrays.items():
        for pattern, replacement in (*_NEUTRAL_NAMES, *family.neutral_names):
            name = re.sub(pattern, replacement, name)
        if "graph_lower_disabled" not in name:  # a setting, not a weight
            renamed[prefix + name] = value
    return renamed

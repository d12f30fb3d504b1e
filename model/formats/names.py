"""The names that weights have in backend-neutral files and pt-expt checkpoints, and in the PyTorch backend."""

import re
from typing import Any

from ..descriptors import DESCRIPTORS

# (pattern, replacement), applied in this order to a name below the atomic model.
_FOR_ALL = (
    (r"\._module_(networks|layers)\.", r".\1."),
    (r"\.w$", ".matrix"),
    (r"\.b$", ".bias"),
    (r"\.davg$", ".mean"),
    (r"\.dstd$", ".stddev"),
    (r"^fitting(_net)?\.nets\.", "fitting_net.filter_layers."),
    (r"^fitting\.", "fitting_net."),
    (r"\.embeddings(_strip)?\.", r".filter_layers\1."),
    (r"(\.hidden_layers\.\d+)\.(matrix|bias)$", r"\1.linear.\2"),
    (r"\.type_embedding\.embedding(_net)?\.layers\.", ".type_embedding.embedding.embedding_net.layers."),
    (r"\.(repformer|repflow)_layers\.", ".layers."),
)
_BY_DESCRIPTOR = {
    "se_e2_a": [(r"^descriptor\.", "descriptor.sea.")],
    "dpa1": [
        (r"^descriptor\.attention_layers\.", "descriptor.dpa1_attention."),
        (r"^descriptor\.(?!type_embedding\.|se_atten\.)", "descriptor.se_atten."),
    ],
    "dpa2": [(r"\.(repinit|repinit_three_body|repformers)_variable\.", r".\1.")],
    "dpa3": [(r"\.repflow_variable\.", ".repflows.")],
}
# What pt-expt saves although it follows from the config.
_NO_WEIGHTS = re.compile(
    r"graph_lower_disabled|_index_m$|degree_index_full|rotate_inv_rescale_full|projector\.(to|from)_grid_mat"
)


def in_pytorch(arrays: dict[str, Any], section: dict[str, Any], prefix: str) -> dict[str, Any]:
    """The arrays of the model that `section` describes, under `prefix` and the PyTorch backend's names."""
    kind = DESCRIPTORS.get((section.get("descriptor") or {}).get("type", ""))
    rules = [*_FOR_ALL, *_BY_DESCRIPTOR.get(kind.NAME if kind else "", [])]
    renamed = {}
    for name, value in arrays.items():
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        if not _NO_WEIGHTS.search(name):
            renamed[prefix + name] = value
    return renamed

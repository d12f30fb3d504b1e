"""DPA-2 in DeePMD-kit's files."""

from torch import Tensor

from ...foreign import Family, ForeignState
from ...plain_data import Keys
from .descriptor import DPA2
from .repformer import EdgeAttention, NodeAttention, Repformer


def _completed(section: Keys, state: ForeignState) -> Keys:
    block = state.within("repinit")
    table = block.get("compress_data.0")
    if isinstance(table, Tensor) and table.numel():
        raise ValueError("it is a compressed DPA-2 model, which is not implemented in dpaot; use the uncompressed one")
    repinit = section.get("repinit", {}) | {"set_davg_zero": not block.take("mean").any()}
    return section | {"repinit": repinit}


def _without_slots(section: Keys) -> Keys | None:
    if section["repinit"].get("use_three_body"):
        return None
    if not all(section[part].get("set_davg_zero", True) for part in ("repinit", "repformer")):
        raise ValueError("DPA-2 of the pt-expt backend with set_davg_zero false is not implemented in dpaot")
    return section


FAMILY = Family(
    names={
        DPA2: {
            "two_body": "repinit",
            "three_body": "repinit_three_body",
            "environment": "repformers",
            "to_node": "g1_shape_tranform",
            "type_to_node": "tebd_transform",
            "to_edge": "repformers.g2_embd",
            "layers": "repformers.layers",
        },
        EdgeAttention: {
            "query_key": "attn2g_map.mapqk",
            "value": "attn2_mh_apply.mapv",
            "output": "attn2_mh_apply.head_map",
            "norm": "attn2_lm",
        },
        NodeAttention: {"query": "mapq", "key_value": "mapkv", "output": "head_map"},
        Repformer: {
            "node_self": "g1_self_mlp",
            "convolution": "proj_g1g2",
            "node_mix": "linear1",
            "node_attention": "loc_attn",
            "edge_self": "linear2",
            "node_product": "proj_g1g1g2",
            "edge_attention": "",
            "node_update": "g1_residual",
            "edge_update": "g2_residual",
        },
    },
    neutral_names=[(r"\.(repinit|repinit_three_body|repformers)_variable\.", r".\1.")],
    completed=_completed,
    without_slots=_without_slots,
)

"""DPA-3 in DeePMD-kit's files."""

from ...foreign import Family
from .descriptor import DPA3, OneHotChargeSpin
from .repflow import Repflow

FAMILY = Family(
    names={
        DPA3: {
            "environment": "repflows",
            "layers": "repflows.layers",
            "to_edge": "repflows.edge_embd",
            "to_angle": "repflows.angle_embd",
            "charge_spin": "",
        },
        OneHotChargeSpin: {"charge": "chg_embedding", "multiplicity": "spin_embedding", "mix": "mix_cs_mlp"},
        Repflow: {
            "node_self": "node_self_mlp",
            "node_sym": "node_sym_linear",
            "node_edge": "node_edge_linear",
            "edge_self": "edge_self_linear",
            "edge_angle": "edge_angle_linear1",
            "edge_from_angles": "edge_angle_linear2",
            "angle_self": "angle_self_linear",
            "compress_n": "a_compress_n_linear",
            "compress_e": "a_compress_e_linear",
            "node_update": "n_residual",
            "edge_update": "e_residual",
            "angle_update": "a_residual",
        },
    },
    neutral_names=[(r"\.repflow_variable\.", ".repflows.")],
)

"""DPA-4 in DeePMD-kit's files."""

import re

from ...foreign import Family, ForeignState
from ...plain_data import Keys
from .convolution import Attention, Convolution
from .descriptor import DPA4, Block, TabledChargeSpin
from .edges import EdgeFeatures
from .grid import FeedForward, GridNet, MessageProduct, ScalarFeedForward
from .head import GatedNet
from .layers import EquivariantNorm, RMSNorm
from .lora import correction
from .seed import Seed
from .so2 import Messages, SO2Linear
from .spin import NativeSpin

# Parts of the names of stored tables that follow from the config, or are unused.
_DERIVED = (
    "expand_index",
    "balance_weight",
    "m0_idx",
    "pos_indices",
    "neg_indices",
    "kernel_compact_index",
    "kernel_dense_index",
    "descriptor.gie.",
    "descriptor.wigner_calc.",
    "version_tensor",
    "_index_m",
    "degree_index_full",
    "rotate_inv_rescale_full",
    "projector.to_grid_mat",
    "projector.from_grid_mat",
    "dens_force_rmsd",
    "spin_mask",
)
_GAMMA = "env_seed_embedding.spin_scale"


def _completed(section: Keys, state: ForeignState) -> Keys:
    version = state.get("version_tensor")
    if version is None or float(version) < 1.1 - 1e-6:
        raise ValueError("its DPA-4 is older than version 1.1, whose equations dpaot implements; train it again")
    state.discard_containing(*_DERIVED)
    if float(version) < 1.2 - 1e-6 and (root := state.get(_GAMMA)) is not None:
        state.replace(_GAMMA, root.square())
        state.replace("version_tensor", version.new_tensor(1.2))  # so that it is never squared twice
    _add_corrections(state)
    return section


def _add_corrections(state: ForeignState) -> None:
    """Those of a run with LoRA, which leaves a plain model."""
    for name in state.names():
        match = re.fullmatch(r"(.*)\.A(_by_l|_m0|_m\.\d+)", name)
        if match is None or state.get(name) is None:
            continue
        module, ending = state.within(match[1]), match[2]
        weight_name = "weight" + ending.removeprefix("_by_l")
        weight, down = module.take(weight_name), module.take(f"A{ending}")
        if weight.dim() < 2 or down.shape[:-2] + down.shape[-1:] != weight.shape[:-1] or down.dim() < 2:
            raise ValueError(f"{module.prefix}A{ending} does not fit the shape of {weight_name}")
        up = module.take(f"B{ending}", (*weight.shape[:-2], weight.shape[-1], down.shape[-2]))
        module.replace(weight_name, weight + correction(down, up, float(module.take("lora_scaling", ()))))
        module.replace(f"A{ending}", None)  # so that it is never added twice


FAMILY = Family(
    names={
        DPA4: {"edges": "", "seed": "", "spin": "", "read_out": "output_ffn", "charge_spin": "charge_spin_embedding"},
        Attention: {
            "norm": "attn_qk_norm",
            "Wq": "attn_q_proj.weight",
            "Wk": "attn_k_proj.weight",
            "w_logit": "adamw_attn_logit_w",
            "zeta": "adamw_attn_z_bias_raw",
            "gate_norm": "attn_output_gate_norm",
            "w_gate": "adamw_attn_gate_w",
        },
        Block: {"conv": "so2_conv", "post_norm": "post_so2_norm", "norms": "pre_ffn_norms"},
        Convolution: {
            "mix_in": "pre_focus_mix",
            "mix_out": "post_focus_mix",
            "messages": "",
            "attention": "",
            "focus_norm": "focus_compete_norm",
            "w_focus": "adamw_focus_compete_w",
            "product": "message_node_grid_product",
        },
        EdgeFeatures: {
            "embedding": "type_embedding.adam_type_embedding",
            "omega": "radial_basis.adam_freqs",
            "net": "radial_embedding.net",
        },
        EquivariantNorm: {"gain": "adam_scale"},
        FeedForward: {"W_1": "so3_linear_1.weight", "W_2": "so3_linear_2.weight", "net": "act"},
        GatedNet: {"hidden": "networks.0.hidden_layers", "last": "networks.0.output_layer"},
        GridNet: {
            "W_gate": "scalar_gate.weight",
            "W_route": "grid_op.router.weight",
            "W_o": "grid_op.out_proj.weight",
            "W_left": "grid_op.left_proj.weight",
            "W_right": "grid_op.right_proj.weight",
        },
        MessageProduct: {
            "W_expand": "frame_expand.weight",
            "W_contract": "frame_contract.weight",
            "scale": "residual_scale",
            "net": "",
        },
        Messages: {
            "W_radial": "radial_hidden_proj.weight",
            "W_mix": "radial_degree_mixer.weight",
            "basis": "radial_degree_mixer.channel_basis",
            "linears": "so2_linears",
            "W_gates": "non_linearities.{}.gate_linear.weight",
        },
        NativeSpin: {
            "W_m1": "spin_embedding.mag_layer1.matrix",
            "W_m2": "spin_embedding.mag_layer2.matrix",
            "W_own": "spin_embedding.adam_spin_vec_weight",
            "W_nbr": "spin_embedding.adam_spin_nbr_weight",
            "gamma": _GAMMA,
        },
        RMSNorm: {"gain": "adam_scale"},
        SO2Linear: {"W0": "weight_m0", "UV": "weight_m"},
        ScalarFeedForward: {"W_1": "so3_linear_1.weight", "W_2": "so3_linear_2.weight"},
        Seed: {
            "embedding": "env_seed_embedding.env_type_embed.adam_type_embedding",
            "Wa": "env_seed_embedding.rbf_proj_layer1.matrix",
            "Wb": "env_seed_embedding.rbf_proj_layer2.matrix",
            "Wc": "env_seed_embedding.g_layer1.matrix",
            "Wd": "env_seed_embedding.g_layer2.matrix",
            "We": "env_seed_embedding.output_proj.matrix",
            "scale_norm": "film_scale_norm",
            "log_scale": "film_scale_strength_log",
            "shift_norm": "film_shift_norm",
            "log_shift": "film_shift_strength_log",
        },
        TabledChargeSpin: {
            "charge": "charge_embedding.adam_type_embedding",
            "multiplicity": "spin_embedding.adam_type_embedding",
            "mix": "mix_layer",
        },
    },
    neutral_names=[(r"(\.hidden_layers\.\d+)\.(matrix|bias)$", r"\1.linear.\2")],
    completed=_completed,
)

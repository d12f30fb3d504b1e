"""Small spin models, and frames with spins."""

import numpy as np
from support import random_frame

from dpaot.model.potentials import build, parse_model

VIRTUAL = {"use_spin": [True, False], "virtual_scale": 0.3}
DPA3 = {"type": "dpa3", "repflow": {"n_dim": 8, "e_dim": 4, "a_dim": 4, "nlayers": 2, "e_rcut": 3.5, "e_rcut_smth": 1}}
DPA3["repflow"] |= {
    "e_sel": 80,
    "a_rcut": 2.5,
    "a_rcut_smth": 1,
    "a_sel": 40,
    "axis_neuron": 2,
    "smooth_edge_update": True,
}
DPA4 = {"rcut": 3.5, "channels": 4, "lmax": 1, "n_blocks": 1, "precision": "float64", "seed": 1}


def spin_section(scheme):
    """The `model` of an input, with the types O, which is magnetic, and H."""
    common = {"type_map": ["O", "H"], "fitting_net": {"neuron": [8], "precision": "float64", "seed": 2}}
    if scheme == "native":
        return common | {"type": "dpa4", "descriptor": DPA4, "spin": {"scheme": "native", "use_spin": ["O"]}}
    plain = {"type": "se_e2_a", "sel": [20, 20], "rcut": 3.5, "neuron": [4, 8], "axis_neuron": 2}
    attention = plain | {"type": "se_atten", "sel": 60, "attn": 4, "attn_layer": 1}
    return common | {
        "descriptor": {"se_e2_a": plain, "dpa1": attention, "dpa3": DPA3}[scheme] | {"seed": 1},
        "spin": VIRTUAL,
    }


def spin_model(scheme):
    model = build(parse_model(spin_section(scheme), "test"))
    random = np.random.default_rng(0)
    for weight in model.parameters():
        if not weight.any():  # or else native spins would do nothing
            weight.detach().copy_(weight.new_tensor(random.normal(0, 0.1, weight.shape)))
    return model


def spin_frame(seed, n=8):
    """The arguments of `evaluate`."""
    coords, types, box = random_frame(seed, n=n, side=4.6, closest=1.2)
    return {"coords": coords, "types": types, "box": box, "spin": np.random.default_rng(seed).normal(size=(n, 3))}

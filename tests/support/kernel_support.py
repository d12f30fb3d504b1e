"""Models that between them take every branch of the Triton kernels."""

import numpy as np
import torch
from compact_support import ANGULAR, compact_model
from composite_support import TABULATED, composite_model
from support import model_file, new_model

from dpaot.model import load

DPA4 = {"type": "dpa4", "rcut": 4.0, "channels": 4, "lmax": 1, "n_blocks": 1, "mixing_layers": 2, "ffn_neurons": 4}
MODELS = {
    "se_e2_a": new_model,
    "float32": lambda: new_model().in_precision("float32"),
    "one element": lambda: new_model(type_map=["O"]),
    "vacuum": lambda: new_model(fitting_net={"numb_fparam": 1, "atom_ener": [0.0, None], "neuron": [4, 8]}),
    "widening": lambda: new_model(fitting_net={"neuron": [70, 140, 140], "activation_function": "gelu"}),
    "factored": lambda: new_model(fitting_net={"neuron": [160, 160]}).in_precision("float32"),
    "deleted": lambda: new_model({"sel": [3, 20]}, capped=True, pair_exclude_types=[(0, 1)]),
    "core": lambda: new_model(zbl=1.6),
    "table in a core": lambda: composite_model("srtab with exclusions").with_core(1.2),
    "dpa4c with a core": lambda: compact_model(zbl=1.6),
    "dpa4c of degree 4": lambda: compact_model({"lmax": 4, "channels": 32, "radial_modes": 2}, {"numb_aparam": 1}),
    "dpa4c with angular widths": lambda: compact_model(ANGULAR),
    "dpa4": lambda: new_model(DPA4 | {"precision": "float64"}),
}


def model_named(name):
    if name in TABULATED:
        return composite_model(name, capped=True)
    return MODELS[name]() if name in MODELS else load(model_file(name))


def star(model, counts, closest=0.9):
    """Centres with these numbers of neighbours, among themselves and some ghosts."""
    random, n_atoms, n_edges = np.random.default_rng(0), len(counts) + 5, sum(counts)
    directions = random.normal(size=(n_edges, 3))
    lengths = random.permutation(np.linspace(closest, model.cutoff, n_edges, endpoint=False))
    arrays = (
        np.arange(n_atoms) % len(model.type_map),
        np.repeat(np.arange(len(counts)), counts),
        random.integers(n_atoms, size=n_edges),
        directions / np.linalg.norm(directions, axis=1, keepdims=True) * lengths[:, None],
        random.normal(size=(len(counts), sum(each.width for each in model.config.inputs))),
    )
    return tuple(map(torch.from_numpy, arrays))

"""Pair tables, and narrow models that are put together from parts."""

import tempfile

import numpy as np
import torch

from dpaot.model.descriptors.parts.environment import Environment
from dpaot.model.pair_terms.table import PairTable
from dpaot.model.pair_terms.table_file import read_splines
from dpaot.model.potentials import build, parse_model

NAMES = ["O", "H", "C"]
NET = {"neuron": [8, 8], "seed": 2}
EMBEDDING = {"rcut": 4.0, "rcut_smth": 1.0, "neuron": [4, 8], "seed": 1}
SE_E2_A = {"type": "se_e2_a", "sel": [5, 9, 4], **EMBEDDING}
RADIAL = {"type": "se_e2_r", "sel": [4, 3, 5], **EMBEDDING, "rcut": 3.4}
ANGULAR = {"type": "se_e3", "sel": [3, 4, 2], **EMBEDDING, "rcut": 3.0}
DPA1 = {"type": "se_atten_v2", "attn_layer": 0, "sel": 14, **EMBEDDING}
FLOW = {"e_rcut": 3.5, "e_rcut_smth": 2.0, "e_sel": 12, "a_rcut": 2.8, "a_rcut_smth": 2.0, "a_sel": 6}
DPA3 = {"type": "dpa3", "seed": 1, "repflow": FLOW | {"nlayers": 2, "n_dim": 4, "e_dim": 4, "a_dim": 4}}
DPA3["repflow"]["smooth_edge_update"] = True
DPA4C = {"type": "dpa4c", "rcut": 3.8, "channels": 8, "n_radial": 6, "precision": "float64", "seed": 1}
SRTAB = {"use_srtab": "table.txt", "sw_rmin": 0.9, "sw_rmax": 1.7, "smin_alpha": 0.2}
PAIRTAB = {"type": "pairtab", "tab_file": "table.txt", "rcut": 4.6, "sel": 25}


def standard(descriptor, fitting_net=(), **model):
    return {"descriptor": descriptor, "fitting_net": NET | dict(fitting_net), **model}


def hybrid(*parts):
    return {"type": "hybrid", "list": list(parts)}


def weighted(*models, **model):
    return {"type": "linear_ener", "models": list(models), "weights": [0.7, -1.3, 0.4][: len(models)], **model}


EXCLUSIONS = {"pair_exclude_types": [[0, 1]], "atom_exclude_types": [2]}
TABULATED = {  # those that have a fused program
    "se_e2_r": standard(RADIAL | {"exclude_types": [[1, 2]], "env_protection": 0.1}, {"atom_ener": [1.0]}),
    "hybrid": standard(hybrid(RADIAL, SE_E2_A | {"exclude_types": [[2, 2]]}), {"numb_aparam": 1}, **EXCLUSIONS),
    "hybrid with one net": standard(hybrid(DPA1 | {"rcut": 3.2}, SE_E2_A), {"atom_ener": [1.0]}, **SRTAB),
    "srtab with exclusions": standard(SE_E2_A, **SRTAB, **EXCLUSIONS, srtab_floor=True) | {"smin_alpha": 0.04},
    "sum with a hybrid": weighted(PAIRTAB, standard(hybrid(SE_E2_A, RADIAL), {"numb_fparam": 1}), **EXCLUSIONS),
    "sum with DPA-4C": weighted(PAIRTAB, standard(DPA4C, type_map=["C", "O", "H"]), **EXCLUSIONS),
    "sum with other types": weighted(standard(DPA1, type_map=["C", "N", "O", "H"]), PAIRTAB | {"rcut": 3.0}, PAIRTAB),
}
SECTIONS = TABULATED | {
    "se_e3": standard(ANGULAR | {"exclude_types": [[0, 2]]}),
    "se_e3_tebd": standard(ANGULAR | {"type": "se_e3_tebd", "sel": 8}),
    "hybrid with messages": standard(hybrid(SE_E2_A, DPA3), pair_exclude_types=[[1, 1]]),
    "sum of nets": weighted(
        standard(DPA3, {"numb_aparam": 1}, type_map=["H", "C", "O"]),
        standard(hybrid(RADIAL, ANGULAR), {"numb_fparam": 2}),
        **EXCLUSIONS,
    ),
}


def table_rows(n_types, end=3.0, step=0.02):
    """A repulsion that is zero from 3 A on."""
    r = np.arange(step, end + step / 2, step)[:, None]
    strength = 1 + 0.3 * np.arange(n_types * (n_types + 1) // 2)
    return np.hstack([r, strength * np.exp(-2 * r) * np.clip(3 - r, 0, None) ** 3])


def write_table(path, n_types, **keywords):
    np.savetxt(path, table_rows(n_types, **keywords))
    return str(path)


def fill_table(table, rows, names, cutoff):
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/table.txt", rows)
        table.fill(read_splines(f"{folder}/table.txt", names, cutoff))


def pair_potential(rows, names, cutoff):
    """A model that is this table alone."""
    table = {"type": "pairtab", "tab_file": "table.txt", "rcut": cutoff}
    model = build(parse_model({"type": "linear_ener", "type_map": names, "weights": "sum", "models": [table]}, "test"))
    (part,) = [each for each in model.modules() if isinstance(each, PairTable)]
    fill_table(part, rows, names, cutoff)
    return model


def composite_model(name, capped=False):
    """With statistics, offsets and tables that are not trivial."""
    model = build(parse_model({"type_map": NAMES} | SECTIONS[name], "test"), capped)
    random = torch.Generator().manual_seed(0)
    for key, buffer in model.named_buffers():
        if key.endswith("bias"):
            buffer.normal_(generator=random)
    for module in model.modules():
        if isinstance(module, Environment):
            module.mean[:, 0].uniform_(0.02, 0.05, generator=random)
            module.std[:] = 0.1 + 0.02 * torch.arange(len(module.std))[:, None]
        if isinstance(module, PairTable):
            fill_table(module, table_rows(3), NAMES, model.cutoff)
    return model

"""Small labelled data sets, and inputs that train on them."""

import json
from pathlib import Path

import h5py
import numpy as np
import torch
from ase.data import chemical_symbols
from support import command, random_frame

from dpaot.model import load
from dpaot.model.data.graphs import vesin_pairs
from dpaot.model.training.run.curve import read_curve
from dpaot.runtime.frames import Frame

NAMES = ["O", "H"]


def labelled(seed, n=8, periodic=True, types=None):
    """A frame with the labels of a soft pair potential."""
    coords, own_types, box = random_frame(seed, n=n, side=max(4.5, 2.3 * n ** (1 / 3)), closest=1.2)
    types = own_types if types is None else np.array(types)
    frame = Frame(coords, types, box if periodic else None, (periodic,) * 3)
    center, neighbor, vec = vesin_pairs(frame, 3.5)
    r = np.linalg.norm(vec, axis=1)
    strength = 0.02 * (1 + types[center] + types[neighbor])
    gradient = (-3 * strength * (3.5 - r) ** 2 / r)[:, None] * vec
    force = np.zeros((n, 3))
    np.add.at(force, center, gradient)
    np.add.at(force, neighbor, -gradient)
    energy = (strength * (3.5 - r) ** 3).sum() + (2.0 * types - 3).sum()
    return {
        "coord": coords,
        "types": types,
        "box": frame.box,
        "energy": energy,
        "force": force,
        "virial": -gradient.T @ vec,
    }


def system_frames(count=6, n=8, seed=0, periodic=True):
    return [labelled(seed + k, n, periodic, np.arange(n) % 3 % 2) for k in range(count)]


def tree_of(frames, sets=1):
    """File name -> content, for a deepmd/npy system."""
    tree = {"type.raw": frames[0]["types"], "type_map.raw": NAMES}
    if frames[0]["box"] is None:
        tree["nopbc"] = True
    for k, part in enumerate(np.array_split(np.arange(len(frames)), sets)):
        for name in [key for key, value in frames[0].items() if key != "types" and value is not None]:
            tree[f"set.{k:03}/{name}.npy"] = np.array([np.ravel(frames[i][name]) for i in part])
    return tree


def write_tree(folder, tree):
    for name, content in tree.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npy"):
            np.save(path, content)
        elif np.ndim(content) == 2:
            np.savetxt(path, content)
        else:
            path.write_text("" if content is True else "\n".join(map(str, content)) + "\n")
    return str(folder)


def write_hdf5(path, group, tree):
    with h5py.File(path, "a") as file:
        for name, content in tree.items():
            file[f"{group}/{name}"] = np.array(content, dtype="S") if name == "type_map.raw" else content
    return f"{path}#/{group}"


def xyz_text(frames):
    def flat(values):
        return " ".join(map(repr, np.ravel(values).tolist()))

    lines = []
    for frame in frames:
        entries = [f'Lattice="{flat(frame["box"])}"'] if frame["box"] is not None else []
        entries += [f"energy={flat(frame['energy'])}"] if "energy" in frame else []
        entries += [f'virial="{flat(frame["virial"])}"'] if "virial" in frame else []
        table = np.hstack([frame[name] for name in ("coord", "force") if name in frame])
        lines += [
            str(len(table)),
            " ".join([*entries, "Properties=species:S:1:pos:R:3" + ":forces:R:3" * ("force" in frame)]),
        ]
        lines += [f"{NAMES[t]} {flat(row)}" for t, row in zip(frame["types"], table, strict=True)]
    return "\n".join(lines) + "\n"


def write_xyz(path, frames):
    Path(path).write_text(xyz_text(frames))
    return str(path)


def training_input(systems, changes=()):
    """`changes` maps dotted keys to values."""
    document = {
        "model": {
            "type_map": NAMES,
            "descriptor": {"type": "se_e2_a", "sel": [16, 16], "rcut": 3.5, "neuron": [4, 8], "seed": 1},
            "fitting_net": {"neuron": [12, 12], "seed": 2},
        },
        "learning_rate": {"start_lr": 0.01, "stop_lr": 0.001, "decay_steps": 2},
        "loss": {"start_pref_v": 0.1, "limit_pref_v": 1},
        "training": {
            "training_data": {"systems": systems, "batch_size": 2},
            "numb_steps": 6,
            "disp_freq": 2,
            "seed": 3,
        },
    }
    return with_changes(document, changes)


def crystals_and_clusters(folder, count):
    """One-frame systems of 1 to 100 atoms, half of them periodic, of up to five elements."""
    random = np.random.default_rng(0)
    for k in range(count):
        n = k % 100 + 1
        frame = labelled(k, n, periodic=(k + k // 100) % 2 == 0, types=random.choice(random.choice(5, 3), n))
        write_tree(Path(folder) / f"{k:04}", tree_of([frame]) | {"type_map.raw": ["H", "O", "Si", "Fe", "U"]})
    return str(folder)


def reported_dpa4_input(systems):
    """The job on whose first batch DeePMD-kit's compiled training failed."""
    descriptor = {"type": "dpa4", "sel": 200, "rcut": 6.0, "env_exp": [7, 5], "channels": 64, "n_radial": 16}
    descriptor |= {"lmax": 3, "mmax": 1, "n_blocks": 3, "so2_layers": 4, "use_amp": True, "precision": "float32"}
    model = {"type": "dpa4", "type_map": chemical_symbols[1:119], "use_compile": True, "enable_tf32": True}
    model["descriptor"] = descriptor | {"seed": 1}
    model["fitting_net"] = {"type": "ener", "neuron": [240, 240, 240], "precision": "float32", "seed": 1}
    training = {"training_data": {"systems": systems, "batch_size": "auto:64"}, "seed": 1}
    return {
        "model": model,
        "learning_rate": {"type": "wsd", "start_lr": 2e-3, "stop_lr": 1e-5},
        "loss": {"loss_func": "mae", "start_pref_e": 20, "limit_pref_e": 20, "start_pref_f": 20, "limit_pref_f": 20},
        "optimizer": {"type": "HybridMuon"},
        "training": training | {"numb_steps": 30, "disp_freq": 1},
    }


def with_changes(document, changes):
    document = json.loads(json.dumps(document))
    for key, value in dict(changes).items():
        *parents, last = key.split(".")
        section = document
        for name in parents:
            section = section.setdefault(name, {})
        section[last] = value
    return document


def train(document, *flags):
    """In the current folder. Returns the exit status."""
    Path("input.json").write_text(json.dumps(document))
    return command("dp", "--pt", "train", "input.json", *flags)


def weights(path="model.ckpt.pt"):
    return torch.cat([value.flatten().double() for value in load(path).state_dict().values()]).numpy()


def curve(path="lcurve.out"):
    return read_curve(Path(path))

"""A small multi-task input: the head `soft` has the usual labels, and `Hard` has three times their forces."""

import json
import warnings
from pathlib import Path

import numpy as np
from data_support import NAMES, system_frames, tree_of, with_changes, write_tree
from support import quietly

from dpaot.model.formats import ModelFile
from dpaot.model.training.distributed import World
from dpaot.model.training.setup import set_up
from dpaot.model.training.start import Start
from dpaot.runtime import Runtime

SOFT = system_frames(4)
HARD = [frame | {"force": 3 * frame["force"], "energy": frame["energy"] + 40} for frame in system_frames(6, 5, 10)]
SE_E2_A = {"type": "se_e2_a", "sel": [16, 16], "rcut": 3.5, "neuron": [4, 8], "seed": 1}
NET = {"neuron": [8, 8], "seed": 2, "dim_case_embd": 3}


def two_heads(changes=()):
    """Writes the data into the current folder. The heads share the descriptor and the fitting net."""
    soft, hard = write_tree("soft", tree_of(SOFT)), write_tree("hard", tree_of(HARD))
    head = {"type_map": "types", "descriptor": "features", "fitting_net": "net"}
    document = {
        "model": {
            "shared_dict": {"types": NAMES, "features": SE_E2_A, "net": NET},
            "model_dict": {"soft": head, "Hard": head},
        },
        "learning_rate": {"start_lr": 0.01, "stop_lr": 0.001, "decay_steps": 2},
        "loss_dict": {"soft": {}, "Hard": {"start_pref_v": 0.1, "limit_pref_v": 1}},
        "training": {
            "data_dict": {
                "soft": {"training_data": {"systems": soft, "batch_size": 2}, "validation_data": {"systems": soft}},
                "Hard": {"training_data": {"systems": hard, "batch_size": 2}},
            },
            "numb_steps": 8,
            "disp_freq": 2,
            "seed": 3,
        },
    }
    return with_changes(document, changes)


def prepared(document, *start, **options):
    """The run before step 1, and everything that the user was told."""
    Path("input.json").write_text(json.dumps(document))
    told = []
    with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as caught:
        setup = set_up("input.json", Start(*start, **options), World(), False, told.append)
    return setup, "\n".join([*told, *(str(each.message) for each in caught)])


def heads_in(path="model.ckpt.pt"):
    file = ModelFile(path)
    return {name: file.model(name) for name in file.heads}


def all_weights(path="model.ckpt.pt"):
    return np.concatenate(
        [value.flatten() for model in heads_in(path).values() for value in model.state_dict().values()]
    )


def evaluated(model, frame=SOFT[0]):
    return quietly(Runtime(model).evaluate, frame["coord"], frame["types"], frame["box"])


def differing(model, other):
    """The names of the tensors whose numbers are not the same."""
    return {name for name, value in model.state_dict().items() if not value.equal(other.state_dict()[name])}

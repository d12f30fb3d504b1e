"""The student's training input: ours, with what the user's `--input` says in its place."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from ....model.plain_data import Keys
from ....model.training.inputs.reading import read_input
from ..job import Job

PRESET = "dpa4c-{size}-v20260901"
# Mini with more of the angles. On water that gained more than further channels or layers did.
WIDE = {"rcut": 6.5, "lmax": 3, "angular_channels": [16, 10, 6], "angular_probes": [5, 4, 2]}
START_LR = 7e-3
BATCH = "auto:128"
OPTIMIZER = {"type": "HybridMuon", "weight_decay": 0.01, "magma_muon": False}
# Absolute errors, so that a few wild frames cannot outweigh the others.
LOSS = {
    "type": "ener",
    "loss_func": "mae",
    "f_use_norm": True,
    "start_pref_e": 20,
    "limit_pref_e": 20,
    "start_pref_f": 20,
    "limit_pref_f": 20,
    "start_pref_v": 5,
    "limit_pref_v": 5,
}


def recipe_for(job: Job, elements: Sequence[str]) -> Keys:
    """An input of `dp train`, but for its data. Its number of steps and its schedule serve only there."""
    given = read_input(job.student_input) if job.student_input else {"model": _of_size(job.size)}
    training = _section(given, "training", job.student_input)
    data = _section(training, "training_data", job.student_input)
    start_lr = _section(given, "learning_rate", job.student_input).get("start_lr", START_LR)
    return {
        "model": _model(_section(given, "model", job.student_input), elements, job.student_input),
        "loss": given.get("loss", LOSS),
        "optimizer": given.get("optimizer", OPTIMIZER),
        "learning_rate": {"type": "cosine", "start_lr": start_lr},
        "training": {
            "training_data": {"batch_size": data.get("batch_size", BATCH)},
            "numb_steps": 100_000,
            "gradient_max_norm": training.get("gradient_max_norm", 5.0),
            "seed": training.get("seed", 0),
        },
    }


def with_data(recipe: Keys, training: str, validation: str | None = None) -> Keys:
    section = recipe["training"] | {"training_data": recipe["training"]["training_data"] | {"systems": training}}
    if validation:
        section["validation_data"] = {"systems": validation}
    return recipe | {"training": section}


def _of_size(size: str) -> Keys:
    if size == "wide":
        return {"preset": PRESET.format(size="mini"), "descriptor": dict(WIDE)}
    return {"preset": PRESET.format(size=size)}


def _section(parent: Keys, key: str, path: Path | None) -> Keys:
    section = parent.get(key, {})
    if not isinstance(section, dict):
        raise ValueError(f"{path}: {key} must be a section, as in an input of dp train")
    return section


def _model(section: Keys, elements: Sequence[str], path: Path | None) -> Keys:
    if not section or "model_dict" in section:
        raise ValueError(f"{path} must describe one student, in the section `model` of a single-task input")
    if section.get("zbl", True) is not True:
        raise ValueError(f"{path}: the ZBL core follows from the data; remove model.zbl, and see dp-export --zbl")
    if section.get("use_compile"):
        warnings.warn(f"{path}: model.use_compile has no effect here", RuntimeWarning, stacklevel=2)
    type_map = section.get("type_map") or list(elements)
    if not isinstance(type_map, list) or sorted(map(str, type_map)) != sorted(elements):
        raise ValueError(f"{path}: model.type_map must list {', '.join(elements)}, as the structures have; or omit it")
    return {key: value for key, value in section.items() if key != "zbl"} | {"type_map": type_map}

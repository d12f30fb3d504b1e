"""Warns of a restart on other data, and of a run that ends far worse than it began."""

import hashlib
from typing import Any

import numpy as np

from ....runtime.host.warn import warn
from ..sampler import Dataset
from ..task import Task
from .figures import Evaluator, Figures
from .resuming import another_run

COMPARED_FRAMES = 5000  # evenly spaced; of the others only the sizes are compared
SCORED_BATCHES = 4
FAR_WORSE = 3.0  # a factor in the square root of the loss
ROUNDING = 1e-6  # in that root, of a model that starts on its own labels

Digests = dict[str, str]  # of the structures, and of each label


class Watch:
    def __init__(self, task: Task, score: Evaluator, needs_same_data: bool) -> None:
        """To be made before the first step. `score` is for the training data."""
        self._score = score
        before = task.resumed.get("watch", {})
        datasets = {"training_data": task.training_data, "validation_data": task.validation_data}
        self._digests = {key: _digests(dataset) for key, dataset in datasets.items() if dataset}
        changes = _changes(before.get("digests", {}), self._digests)
        sampler = task.resumed.get("sampler")
        if not before and sampler and len(sampler["taken"]) != len(task.training_data.systems):
            changes = {"training_data": "number of systems"}  # all that a checkpoint without digests can tell
        if needs_same_data and "training_data" in changes:
            raise another_run(f"other training data ({changes['training_data']})")
        for key, what in changes.items():
            warn(
                f"this restart is on other data: training.{key} has changed ({what}) since the checkpoint. The step "
                "count, learning rate and curve go on; for a new run on these data, use --finetune or --init-model"
            )

        self._loss = task.settings.loss.model_dump_json()
        self._first = self._figures()
        if before.get("loss") == self._loss and "training_data" not in changes:
            self._first = min(self._first, before["first"], key=lambda figures: figures.get("rmse", np.inf))

    def _figures(self) -> Figures:
        """Always of the same batches, and with the prefactors that the loss tends to."""
        return self._score(0, 0.0, SCORED_BATCHES)

    def state_dict(self) -> dict[str, Any]:
        return {"digests": self._digests, "loss": self._loss, "first": self._first}

    def check_end(self) -> None:
        first, last = self._first, self._figures()
        if last.get("rmse", 0) > FAR_WORSE * max(first.get("rmse", np.inf), ROUNDING):
            columns = sorted(first.keys() & last.keys())
            changes = ", ".join(f"{column} {first[column]:.3g} -> {last[column]:.3g}" for column in columns)
            warn(
                f"the run ended far worse than it began, on the same training frames: {changes}. "
                "Do not use this model as it is; lower start_lr and stop_lr, or set gradient_max_norm"
            )


def _digests(dataset: Dataset) -> Digests:
    """They go by content, so data that were only moved are the same."""
    structures = hashlib.sha256()
    labels = {name: hashlib.sha256() for name in dataset.systems[0].request.labels}
    stride = -(-dataset.n_frames // COMPARED_FRAMES)
    for system, frames in zip(dataset.systems, dataset.frames, strict=True):
        structures.update(system.sizes[frames].tobytes())
        for k in frames[::stride].tolist():
            sample = system.sample(k)
            frame = sample.frame
            for values in (frame.coords, frame.types, frame.box, *frame.inputs.values()):
                structures.update(b"" if values is None else values.tobytes())
            for name in labels.keys() & sample.labels.keys():
                labels[name].update(sample.labels[name].tobytes())
    return {name: digest.hexdigest() for name, digest in {"structures": structures, **labels}.items()}


def _changes(before: dict[str, Digests], now: dict[str, Digests]) -> dict[str, str]:
    """What differs in each data set. Another loss reads other labels, which is no change of the data."""
    changes = {}
    for key in filter(before.__contains__, now):
        differing = [name for name, digest in now[key].items() if before[key].get(name, digest) != digest]
        if differing:
            changes[key] = "structures" if "structures" in differing else ", ".join(differing)
    return changes

"""Which known element each added one starts as. Fine-tuning from the wrong one learns several times more slowly."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch

from ...runtime.backends.torch_programs import open_eager
from ..added_elements import candidates_for, donors_for
from ..data import Sample
from ..potential import Potential
from ..potential_config import PotentialConfig
from .sampler import Dataset

CANDIDATES = 8  # the nearest in size
FRAMES = 4  # that each is tried on


def best_donors(model: Potential, config: PotentialConfig, data: Dataset) -> dict[str, str]:
    """Those in whose place `model` gives the best forces. `config` has the types and the inputs of the data."""
    donors = donors_for(model, config.type_map)
    if model.config.kind != "energy" or config.kind != "energy" or model.config.inputs != config.inputs:
        return donors
    backend = open_eager(model, "cpu", torch.get_num_threads())

    def error(samples: Sequence[Sample], trial: Mapping[str, str]) -> float:
        own_types = [model.type_map.index(trial.get(name, name)) for name in config.type_map]
        table = np.array([*own_types, -1], dtype=np.int32)  # -1 stays -1
        frames = [replace(sample.frame, types=table[sample.frame.types]) for sample in samples]
        (results,) = backend.compute([backend], frames, False)
        pairs = zip(results, samples, strict=True)
        return sum(np.square(result.forces - sample.labels["force"]).sum() for result, sample in pairs)

    for name in list(donors):
        if samples := _with_type(config.type_map.index(name), data):
            errors = {each: error(samples, donors | {name: each}) for each in candidates_for(model, name)[:CANDIDATES]}
            donors[name] = min(errors, key=errors.__getitem__)
    return donors


def _with_type(t: int, data: Dataset) -> list[Sample]:
    """A few that have forces."""
    frames = (entry for draw in data.for_statistics(FRAMES, seed=0) for entry in draw)
    samples = (data.systems[s].sample(k) for s, k in frames if t in data.systems[s].types(k))
    return list(islice((sample for sample in samples if "force" in sample.labels), FRAMES))

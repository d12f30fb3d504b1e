"""Which frames make up each batch."""

import json
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...runtime.neighbors.edges import Indices
from ..data import Sample, System
from ..data.lmdb import LmdbSystem
from .batching import Block, EqualBatches, GroupedBatches, Pass, Rule
from .inputs.config import DataConfig

SURVEYED_LMDB_FRAMES = 10_000  # of one data set, whose records were all checked when it was opened

Draw = list[tuple[int, int]]  # (system, frame)


class Dataset:
    """Systems with the batch size and the probability of each."""

    def __init__(self, systems: Sequence[System], config: DataConfig, key: str) -> None:
        """`key` names the config section in messages."""
        is_one_lmdb = len(systems) == 1 and isinstance(systems[0], LmdbSystem)
        rules = _rules(systems, config, key, is_one_lmdb)
        usable = [rule.usable(system) for system, rule in zip(systems, rules, strict=True)]
        kept = [k for k, frames in enumerate(usable) if len(frames)]
        if not kept:
            raise ValueError(f"{key}.batch_size is {config.batch_size}, which leaves no frame; raise the limit")
        self.systems, self.frames = [systems[k] for k in kept], [usable[k] for k in kept]
        self.draws_per_batch = rules[0].number if rules[0].name == "mixed" else 1

        blocks = _blocks_within(systems[0], config, key) if is_one_lmdb else []
        self.batches = [_batches(systems[k], usable[k], rules[k], blocks, key) for k in kept]
        self.batch_sizes = [each.size for each in self.batches]
        self.n_batches = np.array([each.count for each in self.batches], dtype=np.float64)
        self.probabilities = np.ones(1) if is_one_lmdb else _probabilities(self.n_batches, config, key)

    @property
    def n_frames(self) -> int:
        return sum(map(len, self.frames))

    @property
    def n_systems(self) -> int:
        """The weight of a head that has these data. DeePMD-kit counts each frame of an LMDB as a system."""
        systems = zip(self.systems, self.frames, strict=True)
        return sum(len(frames) if isinstance(system, LmdbSystem) else 1 for system, frames in systems)

    def samples(self, draw: Draw) -> list[Sample]:
        return [self.systems[s].sample(k) for s, k in draw]

    def every_sample(self) -> Iterator[Sample]:
        return self._samples_of(self.frames)

    @cached_property
    def surveyed_frames(self) -> list[Indices]:
        """Of each system, for a look at distances and neighbours: all, but of a large LMDB a sample."""
        systems = zip(self.systems, self.frames, strict=True)
        return [_surveyed(system, frames) if isinstance(system, LmdbSystem) else frames for system, frames in systems]

    def surveyed_samples(self) -> Iterator[Sample]:
        return self._samples_of(self.surveyed_frames)

    def _samples_of(self, frames: Sequence[Indices]) -> Iterator[Sample]:
        return (system.sample(int(k)) for system, own in zip(self.systems, frames, strict=True) for k in own)

    def labelled(self, labels: Sequence[str]) -> list[tuple[int, Indices]]:
        """The systems that can be drawn and have frames with all these labels, and those frames."""
        found = []
        for s in np.flatnonzero(self.probabilities).tolist():
            frames = self.frames[s]
            for label in labels:
                frames = frames[self.systems[s].has[label][frames]]
            if len(frames):
                found.append((s, frames))
        return found

    def for_statistics(self, n_batches: int, seed: int, labels: Sequence[str] = ()) -> list[Draw]:
        """Up to `n_batches` of every system, and more of one that mixes compositions.

        Frames that have any of `labels` are preferred.
        """
        draws = []
        for s, batches in enumerate(self.batches):
            chosen = batches.for_statistics(n_batches, np.random.default_rng([seed, s]), labels)
            draws += [[(s, k) for k in frames.tolist()] for frames in chosen]
        return draws


def _rules(systems: Sequence[System], config: DataConfig, key: str, is_one_lmdb: bool) -> list[Rule]:
    """One for each system."""
    given = config.batch_size
    if isinstance(given, list):
        if is_one_lmdb:
            raise ValueError(f"{key}.batch_size is a list, but an LMDB data set takes one number or a rule")
        if len(given) != len(systems):
            raise ValueError(f"{key}.batch_size has {len(given)} entries for {len(systems)} systems")
        return list(map(Rule.of, given))
    rule = Rule.of(given)
    if rule.name == "mix" and (others := [each for each in systems if not isinstance(each, LmdbSystem)]):
        raise ValueError(f"{key}.batch_size {given} is for LMDB, which {others[0].name} is not; use max:{rule.number}")
    return [rule] * len(systems)


def _batches(
    system: System, frames: Indices, rule: Rule, blocks: Sequence[Block], key: str
) -> EqualBatches | GroupedBatches:
    if not isinstance(system, LmdbSystem):
        return EqualBatches(system, frames, rule)
    try:
        return GroupedBatches(system, frames, rule, blocks)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _surveyed(system: LmdbSystem, frames: Indices) -> Indices:
    """Frames from all over the data set, and the first of each element."""
    if len(frames) <= SURVEYED_LMDB_FRAMES:
        return frames
    spread = np.random.default_rng(0).choice(frames, SURVEYED_LMDB_FRAMES, replace=False)
    firsts = [frames[system.has_type(t)[frames].argmax()] for t in range(len(system.request.type_map))]
    return np.union1d(spread, firsts)


def _blocks(auto_prob: str, key: str) -> list[Block]:
    """Of prob_sys_size;a:b:weight;..."""
    rule, *blocks = [part.strip() for part in auto_prob.split(";") if part.strip()] or [""]
    spans = [re.fullmatch(r"(\d+)\s*:\s*(\d+)\s*:\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)", block) for block in blocks]
    if rule != "prob_sys_size" or not all(spans):
        raise ValueError(f"{key}.auto_prob must be prob_uniform, prob_sys_size or prob_sys_size;a:b:weight;...")
    return [Block(int(span[1]), int(span[2]), float(span[3])) for span in filter(None, spans)]


def _blocks_within(system: System, config: DataConfig, key: str) -> list[Block]:
    """Where the data are one LMDB data set, `auto_prob` weighs the systems that its frames came from."""
    assert isinstance(system, LmdbSystem)
    is_uniform = config.auto_prob == "prob_uniform"
    if is_uniform or config.sys_probs is not None:
        setting = "auto_prob prob_uniform" if is_uniform else "sys_probs"
        _warn(f"{key}.{setting} has no effect on an LMDB data set; use auto_prob prob_sys_size;a:b:weight;...")
    blocks = [] if is_uniform else _blocks(config.auto_prob, key)
    if blocks and system.database.system_ids() is None:
        _warn(f"{key}.auto_prob has no effect, as {system.name} has no frame_system_ids")
    return blocks


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=4)


def _probabilities(n_batches: NDArray[np.float64], config: DataConfig, key: str) -> NDArray[np.float64]:
    if config.sys_probs is not None:
        given = np.array(config.sys_probs)
        if len(given) != len(n_batches):
            raise ValueError(f"{key}.sys_probs has {len(given)} entries for {len(n_batches)} systems")
        weights, shared = given.clip(min=0), n_batches * (given < 0)
        if shared.any():
            if weights.sum() > 1 + 1e-8:
                raise ValueError(
                    f"{key}.sys_probs sums to {weights.sum():g}, which leaves nothing for its negative entries"
                )
            weights += max(1 - weights.sum(), 0) * shared / shared.sum()
    elif config.auto_prob == "prob_uniform":
        weights = np.ones(len(n_batches))
    else:
        blocks = _blocks(config.auto_prob, key)
        weights = np.zeros(len(n_batches)) if blocks else n_batches
        for first, end, weight in blocks:
            if not first <= end <= len(n_batches):
                raise ValueError(f"{key}.auto_prob names systems {first}:{end}, but there are {len(n_batches)}")
            if end > first:
                weights[first:end] = weight * n_batches[first:end] / n_batches[first:end].sum()
    if not weights.sum() > 0:
        raise ValueError(f"{key} gives every system a probability of 0")
    return weights / weights.sum()


class Sampler:
    """Draws a system, then takes its next batch. Frames are shuffled anew for each pass."""

    def __init__(self, dataset: Dataset, seed: Sequence[int]) -> None:
        self.dataset, self._seed = dataset, list(seed)
        self._random = np.random.default_rng(self._seed)
        self._cumulative = np.cumsum(dataset.probabilities)
        self._taken = [0] * len(dataset.systems)  # batches of each system so far
        self._passes: dict[int, tuple[int, Pass]] = {}  # of each system: a lap, and its batches

    def batches_per_epoch(self, n_ranks: int) -> int:
        """The steps of an epoch, in which the system that takes longest is seen once on average."""
        data = self.dataset
        drawn = data.probabilities > 0
        of_one_rank = np.ceil(data.n_batches[drawn] / n_ranks)
        steps = (of_one_rank / data.probabilities[drawn]).max() / data.draws_per_batch
        return math.ceil(steps - 1e-9)

    def draw(self) -> Draw:
        return [entry for _ in range(self.dataset.draws_per_batch) for entry in self._next_batch()]

    def _next_batch(self) -> Draw:
        s = int(np.searchsorted(self._cumulative, self._random.random() * self._cumulative[-1], side="right"))
        lap, batch = divmod(self._taken[s], int(self.dataset.n_batches[s]))
        self._taken[s] += 1
        if s not in self._passes or self._passes[s][0] != lap:
            self._passes[s] = lap, self.dataset.batches[s].shuffled(np.random.default_rng([*self._seed, s, lap, 1]))
        return [(s, k) for k in self._passes[s][1].batch(batch)]

    def state_dict(self) -> dict[str, Any]:
        return {"random": json.dumps(self._random.bit_generator.state), "taken": list(self._taken)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = json.loads(state["random"])
        if len(state["taken"]) == len(self._taken):  # else the list of systems has changed
            self._taken = list(state["taken"])

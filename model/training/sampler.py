"""Which frames make up each batch."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data import Sample, System
from .inputs.config import DataConfig

MAX_COMPOSITIONS = 2000  # of one system, in the sample for statistics

Draw = list[tuple[int, int]]  # (system, frame)


class Dataset:
    """Systems with the batch size and the probability of each."""

    def __init__(self, systems: Sequence[System], config: DataConfig, key: str) -> None:
        """`key` names the config section in messages."""
        rule, _, number = config.batch_size.partition(":") if isinstance(config.batch_size, str) else ("", "", "")
        limit = int(number or 32)
        usable = [np.flatnonzero(system.sizes <= (limit if rule == "filter" else math.inf)) for system in systems]
        kept = [k for k, frames in enumerate(usable) if len(frames)]
        if not kept:
            raise ValueError(f"{key}.batch_size is {config.batch_size}, which leaves no frame; raise the limit")
        self.systems, self.frames = [systems[k] for k in kept], [usable[k] for k in kept]
        self.draws_per_batch = limit if rule == "mixed" else 1

        for name in ("batch_size", "sys_probs"):
            if isinstance(given := getattr(config, name), list) and len(given) != len(kept):
                raise ValueError(f"{key}.{name} has {len(given)} entries for {len(kept)} systems")
        sizes = [system.sizes[frames] for system, frames in zip(self.systems, self.frames, strict=True)]
        if rule == "auto":
            self.batch_sizes = [math.ceil(limit / atoms.mean()) for atoms in sizes]
        elif rule:
            self.batch_sizes = [1 if rule == "mixed" else max(1, limit // int(atoms.max())) for atoms in sizes]
        else:
            self.batch_sizes = np.broadcast_to(config.batch_size, len(kept)).tolist()
        self.n_batches = np.ceil([len(f) / size for f, size in zip(self.frames, self.batch_sizes, strict=True)])
        self.probabilities = _probabilities(self.n_batches, config, key)

    @property
    def n_frames(self) -> int:
        return sum(map(len, self.frames))

    @property
    def batches_per_epoch(self) -> float:
        drawn = self.probabilities > 0
        return float((self.n_batches[drawn] / self.probabilities[drawn]).max()) / self.draws_per_batch

    def samples(self, draw: Draw) -> list[Sample]:
        return [self.systems[s].sample(k) for s, k in draw]

    def every_sample(self) -> Iterator[Sample]:
        return (system.sample(int(k)) for system, frames in zip(self.systems, self.frames, strict=True) for k in frames)

    def labelled(self, labels: Sequence[str]) -> list[tuple[int, NDArray[np.int64]]]:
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
        """Up to `n_batches` of every system. In one that mixes compositions, each counts as a system.

        Frames that have any of `labels` are taken first.
        """
        draws = []
        for s, system in enumerate(self.systems):
            random = np.random.default_rng([seed, s])
            usable, preferred = np.zeros((2, system.n_frames), dtype=bool)
            usable[self.frames[s]] = True
            for label in labels:
                preferred |= system.has[label]
            groups = system.compositions()
            seen: set[int] = set()
            for rank, g in enumerate(random.permutation(len(groups))):
                frames = random.permutation(groups[g][usable[groups[g]]])
                elements = set(system.types(int(frames[0])).tolist()) if len(frames) else set()
                if len(frames) and (rank < MAX_COMPOSITIONS or elements - seen):
                    seen |= elements
                    frames = frames[np.argsort(~preferred[frames], kind="stable")]
                    size = self.batch_sizes[s]
                    starts = range(0, min(len(frames), n_batches * size), size)
                    draws += [[(s, int(k)) for k in frames[start : start + size]] for start in starts]
        return draws


def _probabilities(n_batches: NDArray[np.float64], config: DataConfig, key: str) -> NDArray[np.float64]:
    if config.sys_probs is not None:
        given = np.array(config.sys_probs)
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
        rule, *blocks = [part.strip() for part in config.auto_prob.split(";") if part.strip()] or [""]
        spans = [
            re.fullmatch(r"(\d+)\s*:\s*(\d+)\s*:\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)", block) for block in blocks
        ]
        if rule != "prob_sys_size" or not all(spans):
            raise ValueError(f"{key}.auto_prob must be prob_uniform, prob_sys_size or prob_sys_size;a:b:weight;...")
        weights = np.zeros(len(n_batches)) if blocks else n_batches
        for span in filter(None, spans):
            first, end = int(span[1]), int(span[2])
            if not first <= end <= len(n_batches):
                raise ValueError(f"{key}.auto_prob names systems {first}:{end}, but there are {len(n_batches)}")
            if end > first:
                weights[first:end] = float(span[3]) * n_batches[first:end] / n_batches[first:end].sum()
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
        self._orders: dict[int, tuple[int, NDArray[np.int64]]] = {}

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
        if s not in self._orders or self._orders[s][0] != lap:
            self._orders[s] = lap, np.random.default_rng([*self._seed, s, lap, 1]).permutation(self.dataset.frames[s])
        size = self.dataset.batch_sizes[s]
        return [(s, k) for k in self._orders[s][1][batch * size : (batch + 1) * size].tolist()]

    def state_dict(self) -> dict[str, Any]:
        return {"random": json.dumps(self._random.bit_generator.state), "taken": list(self._taken)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._random.bit_generator.state = json.loads(state["random"])
        if len(state["taken"]) == len(self._taken):  # else the list of systems has changed
            self._taken = list(state["taken"])

"""How one pass over a system is cut into batches."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...runtime.neighbors.edges import Indices
from ..data import System
from ..data.lmdb import LmdbSystem

MAX_COMPOSITIONS = 2000  # of one system, in the sample for statistics
STATISTICS_FRAMES = 10_000  # the batches of an LMDB's sample for statistics shrink to about so many frames in all
LONGEST_PASS = 100_000_000  # frames, where auto_prob repeats them


class Rule(NamedTuple):
    """A `batch_size`."""

    name: str  # auto, max, filter, mix or mixed; empty for a fixed number of frames
    number: int

    @classmethod
    def of(cls, batch_size: int | str) -> "Rule":
        if isinstance(batch_size, int):
            return cls("", batch_size)
        name, _, number = batch_size.partition(":")
        return cls(name, int(number or 32))

    def usable(self, system: System) -> Indices:
        return np.flatnonzero(system.sizes <= (self.number if self.name == "filter" else math.inf))

    def frames_per_batch(self, sizes: Indices) -> int:
        """For frames with these numbers of atoms."""
        if self.name == "auto":
            return math.ceil(self.number / sizes.mean())
        if self.name == "mixed":  # a step draws that many batches
            return 1
        return max(1, self.number // int(sizes.max())) if self.name else self.number


class Block(NamedTuple):
    """Of `auto_prob`: the systems from `first` up to `end` share a weight."""

    first: int
    end: int
    weight: float


class Pass(NamedTuple):
    frames: Indices
    starts: Sequence[int] | Indices  # of each batch, in `frames`
    ends: Sequence[int] | Indices

    def batch(self, b: int) -> list[int]:
        return self.frames[self.starts[b] : self.ends[b]].tolist()


class EqualBatches:
    """Every batch has the same number of frames, but for the last."""

    def __init__(self, system: System, frames: Indices, rule: Rule) -> None:
        self._system, self._frames = system, frames
        self.size = rule.frames_per_batch(system.sizes[frames])
        self.count = math.ceil(len(frames) / self.size)

    def shuffled(self, random: np.random.Generator) -> Pass:
        starts = range(0, len(self._frames), self.size)
        return Pass(random.permutation(self._frames), starts, range(self.size, starts.stop + self.size, self.size))

    def for_statistics(self, n_batches: int, random: np.random.Generator, labels: Sequence[str]) -> list[Indices]:
        """Each composition counts as a system."""
        system = self._system
        usable = np.zeros(system.n_frames, dtype=bool)
        usable[self._frames] = True
        preferred = _has_any(system, labels)
        groups = system.compositions()
        seen: set[int] = set()
        batches = []
        for rank, g in enumerate(random.permutation(len(groups))):
            frames = random.permutation(groups[g][usable[groups[g]]])
            elements = set(system.types(int(frames[0])).tolist()) if len(frames) else set()
            if len(frames) and (rank < MAX_COMPOSITIONS or elements - seen):
                seen |= elements
                frames = frames[np.argsort(~preferred[frames], kind="stable")]
                batches += _cut(frames[: n_batches * self.size], self.size)
        return batches


class _Share(NamedTuple):
    """The frames of one group that are in one block of `auto_prob`."""

    frames: Indices
    visits: int  # to all of them together, in a pass


class GroupedBatches:
    """For LMDB. A group is the frames of one size with the same labels, and only `mix` lets a batch span sizes."""

    def __init__(self, system: LmdbSystem, frames: Indices, rule: Rule, blocks: Sequence[Block] = ()) -> None:
        """`blocks` count the systems of the data set's frame_system_ids."""
        self._system, self._frames, self._rule = system, frames, rule
        self.size = rule.frames_per_batch(system.sizes[frames].max(keepdims=True))  # for the largest frames
        kinds = _label_kinds(system)
        by_kind = [_split(each, system.sizes) for each in _split(frames, kinds)]
        self._groups = [group for groups in by_kind for group in groups]
        self._shares = _shares_of(self._groups, system, blocks)

        visits = iter([sum(share.visits for share in shares) for shares in self._shares])
        lengths = []
        for groups in by_kind:
            runs = [(int(system.sizes[group[0]]), next(visits)) for group in groups]
            lengths += _batch_lengths(runs, rule)
        self._bounds = np.cumsum([0, *lengths])
        self.count = len(lengths)

    def shuffled(self, random: np.random.Generator) -> Pass:
        groups = []
        for shares in self._shares:
            visited = np.concatenate([np.resize(random.permutation(frames), visits) for frames, visits in shares])
            is_mixed_already = len(shares) == 1 and len(visited) == len(shares[0].frames)
            groups.append(visited if is_mixed_already else random.permutation(visited))
        order = random.permutation(self.count)
        return Pass(np.concatenate(groups), self._bounds[order], self._bounds[order + 1])

    def for_statistics(self, n_batches: int, random: np.random.Generator, labels: Sequence[str]) -> list[Indices]:
        """Each group counts as a system. Single frames are added until each element is in `n_batches` frames."""
        system = self._system
        largest = max(1, STATISTICS_FRAMES // (n_batches * len(self._groups)))
        batches = []
        for group in self._groups:
            size = min(self._rule.frames_per_batch(system.sizes[group[:1]]), largest)
            batches += _cut(_some(group, n_batches * size, random), size)

        taken = np.zeros(system.n_frames, dtype=bool)
        taken[np.concatenate(batches)] = True
        labelled = _has_any(system, labels)[self._frames]
        for t in range(len(system.request.type_map)):
            has_type = system.has_type(t)[self._frames]
            frames = self._frames[has_type & labelled if (has_type & labelled).any() else has_type]
            added = _some(frames[~taken[frames]], max(n_batches - int(taken[frames].sum()), 0), random)
            taken[added] = True
            batches += _cut(added, 1)
        return batches


def _some(frames: Indices, at_most: int, random: np.random.Generator) -> Indices:
    return random.choice(frames, min(at_most, len(frames)), replace=False)


def _cut(frames: Indices, size: int) -> list[Indices]:
    return [frames[start : start + size] for start in range(0, len(frames), size)]


def _has_any(system: System, labels: Sequence[str]) -> NDArray[np.bool_]:
    found = np.zeros(system.n_frames, dtype=bool)
    for label in labels:
        found |= system.has[label]
    return found


def _label_kinds(system: System) -> Indices:
    """[frames]: a number that is the same for frames with the same labels."""
    kinds = np.zeros(system.n_frames, dtype=np.int64)
    for has_label in system.has.values():
        kinds = 2 * kinds + has_label
    return kinds


def _split(frames: Indices, keys: Indices) -> list[Indices]:
    """By rising key. `keys` has an entry for every frame of the system."""
    ordered = frames[np.argsort(keys[frames], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(keys[ordered])) + 1)


def _batch_lengths(runs: Sequence[tuple[int, int]], rule: Rule) -> list[int]:
    """`runs` are the atoms in a frame, rising, and the number of such frames."""
    lengths: list[int] = []
    for n_atoms, n_frames in runs:
        size = rule.frames_per_batch(np.array([n_atoms]))
        if rule.name == "mix" and lengths and lengths[-1] < size:  # the batch of smaller frames has room
            n_frames += lengths.pop()
        n_full, rest = divmod(n_frames, size)
        lengths += [size] * n_full + ([rest] if rest else [])
    return lengths


def _shares_of(groups: Sequence[Indices], system: LmdbSystem, blocks: Sequence[Block]) -> list[list[_Share]]:
    """For each group. A block's repeats are spread evenly over the groups, so every pass has the same batches."""
    ids = system.database.system_ids() if blocks else None
    if ids is None:
        return [[_Share(group, len(group))] for group in groups]
    block_of = _blocks_of_frames(ids, blocks, system.name)
    counts = np.bincount(block_of[np.concatenate(groups)], minlength=len(blocks) + 1)
    visits = _visits_of_blocks(counts, np.array([*(block.weight for block in blocks), 0.0]))

    done = [0] * len(counts)  # frames of each block, in the groups so far
    found = []
    for group in groups:
        shares = []
        for frames in _split(group, block_of):
            b = block_of[frames[0]]
            before, done[b] = done[b], done[b] + len(frames)
            total, count = int(visits[b]), int(counts[b])
            shares.append(_Share(frames, done[b] * total // count - before * total // count))
        found.append(shares)
    return found


def _blocks_of_frames(ids: Indices, blocks: Sequence[Block], name: str) -> Indices:
    """Frames in no block get the number after the last."""
    block_of = np.full(len(ids), len(blocks))
    n_systems = int(ids.max()) + 1
    for b, (first, end, _) in enumerate(blocks):
        if not first <= end <= n_systems:
            raise ValueError(f"auto_prob names systems {first}:{end}, but {name} has {n_systems}")
        inside = (first <= ids) & (ids < end)
        if (block_of[inside] < b).any():
            raise ValueError(f"auto_prob names some of the systems {first}:{end} twice; give each one weight")
        block_of[inside] = b
    return block_of


def _visits_of_blocks(counts: Indices, weights: NDArray[np.float64]) -> Indices:
    """The shortest pass in which each block has its share, and no frame is left out."""
    weights = weights * (counts > 0)
    if not 0 < weights.sum() < math.inf:
        raise ValueError("auto_prob must give some frame a weight above 0, and none an endless one")
    weights = weights / weights.sum()
    length = np.ceil((counts[weights > 0] / weights[weights > 0]).max())
    if length > max(LONGEST_PASS, 10 * counts.sum()):
        raise ValueError(f"auto_prob would repeat frames until a pass has {length:.3g}; raise its smallest weight")
    return np.maximum(counts, np.round(length * weights).astype(np.int64))

"""Chooses the frames and atoms that stand for a data set, at a cost that does not grow with it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...runtime.frames import Frame
from ...runtime.neighbors.edges import Indices
from ..data import System

MOST_ATOMS = 200_000  # in the frames that are evaluated
ENOUGH_ATOMS = 10_000  # of one element
ATOMS_PER_FRAME = 128  # of one element, so that a large frame does not stand for many
FEWEST_FRAMES = 4  # for each element, whatever they cost


class Choice(NamedTuple):
    frame: Frame  # without virtual atoms
    atoms: Indices  # those that count


def chosen_atoms(
    systems: Sequence[System], frames: Sequence[Indices], n_types: int, budget: int = MOST_ATOMS
) -> Iterator[Choice]:
    """From these `frames` of each system. Once they hold `budget` atoms, only those of rare elements follow."""
    random = np.random.default_rng(0)
    n_atoms, n_frames = np.zeros((2, n_types), dtype=np.int64)  # chosen so far, by type
    for turn, s, k in _systems_in_turn(frames, random):
        is_wanted = n_frames < FEWEST_FRAMES
        if budget > 0:
            is_wanted |= (n_atoms < ENOUGH_ATOMS) | (turn == 0)
        if not is_wanted.any():
            return
        types = systems[s].types(k)
        types = types[types >= 0]
        wanted = np.unique(types[is_wanted[types]])
        if not len(wanted):
            continue
        by_type = [random.permutation(np.flatnonzero(types == t))[:ATOMS_PER_FRAME] for t in wanted]
        n_atoms[wanted] += [len(atoms) for atoms in by_type]
        n_frames[wanted] += 1
        budget -= len(types)
        yield Choice(systems[s].sample(k).frame.without_virtual(), np.concatenate(by_type))


def _systems_in_turn(frames: Sequence[Indices], random: np.random.Generator) -> Iterator[tuple[int, int, int]]:
    """(turn, system, frame). Each turn has a random frame of every system, so that a small one is not missed."""
    waiting = [(s, random.permutation(frames[s])) for s in random.permutation(len(frames)).tolist()]
    for turn in range(max(map(len, frames), default=0)):
        waiting = [(s, own) for s, own in waiting if turn < len(own)]
        for s, own in waiting:
            yield turn, s, int(own[turn])

"""What the teacher does for the report while the student finishes its training."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ....model.data import Sample
from ....runtime.frames import Frame
from .. import clock
from ..sampling.dynamics import Model, Unstable, Walker
from ..sampling.explorer import Explorer
from .accuracy import Compared
from .radial import Curves, radial_distributions

MOST_DRAWN = 6  # conditions with a radial distribution
SETTLING_SHARE = 0.2  # of a run's time, in which the student brings the structure to its condition
MOST_STEPS = 20_000
MOST_KEPT = 200  # frames of one run


class Trajectory:
    """Evenly spaced frames of a run, however long it gets."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self._count, self._spacing = 0, 1

    def add(self, frame: Frame) -> None:
        if self._count % self._spacing == 0:
            self.frames.append(frame)
        self._count += 1
        if len(self.frames) > MOST_KEPT:
            self.frames, self._spacing = self.frames[::2], 2 * self._spacing


@dataclass(frozen=True)
class ShortRun:
    start: Walker  # with its random numbers, so that another model can make the same run
    steps: int
    curves: Curves
    fault: str


@dataclass
class Reference:
    runs: dict[int, ShortRun] = field(default_factory=dict)  # by the number of their condition
    test: list[Compared] = field(default_factory=list)  # as many of the user's frames as there was time for


def drawn_conditions(count: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, MOST_DRAWN)).round().astype(int).tolist()


def make_reference(explorer: Explorer, test: Sequence[Sample], until: float) -> Reference:
    reference = Reference()
    test_end = (clock.now() + until) / 2
    for sample in test:
        with sample.naming_faults():
            reference.test.append(Compared(sample, explorer.teacher(sample.frame)))
        if clock.now() > test_end:
            break

    drawn = drawn_conditions(len(explorer.territory.conditions))
    for done, k in enumerate(drawn):
        seconds = (until - clock.now()) / (len(drawn) - done)
        end = clock.now() + seconds
        start = _settled(explorer, k, clock.now() + SETTLING_SHARE * seconds)
        if run := short_run(explorer.teacher, start, MOST_STEPS, end):
            reference.runs[k] = run
    return reference


def _settled(explorer: Explorer, k: int, until: float) -> Walker:
    """The user's structure itself, if there is no student yet that can run it."""
    condition = explorer.territory.conditions[k]
    walker = Walker(condition, np.random.default_rng(k))
    with suppress(Unstable):
        while explorer.student and walker.steps < MOST_STEPS and clock.now() < until:
            walker.stride(explorer.run_student)
        return walker
    return Walker(condition, np.random.default_rng(k))


def short_run(model: Model, start: Walker, most_steps: int, until: float) -> ShortRun | None:
    """None if there was no time for a step."""
    walker, trajectory, fault = copy.deepcopy(start), Trajectory(), ""
    try:
        while walker.steps < start.steps + most_steps and clock.now() < until:
            walker.step(model)
            walker.check()
            trajectory.add(walker.frame)
    except Unstable as error:
        fault = str(error)
    if not trajectory.frames:
        return None
    curves = radial_distributions(trajectory.frames, start.condition.seed)
    return ShortRun(start, walker.steps - start.steps, curves, fault)

"""New MD with the finished student at each condition. The teacher labels frames of it, which no training has seen."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
from ase import units

from ....runtime import Result
from ....runtime.frames import Floats, Frame
from .. import clock
from ..sampling.dynamics import Condition, Unstable, Walker
from ..sampling.explorer import COLD_RATTLE, Explorer
from ..sampling.teacher import Nonsense
from ..sampling.variations import rattled, varied
from .accuracy import Compared
from .radial import Curves, radial_distributions
from .reference import ShortRun, Trajectory, drawn_conditions, short_run

LONGEST = 100.0  # ps
MOST_LABELS = 40  # of each trial
LABELLING_SHARE = 0.2  # of a trial's time
REPEATING_SHARE = 0.15  # for the teacher's run
SAFETY_SHARE = 0.1  # for grades and radial distributions
STRAINED_COPIES = 8  # of a structure at rest, in each trial
GRADED_SPACING = 8  # the teacher grades one of so many frames that it labels

T = TypeVar("T")


@dataclass
class Trial:
    condition: Condition
    picoseconds: float = 0.0
    fault: str = ""  # why it ended early
    compared: list[Compared] = field(default_factory=list)  # the teacher's labels, and the student's results
    strained: list[Compared] = field(default_factory=list)  # the same, for cold copies of the structure
    flagged: float | None = None  # the share of atoms with a grade above 1
    flagged_by_teacher: float | None = None  # the same for the teacher's grade, if it has one
    beyond_teacher: float = 0.0  # the share of frames with a pair that is closer than the teacher's reach
    pressure: float | None = None  # GPa, the mean
    volume: float | None = None  # A^3 per atom, the mean
    curves: Curves = field(default_factory=dict)
    teachers_run: ShortRun | None = None
    repeated_run: ShortRun | None = None  # the student's, from the start of the teacher's and as long


def run_trials(
    explorer: Explorer, artefact: Path, numbers: Sequence[int], teachers: Mapping[int, ShortRun], until: float
) -> dict[int, Trial]:
    """For the conditions with these numbers."""
    explorer.open_student(artefact)
    trials = {}
    for done, k in enumerate(numbers):
        trials[k] = _run_trial(explorer, k, teachers.get(k), (until - clock.now()) / (len(numbers) - done))
    return trials


def _run_trial(explorer: Explorer, k: int, teachers: ShortRun | None, seconds: float) -> Trial:
    conditions, start = explorer.territory.conditions, clock.now()
    trial = Trial(conditions[k], teachers_run=teachers)
    if teachers:
        until = start + REPEATING_SHARE * seconds
        trial.repeated_run = short_run(explorer.run_student, teachers.start, teachers.steps, until)

    label_seconds = max(explorer.teacher.seconds_for(trial.condition.seed), 1e-6)
    n_labels = int(np.clip(LABELLING_SHARE * seconds / label_seconds, 1, MOST_LABELS))
    if explorer.is_at_rest(trial.condition):
        _compare_strained(explorer, trial, min(n_labels // 4, STRAINED_COPIES))
    n_labels -= len(trial.strained)

    walker = Walker(trial.condition, np.random.default_rng([explorer.territory.seed, k, 1]))
    frames = _run(explorer, walker, trial, start + (1 - SAFETY_SHARE) * seconds - n_labels * label_seconds)
    if frames:
        chosen = np.linspace(len(frames) - 1, 0, min(n_labels, len(frames))).astype(int)
        _compare(explorer, trial, [frames[each] for each in chosen])
        if k in drawn_conditions(len(conditions)):
            trial.curves = radial_distributions(frames, trial.condition.seed)
    return trial


def _run(explorer: Explorer, walker: Walker, trial: Trial, until: float) -> list[Frame]:
    """Returns frames from the part in which it has settled."""
    trajectory, virials, volumes = Trajectory(), [], []

    def observed(frame: Frame) -> Result:
        result = explorer.run_student(frame)
        virials.append(result.virial.trace() / 3)
        volumes.append(frame.volume)
        return result

    try:
        while not walker.steps or (walker.picoseconds < LONGEST and clock.now() < until):
            walker.stride(observed)
            trajectory.add(walker.frame)
    except Unstable as error:
        trial.fault = str(error)
    trial.picoseconds = walker.picoseconds

    seed = trial.condition.seed
    if seed.is_bulk and not trial.fault:
        kinetic = seed.n_atoms * units.kB * walker.temperature
        trial.pressure = float(np.mean((np.array(_settled(virials)) + kinetic) / _settled(volumes))) / units.GPa
        trial.volume = float(np.mean(_settled(volumes))) / seed.n_atoms
    return _settled(trajectory.frames)


def _settled(values: list[T]) -> list[T]:
    """All but the first fifth."""
    return values[len(values) // 5 :]


def _compare(explorer: Explorer, trial: Trial, frames: list[Frame]) -> None:
    condition = trial.condition
    reached = list(filter(explorer.teacher.reaches, frames))
    trial.beyond_teacher = 1 - len(reached) / len(frames)
    for frame in reached:
        try:
            sample = explorer.teacher.label(frame, condition, f"MD of the finished student at {condition.name}")
        except Nonsense as error:
            trial.fault = trial.fault or f"it reached a frame in which {error}"
        else:
            trial.compared.append(Compared(sample, explorer.run_student(frame)))
    trial.flagged = _share_flagged([explorer.grades(frame) for frame in frames])
    trial.flagged_by_teacher = _share_flagged([explorer.teacher.grades(frame) for frame in frames[::GRADED_SPACING]])


def _share_flagged(of_frames: list[Floats | None]) -> float | None:
    shares = [np.mean(grades > 1) for grades in of_frames if grades is not None]
    return float(np.mean(shares)) if shares else None


def _compare_strained(explorer: Explorer, trial: Trial, count: int) -> None:
    seed, random = trial.condition.seed, explorer.random
    for _ in range(count):
        frame = varied(rattled(seed.frame, seed, COLD_RATTLE, random), seed, random)
        with suppress(Nonsense):
            sample = explorer.teacher.label(frame, trial.condition, "a strained and shaken copy, for the check")
            trial.strained.append(Compared(sample, explorer.run_student(frame)))

"""Finds the frames that the student has most to learn from, and has the teacher label them."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ....model import load
from ....model.data import Sample
from ....model.scoring import predictions
from ....runtime import Result, Runtime
from ....runtime.frames import Floats, Frame
from .. import clock
from ..student.artefact import export_student
from .dynamics import Condition, Unstable, Walker
from .seeds import Inputs
from .teacher import Nonsense, Teacher, grades_by
from .variations import rattled, varied

HOT_RATTLE, COLD_RATTLE = 0.05, 0.02  # see `rattled`
TEACHER_STRIDE = 4  # steps of the teacher's own MD for each frame that is kept

CORE_SHARE = 0.9  # while exploring, the core leaves room for closer pairs than the data have
HEAT = 0.9, 1.25  # the range of the thermostat, in multiples of the temperature that was asked for
LEGS_IN_A_LIFE = 150  # on average. Then a walker starts again, in case it has melted or gone astray
LEGS_AT_ONE_HEAT = 15
FEWEST_STRIDES, MOST_STRIDES = 4, 100  # in a leg
FAILING_STRIDES = 4  # the last ones of a run that went unstable. They lead into the hole, so all are labelled
MD_PER_LABEL = 0.6  # the time of a leg, as a share of that of its label
VARIED_SHARE = 0.2  # of the frames from MD
COLD_SHARE = 0.25  # of the frames of a structure at rest
AT_REST = 0.4  # eV/A: the largest RMS force in a structure whose static properties will matter
LOST = 0.5  # a force error, as a share of the forces, beyond which a walker is not worth following


@dataclass(frozen=True)
class Territory:
    """All that an explorer needs to begin."""

    teacher: Path  # an artefact
    inputs: Inputs
    conditions: Sequence[Condition]
    scratch: Path
    seed: int  # of the random numbers
    reach: Floats | None = None  # see `Teacher`


@dataclass(frozen=True)
class Snapshot:
    """The student at the start of a round."""

    checkpoint: Path
    training: Sequence[Sample]  # some that stand for all
    validation: Sequence[Sample]


@dataclass
class Harvest:
    """Of one round."""

    samples: list[Sample] = field(default_factory=list)
    refused: int = 0  # frames on which the teacher gave nonsense
    failures: int = 0  # runs that went unstable
    picoseconds: float = 0.0  # of the student's MD
    export_seconds: float | None = None
    errors: list[float] = field(default_factory=list)  # the mean square force error of each validation frame


class Explorer:
    def __init__(self, territory: Territory, threads: int) -> None:
        self.territory = territory
        self.threads = threads
        elements = territory.conditions[0].seed.elements
        self.teacher = Teacher(territory.teacher, elements, territory.inputs, threads, territory.reach)
        self.student: Runtime | None = None
        self.random = np.random.default_rng(territory.seed)
        self._walkers: dict[int, Walker] = {}  # by the number of their condition
        self._turns = itertools.cycle(self.random.permutation(len(territory.conditions)).tolist())

    def start_cold(self, until: float, fewest: int, most: int) -> Harvest:
        """Without a student: shaken copies of the structures, and the first steps of the teacher's own MD."""
        harvest = Harvest()
        while len(harvest.samples) < most and (clock.now() < until or len(harvest.samples) + harvest.refused < fewest):
            k = next(self._turns)
            self._label_copy(self.territory.conditions[k], HOT_RATTLE, harvest)
            if self.random.random() < 0.3:
                self._follow_teacher(k, harvest)
        return harvest

    def explore(self, snapshot: Snapshot, until: float, most: int, starts_anew: bool) -> Harvest:
        """Each condition in turn gets a leg of MD and one label, so the frames are spread over time and conditions."""
        seconds = until - clock.now()
        harvest = self._take_student(snapshot)
        until = max(until, clock.now() + seconds / 2)  # a slow export must not leave the round without frames
        if starts_anew:
            self._walkers.clear()
        while (left := until - clock.now()) > 0 and len(harvest.samples) < most:
            k = next(self._turns)
            condition = self.territory.conditions[k]
            if self.is_at_rest(condition) and self.random.random() < COLD_SHARE:
                self._label_copy(condition, COLD_RATTLE, harvest)
                continue
            label_seconds = self.teacher.seconds_for(condition.seed)
            spare_seconds = left / (most - len(harvest.samples)) - label_seconds
            self._take_leg(k, clock.now() + max(MD_PER_LABEL * label_seconds, spare_seconds), harvest)
        return harvest

    def is_at_rest(self, condition: Condition) -> bool:
        return _rms(self.teacher.at_start(condition.seed).forces) < AT_REST

    def run_student(self, frame: Frame) -> Result:
        assert self.student is not None
        return self.student._compute([frame], False)[0]

    def open_student(self, artefact: Path) -> None:
        self.student = Runtime(artefact, "cpu", threads=self.threads)

    def grades(self, frame: Frame) -> Floats | None:
        assert self.student is not None
        return grades_by(self.student, frame)

    def _take_student(self, snapshot: Snapshot) -> Harvest:
        start, artefact = clock.now(), self.territory.scratch / "exploring.dpaot"
        model = load(snapshot.checkpoint)
        assert model.pair_distances is not None
        radii = CORE_SHARE * model.pair_distances
        if self.teacher.reach is not None:
            radii = np.maximum(radii, self.teacher.reach)
        export_student(model, snapshot.training, artefact, radii)
        self.open_student(artefact)
        harvest = Harvest(export_seconds=clock.now() - start)
        assert self.student is not None
        for sample, result in predictions(self.student, snapshot.validation):
            harvest.errors.append(_rms(result.forces - sample.labels["force"]) ** 2)
        return harvest

    def _walker(self, k: int) -> Walker:
        if k not in self._walkers:
            self._walkers[k] = Walker(self.territory.conditions[k], self.random)
        return self._walkers[k]

    def _label_copy(self, condition: Condition, rattle: float, harvest: Harvest) -> None:
        seed = condition.seed
        frame = varied(rattled(seed.frame, seed, rattle, self.random), seed, self.random)
        self._label(frame, condition, "a strained and shaken copy", harvest)

    def _label(self, frame: Frame, condition: Condition, origin: str, harvest: Harvest) -> Sample | None:
        try:
            harvest.samples.append(self.teacher.label(frame, condition, origin))
        except Nonsense:
            harvest.refused += 1
            return None
        return harvest.samples[-1]

    def _follow_teacher(self, k: int, harvest: Harvest) -> None:
        walker = self._walker(k)
        try:
            for _ in range(TEACHER_STRIDE):
                frame, result = walker.frame, walker.step(self.teacher)
            walker.check()
            origin = f"MD of the teacher at {walker.condition.name}"
            harvest.samples.append(self.teacher.vetted(frame, result, walker.condition, origin))
        except (Unstable, Nonsense):
            harvest.refused += 1
            del self._walkers[k]

    def _take_leg(self, k: int, until: float, harvest: Harvest) -> None:
        walker = self._walker(k)
        condition, before = walker.condition, walker.picoseconds
        if not walker.steps or self.random.random() < 1 / LEGS_AT_ONE_HEAT:
            walker.temperature = condition.temperature * self.random.uniform(*HEAT)

        frames: list[Frame] = []
        is_sound = False
        with suppress(Unstable):
            while len(frames) < FEWEST_STRIDES or (len(frames) < MOST_STRIDES and clock.now() < until):
                walker.stride(self.run_student)
                frames.append(walker.frame)
            is_sound = True
        harvest.picoseconds += walker.picoseconds - before

        if is_sound:
            is_sound = self._label_strangest(frames, condition, harvest)
        else:
            harvest.failures += 1
            self._label_failure(frames, condition, harvest)
        if not is_sound or self.random.random() < 1 / LEGS_IN_A_LIFE:
            del self._walkers[k]

    def _label_failure(self, frames: list[Frame], condition: Condition, harvest: Harvest) -> None:
        last = list(filter(self.teacher.may_label, frames))[-FAILING_STRIDES:]
        for frame in last:
            self._label(frame, condition, f"MD of the student at {condition.name}, before it failed", harvest)
        if not last:
            self._label_copy(condition, HOT_RATTLE, harvest)

    def _strangeness(self, frame: Frame) -> float:
        """That of its strangest atom, since one is enough to wreck a run."""
        grades = self.grades(frame)
        return 0.0 if grades is None else float(grades.max())

    def _label_strangest(self, frames: list[Frame], condition: Condition, harvest: Harvest) -> bool:
        """Returns whether the walker is still where the teacher makes sense, and the student roughly agrees."""
        later = frames[len(frames) // 3 :]  # the first are much like the last leg's
        candidates = later[:: -max(len(later) // 8, 1)]
        frame = max(list(filter(self.teacher.may_label, candidates)) or candidates, key=self._strangeness)
        origin = f"MD of the student at {condition.name}"
        if self.random.random() < VARIED_SHARE:
            self._label(varied(frame, condition.seed, self.random), condition, f"{origin}, varied", harvest)
            return True
        sample = self._label(frame, condition, origin, harvest)
        if sample is None:
            return False
        forces = sample.labels["force"]
        return _rms(self.run_student(frame).forces - forces) < LOST * _rms(forces)


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))

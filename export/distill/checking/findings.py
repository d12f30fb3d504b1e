"""All that the report tells, and what in it should worry the user."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..history import History
from ..job import Job
from .accuracy import Accuracy, Compared
from .trials import Trial

POOR_FORCE_SHARE = 0.15  # of the teacher's forces
HARMLESS_FORCE = 0.01  # eV/A: an error that is small, however small the forces are
POOR_ENERGY = 0.01  # eV/atom
POOR_STRESS = 0.5  # GPa, and
POOR_STRESS_SHARE = 0.05  # of the teacher's stress
POOR_ON_TEST = 1.5  # times the teacher's force error
MANY_FLAGGED = 0.1
MANY_FLAGGED_BY_TEACHER = 0.25
MANY_BEYOND_TEACHER = 0.25
MANY_REFUSED = 0.05
SHORT_TRIAL = 1000  # steps


@dataclass(frozen=True)
class Speed:
    microseconds: float  # per atom and step
    backend: str
    device: str


@dataclass(frozen=True)
class Findings:
    job: Job
    elements: Sequence[str]
    family: str  # of the student
    history: History
    trials: Sequence[Trial]
    teacher_on_test: Sequence[Compared]
    student_on_test: Sequence[Compared]  # on the same frames
    test_frames: int  # in all of the user's data
    teacher_speed: Speed
    student_speed: Speed
    threads: int  # of both speeds

    @property
    def compared(self) -> list[Compared]:
        return [each for trial in self.trials for each in trial.compared]

    @property
    def strained(self) -> list[Compared]:
        return [each for trial in self.trials for each in trial.strained]

    def title_of(self, trial: Trial) -> str:
        """With the number of its structure, if there are several."""
        places = list(dict.fromkeys(each.condition.seed.where for each in self.trials))
        seed = trial.condition.seed
        number = f" (structure {places.index(seed.where) + 1})" if len(places) > 1 else ""
        return f"{seed.formula}{number} at {trial.condition.name}"

    def problems(self) -> list[str]:
        """The gravest first. With none, the student can be used at the conditions that were tried."""
        lines = [
            f"UNSTABLE: {self.title_of(trial)}, after {trial.picoseconds:.3g} ps: {trial.fault}"
            for trial in self.trials
            if trial.fault
        ]
        for trial in self.trials:
            lines += [f"POOR: {self.title_of(trial)}: {flaw}" for flaw in _flaws_of(trial)]
        lines += [f"POOR: strained copies: {flaw}" for flaw in _large_errors(Accuracy.of(self.strained))]
        return [*lines, *self._on_test(), *self._doubts()]

    def _on_test(self) -> Iterator[str]:
        student, teacher = Accuracy.of(self.student_on_test).force, Accuracy.of(self.teacher_on_test).force
        if student is None or teacher is None:
            return
        size = Accuracy.of(self.student_on_test).force_size or 0
        # The test's labels may be the teacher's own, and then any error is many times the teacher's.
        if not student <= max(POOR_ON_TEST * teacher, POOR_FORCE_SHARE * size, HARMLESS_FORCE):
            yield (
                f"POOR: on {self.job.test}, its force error is {1000 * student:.3g} meV/A, and the teacher's "
                f"{1000 * teacher:.3g}; those frames may be of other structures or conditions"
            )

    def _doubts(self) -> Iterator[str]:
        for trial in self.trials:
            if trial.teachers_run and trial.teachers_run.fault:
                yield f"DOUBTFUL: the teacher's own MD failed for {self.title_of(trial)}: {trial.teachers_run.fault}"
            if (share := trial.flagged_by_teacher or 0) > MANY_FLAGGED_BY_TEACHER:
                yield f"DOUBTFUL: {self.title_of(trial)}: {share:.0%} of the atoms are unlike the teacher's own data"
            if trial.beyond_teacher > MANY_BEYOND_TEACHER:
                yield (
                    f"DOUBTFUL: {self.title_of(trial)}: in {trial.beyond_teacher:.0%} of the frames, "
                    "two atoms are closer than any in the teacher's training data"
                )
        if any(trial.compared and trial.flagged is None for trial in self.trials):
            yield "UNGRADED: the student has no extrapolation grade, so nothing will tell when MD leaves its data"
        refused, labelled = self.history.refused_lately()
        if refused > MANY_REFUSED * (refused + labelled):
            yield f"DOUBTFUL: the teacher gave nonsense for {refused} of the last {refused + labelled} frames"
        if self.student_speed.microseconds >= self.teacher_speed.microseconds:
            yield "SLOW: the student is no faster than its teacher; use the teacher, or a smaller --size"
        short = [each for each in self.trials if 1000 * each.picoseconds < SHORT_TRIAL * each.condition.time_step]
        if short := [each for each in short if not each.fault]:
            shortest = min(each.picoseconds for each in short)
            yield f"UNPROVEN: {len(short)} condition(s) ran too briefly to show stability, down to {shortest:.2g} ps"


def _flaws_of(trial: Trial) -> Iterator[str]:
    yield from _large_errors(Accuracy.of(trial.compared))
    if trial.flagged is not None and trial.flagged > MANY_FLAGGED:
        yield f"{trial.flagged:.0%} of the atoms in its MD are unlike its training data"


def _large_errors(errors: Accuracy) -> Iterator[str]:
    if errors.force is not None and errors.force_size is not None:
        allowed = max(POOR_FORCE_SHARE * errors.force_size, HARMLESS_FORCE)
        if not errors.force <= allowed:
            yield f"its force error is {1000 * errors.force:.3g} meV/A, for forces of {1000 * errors.force_size:.0f}"
    if errors.energy is not None and not errors.energy <= POOR_ENERGY:
        yield f"its energy error is {1000 * errors.energy:.3g} meV/atom"
    if errors.stress is not None and not errors.stress <= POOR_STRESS + POOR_STRESS_SHARE * (errors.stress_size or 0):
        yield f"its stress error is {errors.stress:.3g} GPa"

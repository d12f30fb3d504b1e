"""The order of events in a run. In each round the student trains, while a copy of it explores for the next."""

import filecmp
import json
import math
import shutil
import warnings
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Protocol

from ...model.data import Sample
from ...model.formats import ModelFile, checkpoint
from ...model.training.task import State
from ...runtime.artefact.conversion import artefact_for
from ...runtime.backends.torch_settings import torch_threads
from ...runtime.host.files import atomic_path, write_text
from ...runtime.host.machine import default_threads
from . import clock
from .checking.final import check_student
from .checking.findings import Findings
from .checking.reference import Reference, make_reference
from .folder import Folder
from .helper import Helper, helping
from .history import History, Round
from .job import Job
from .preparation import Plan, prepare
from .sampling.explorer import Explorer, Harvest, Snapshot, Territory
from .student.artefact import export_student
from .student.recipe import with_data
from .student.samples import standing_for
from .student.training import Student, set_up_on
from .timetable import Timetable

MOST_TRAINING_THREADS = 4  # further ones hardly speed up a step
EXPLORING_SHARE = 0.4  # of a round, where one core does everything
FEWEST_LABELS = 100  # that the time must allow
FIRST_FRAMES = 12, 150  # the fewest and the most in the cold start
VISITS = 8  # frames are labelled no faster than the training could take each so many times
LEAST_QUOTA = 60  # labels that any round may have
EARLY_ROUNDS = 4  # in which walkers start anew, as a crude student may have led them astray
VALIDATION_SPACING = 12  # one of so many frames is not trained on
MOST_VALIDATION_FRAMES = 200
GRADED_ATOMS = 24_000  # that the grade is fitted to; half as many do for exploring


class Observer(Protocol):
    def note(self, line: str) -> None: ...

    def round(self, done: Round, seconds_left: float) -> None: ...

    def conclude(self, findings: Findings) -> None:
        """The run counts as finished only after this."""


def distill(job: Job, observer: Observer, seconds_used: float = 0.0) -> list[str]:
    """Starts the run, or goes on with it. Returns the problems of the finished student."""
    start = clock.now() - seconds_used
    plan, folder = prepare(job), Folder(job.folder)
    with folder.claimed(plan.record):
        history, state = _stored(folder)
        if history.finished_for is not None and job.minutes <= history.finished_for:
            _repeat_outcome(job, folder, history, observer)
            return history.problems

        cores = default_threads()
        threads = min(max(cores // 2, 1), MOST_TRAINING_THREADS)
        teacher = artefact_for(job.teacher, head=plan.teacher_head)
        seed = folder.next_round()
        territory = Territory(teacher, plan.inputs, plan.conditions, folder.scratch, seed, plan.teacher_reach)
        explorer = Explorer(territory, threads)
        timetable = _timetable(job, history, explorer, start)
        with helping(explorer, cores - threads) as helper, torch_threads(threads):
            run = _Run(plan, folder, history, timetable, explorer, helper, observer)
            run.begin(state)
            return run.finish(run.train())


def _stored(folder: Folder) -> tuple[History, State | None]:
    if not folder.checkpoint.exists():
        return History(), None
    try:
        state = (ModelFile(folder.checkpoint).training or {})["distill"]
    except (ValueError, KeyError):
        raise ValueError(f"{folder.checkpoint} is damaged; remove it, and a new student learns from the data") from None
    return History.from_plain(state["history"]), state["student"]


def _repeat_outcome(job: Job, folder: Folder, history: History, observer: Observer) -> None:
    for line in history.problems:
        observer.note(line)
    if not job.output.exists():
        _copy(folder.artefact, job.output)
    student = job.output if filecmp.cmp(folder.artefact, job.output, shallow=False) else folder.artefact
    observer.note(f"the run in {folder.path} is finished, and its student is {student}; raise --minutes to go on")
    if job.test:
        observer.note("its report is not made again; dp test scores the student on other data")


def _timetable(job: Job, history: History, explorer: Explorer, start: float) -> Timetable:
    """Refuses a time in which the teacher can teach nothing."""
    if history.finished_for is not None:
        history.stalled_after = None  # the user wants more
    timetable = Timetable(start - history.seconds, 60 * job.minutes, stalled_after=history.stalled_after)
    timetable.export_seconds = history.export_seconds or timetable.export_seconds
    conditions = explorer.territory.conditions
    timetable.labelling_seconds = sum(explorer.teacher.seconds_for(each.seed) for each in conditions)

    label_seconds = timetable.labelling_seconds / len(conditions)
    needed = timetable.elapsed + timetable.closing_seconds + max(FEWEST_LABELS * label_seconds, 20)
    is_under_way = history.rounds and history.finished_for is None and history.seconds < timetable.length
    if needed > timetable.length and not is_under_way:
        used = f", of which {history.seconds / 60:.1f} are used" if history.rounds else ""
        raise ValueError(
            f"{job.minutes:g} minutes are too few{used}. The teacher takes {label_seconds:.2g} s for a frame; "
            f"give --minutes {math.ceil(1.1 * needed / 60)} at the very least"
        )
    return timetable


def _copy(source: Path, target: Path) -> None:
    with atomic_path(target) as scratch:
        shutil.copyfile(source, scratch)


class _Run:
    student: Student  # from `begin` on

    def __init__(
        self,
        plan: Plan,
        folder: Folder,
        history: History,
        timetable: Timetable,
        explorer: Explorer,
        helper: Helper,
        observer: Observer,
    ) -> None:
        self.plan = plan
        self.folder = folder
        self.history = history
        self.timetable = timetable
        self.explorer = explorer
        self.helper = helper
        self.observer = observer
        self.validation: list[Sample] = []
        self._pace = 0.0  # frames that the last round trained on, for each of its seconds

    def begin(self, state: State | None) -> None:
        """From the folder's data if it has any, and else from a cold start."""
        plan, folder = self.plan, self.folder
        self._announce()
        if not folder.has_data:
            self._start_cold()
        cutoff = self.explorer.teacher.runtime.cutoff
        with warnings.catch_warnings(action="ignore"):  # the doubts about users' labels do not apply
            firsts, *later = folder.read_rounds(folder.training, plan.elements, cutoff)
            self.validation = list(chain(*folder.read_rounds(folder.validation, plan.elements, cutoff)))
        samples = list(chain(firsts, *later))
        # The first frames alone decide such things as `sel`, so that every process builds the same model.
        self.student = Student(set_up_on(firsts, plan.recipe, plan.student_name), plan.teacher_reach)
        self.student.add(samples)
        if state:
            self.student.load_state_dict(state)
            self.observer.note(f"going on after {self.history.seconds / 60:.1f} min, with {len(samples):,} frames")
        validation_name = folder.validation.name if self.validation else None
        write_text(folder.input, json.dumps(with_data(plan.recipe, folder.training.name, validation_name), indent=2))

    def _announce(self) -> None:
        conditions, job = self.plan.conditions, self.plan.job
        for number, seed in enumerate(self.plan.seeds, 1):
            own = [each for each in conditions if each.seed is seed]
            self.observer.note(
                f"structure {number}: {seed.description}, from {seed.where}; "
                f"at {'; '.join(each.name for each in own)}; in steps of {min(each.time_step for each in own):.2g} fs"
            )
        label_seconds = self.timetable.labelling_seconds / len(conditions)
        sharing = "training beside exploring" if self.helper.is_parallel else "training and exploring in turn"
        self.observer.note(f"the teacher takes {label_seconds:.2g} s for a frame; {sharing}; files in {job.folder}")

    def _start_cold(self) -> None:
        """Every structure is among the first frames, so that the statistics know every element."""
        until = clock.now() + self.timetable.cold_start_seconds
        samples = [self.explorer.teacher.label_start(seed) for seed in self.plan.seeds]
        with warnings.catch_warnings(action="ignore"):
            harvest = self.explorer.start_cold(until, *FIRST_FRAMES)
        self._store(self.folder.next_round(), samples + harvest.samples)

    def _store(self, number: int, samples: Sequence[Sample]) -> list[Sample]:
        """Returns those that are for training."""
        room = MOST_VALIDATION_FRAMES - len(self.validation)
        spaced = range(len(samples) - 1, len(self.plan.seeds), -VALIDATION_SPACING)
        spared = [k for k in spaced if self._is_trusted(samples[k])][:room]
        validation = [samples[k] for k in spared]
        training = [sample for k, sample in enumerate(samples) if k not in spared]
        self.folder.write_round(self.folder.training, number, training, self.plan.record)
        self.folder.write_round(self.folder.validation, number, validation, self.plan.record)
        self.validation += validation
        return training

    def _is_trusted(self, sample: Sample) -> bool:
        """The other frames only keep the net tame. The core changes their results, and the grade should flag them."""
        return self.explorer.teacher.reaches(sample.frame)

    def _typical_samples(self, n_atoms: int) -> list[Sample]:
        return standing_for(self.student.samples, n_atoms, self._is_trusted)

    def train(self) -> Reference:
        """Returns what the teacher has done for the report meanwhile."""
        self.history.finished_for = None
        while seconds := self.timetable.round_seconds(len(self.history.rounds)):
            self._round(seconds)
        seconds = self.timetable.training_end - clock.now()
        self.observer.note("last round: the rate falls to zero, and the teacher works for the report")
        self.helper.send(make_reference, self.plan.test, self._end_of_errand(seconds))
        self.student.train(self.timetable.rate_factor, self._is_training_over, is_last=True)
        return self.helper.result()

    def _round(self, seconds: float) -> None:
        start, steps_before = clock.now(), self.student.steps
        until = self._end_of_errand(seconds)
        if self.student.steps:
            starts_anew = len(self.history.rounds) < EARLY_ROUNDS
            self.helper.send(Explorer.explore, self._snapshot(), until, self._quota(seconds), starts_anew)
        else:
            self.helper.send(Explorer.start_cold, until, 0, FIRST_FRAMES[1])
        end = max(start + seconds, clock.now() + (1 - EXPLORING_SHARE) * seconds)

        def is_over() -> bool:
            return self._is_training_over() or (clock.now() >= end and self.helper.is_done())

        self.student.train(self.timetable.rate_factor, is_over, is_last=False)
        self._pace = (self.student.steps - steps_before) * self.student.frames_per_step / (clock.now() - start)
        self._take_in(self.helper.result())

    def _end_of_errand(self, round_seconds: float) -> float:
        return clock.now() + round_seconds * (1 if self.helper.is_parallel else EXPLORING_SHARE)

    def _is_training_over(self) -> bool:
        return clock.now() >= self.timetable.training_end

    def _snapshot(self) -> Snapshot:
        path = self.folder.scratch / "exploring.pt"
        checkpoint.save(path, self.student.averaged())
        return Snapshot(path, self._typical_samples(GRADED_ATOMS // 2), self.validation)

    def _quota(self, seconds: float) -> int:
        """The most labels for a round of this length."""
        return max(math.ceil(self._pace * seconds / VISITS), len(self.plan.conditions), LEAST_QUOTA)

    def _next_round(self) -> int:
        return max([self.folder.next_round(), *(each.number + 1 for each in self.history.rounds)])

    def _take_in(self, harvest: Harvest) -> None:
        history, timetable, student = self.history, self.timetable, self.student
        number = self._next_round()
        student.add(self._store(number, harvest.samples))
        done = Round(
            number=number,
            seconds=timetable.elapsed,
            frames=len(student.samples),
            steps=student.steps,
            labelled=len(harvest.samples),
            refused=harvest.refused,
            failures=harvest.failures,
            picoseconds=harvest.picoseconds,
            errors=harvest.errors,
        )
        history.rounds.append(done)
        if harvest.export_seconds:
            history.export_seconds = timetable.export_seconds = harvest.export_seconds
        if history.stalled_after is None and timetable.rate_factor() == 1 and history.has_stalled():
            history.stalled_after = timetable.stalled_after = timetable.elapsed
            self.observer.note("the error has stopped falling, so the run will end early")
        self._save()
        self.observer.round(done, timetable.end - clock.now())

    def _save(self) -> None:
        self.history.seconds = self.timetable.elapsed
        state = {"history": self.history.to_plain(), "student": self.student.state_dict()}
        checkpoint.save(self.folder.checkpoint, self.student.averaged(), {"step": self.student.steps, "distill": state})

    def finish(self, reference: Reference) -> list[str]:
        """Until its end, a kill leads back to the start of the last round."""
        folder, student, history = self.folder, self.student, self.history
        self.observer.note("exporting the student, and checking it in new MD")
        artefact = folder.scratch / "student.dpaot"
        export_student(student.averaged(), self._typical_samples(GRADED_ATOMS), artefact)
        history.rounds.append(Round(self._next_round(), self.timetable.elapsed, len(student.samples), student.steps))
        until = self.timetable.check_end
        findings = check_student(self.plan, history, artefact, reference, self.explorer, self.helper, until)

        checked = [each.sample for each in findings.compared + findings.strained]
        folder.write_labelled(folder.checked, checked, self.plan.record)
        _copy(artefact, folder.artefact)
        _copy(artefact, self.plan.job.output)
        history.seconds = self.timetable.elapsed
        self.observer.conclude(findings)
        history.finished_for, history.problems = self.plan.job.minutes, findings.problems()
        self._save()
        return history.problems

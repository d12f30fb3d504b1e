"""Measures the finished student, in both processes."""

import warnings
from pathlib import Path

from ....runtime import Runtime
from ....runtime.frames import Frame
from .. import clock
from ..helper import Helper
from ..history import History
from ..preparation import Plan
from ..sampling.dynamics import Model
from ..sampling.explorer import Explorer
from .accuracy import Compared
from .findings import Findings, Speed
from .reference import Reference
from .trials import run_trials

TIMING_SECONDS = 0.2
MOST_TIMED_CALLS = 50


def check_student(
    plan: Plan, history: History, artefact: Path, reference: Reference, explorer: Explorer, helper: Helper, until: float
) -> Findings:
    explorer.open_student(artefact)
    assert explorer.student is not None
    frame, numbers = plan.seeds[0].frame, range(len(plan.conditions))
    theirs = numbers[1::2] if helper.is_parallel else []
    with warnings.catch_warnings(action="ignore"):  # the findings tell of atoms that leave the data
        teacher_speed = _speed(explorer.teacher, explorer.teacher.runtime, frame)
        student_speed = _speed(explorer.run_student, explorer.student, frame)
        on_test = [Compared(each.sample, explorer.run_student(each.sample.frame)) for each in reference.test]
        helper.send(run_trials, artefact, theirs, reference.runs, until)
        trials = run_trials(explorer, artefact, [k for k in numbers if k not in theirs], reference.runs, until)
    trials |= helper.result()
    return Findings(
        job=plan.job,
        elements=plan.elements,
        family=explorer.student._info.family,
        history=history,
        trials=[trials[k] for k in numbers],
        teacher_on_test=reference.test,
        student_on_test=on_test,
        test_frames=plan.test_frames,
        teacher_speed=teacher_speed,
        student_speed=student_speed,
        threads=explorer.threads,
    )


def _speed(model: Model, runtime: Runtime, frame: Frame) -> Speed:
    """Of the fastest call. Each call has moved the atoms, as a step of MD does."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < TIMING_SECONDS and len(times) < MOST_TIMED_CALLS):
        moved = Frame(frame.coords + 1e-3 * len(times), frame.types, frame.box, frame.pbc)
        start = clock.now()
        model(moved)
        times.append(clock.now() - start)
    return Speed(1e6 * min(times) / len(frame.types), runtime.backend, runtime.device)

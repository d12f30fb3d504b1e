"""What `dp distill` decides: which labels are nonsense, when to stop, and whether the student will do."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from distill_support import alloy, morse_metal, seed_of, write_small_student

from dpaot.cli.distill_report.text import verdict
from dpaot.export.distill import clock
from dpaot.export.distill.checking.accuracy import Compared, energy_error_without_offsets
from dpaot.export.distill.checking.findings import Findings, Speed
from dpaot.export.distill.checking.trials import Trial
from dpaot.export.distill.history import History, Round
from dpaot.export.distill.job import Job
from dpaot.export.distill.preparation import prepare
from dpaot.export.distill.sampling.dynamics import Condition
from dpaot.export.distill.sampling.explorer import Explorer, Harvest, Territory
from dpaot.export.distill.sampling.teacher import Nonsense, Teacher
from dpaot.export.distill.sampling.variations import rattled
from dpaot.export.distill.student import training
from dpaot.export.distill.student.recipe import recipe_for
from dpaot.export.distill.timetable import Timetable
from dpaot.model.data import Sample
from dpaot.model.formats import save
from dpaot.runtime import Result

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    ("hole", "distance", "message"),
    [(False, 1.85, None), (False, 1.0, "a force of"), (True, 1.6, "pulls together"), (True, 2.2, None)],
)
def test_labels_that_are_nonsense_are_refused(hole, distance, message):
    seed = seed_of(Atoms("Cu2Ag2", [[0, 0, 0], [2.6, 0, 0], [0, 9, 0], [2.8, 9, 0]]))
    teacher = Teacher(morse_metal(hole), seed.elements, {}, 1)
    coords = seed.frame.coords.copy()
    coords[1, 0] = distance
    arguments = replace(seed.frame, coords=coords), Condition(seed, 300, None), "a test"
    if message:
        with pytest.raises(Nonsense, match=message):
            teacher.label(*arguments)
    else:
        assert teacher.label(*arguments).labels["force"][1, 0] > 0.1


def test_pairs_that_the_teacher_never_saw_are_left_to_the_core():
    """Its types are Au, Cu and Ag. Its Cu and Ag were never near, and the structure's Ag is closer than its own."""
    model = morse_metal()
    model.pair_distances = np.array([[1.0, 1.0, 1.0], [1.0, 2.4, np.inf], [1.0, np.inf, 3.0]])
    save("teacher.pt", model)
    Atoms("Cu2Ag2", [[0, 0, 0], [2.6, 0, 0], [0, 9, 0], [2.8, 9, 0]]).write("in.xyz")
    plan = prepare(Job(Path("teacher.pt"), ["in.xyz"], Path("small.dpaot"), [300], [], 1, "nano"))
    assert plan.teacher_reach == pytest.approx(0.9 * np.array([[2.4, 0], [0, 2.8]]))

    teacher = Teacher(model, plan.elements, {}, 1, plan.teacher_reach)

    def label_with_copper_at(distance):
        coords = plan.seeds[0].frame.coords.copy()
        coords[1, 0] = distance
        return teacher.label(replace(plan.seeds[0].frame, coords=coords), plan.conditions[0], "a test")

    trusted, in_core = label_with_copper_at(2.2), label_with_copper_at(2.0)
    assert in_core.labels["force"][1, 0] > trusted.labels["force"][1, 0] > 0.1
    assert (teacher.reaches(trusted.frame), teacher.reaches(in_core.frame)) == (True, False)
    with pytest.raises(Nonsense, match="closer than any in the teacher's training data"):
        label_with_copper_at(1.9)

    student = training.Student(training.set_up_on([trusted], plan.recipe, "a test"), plan.teacher_reach)
    student.add([trusted, in_core])
    assert student.averaged().with_core(True).config.zbl["Cu-Cu"] == pytest.approx(0.9 * 2.4, abs=2e-4)


def test_last_frames_of_a_failed_run_are_labelled(tmp_path, monkeypatch):
    seed = seed_of(alloy())
    explorer = Explorer(Territory(morse_metal(), {}, [Condition(seed, 300, None)], tmp_path, 0), 1)
    visited = []

    def student_with_a_hole(frame):
        visited.append(frame)
        result = explorer.teacher(frame)
        return result if len(visited) < 65 else replace(result, forces=np.nan * result.forces)

    monkeypatch.setattr(explorer, "run_student", student_with_a_hole)
    harvest = Harvest()
    explorer._take_leg(0, math.inf, harvest)
    assert harvest.failures == 1
    assert [id(each.frame) for each in harvest.samples] == [id(frame) for frame in visited[30::10]]


def test_a_frame_far_above_its_structure_in_energy_is_refused():
    seed = seed_of(alloy())
    teacher = Teacher(morse_metal(), seed.elements, {}, 1)
    torn = replace(seed.frame, coords=2 * seed.frame.coords, box=2 * seed.frame.box)
    with pytest.raises(Nonsense, match="eV per atom"):
        teacher.label(torn, Condition(seed, 300, None), "a test")


def history_of(errors, failures=0):
    """Each round adds validation frames that are harder than the earlier ones."""
    rounds = [
        Round(k, 60 * k, 100, 1000 * k, failures=failures, errors=[(error * (1 + n / 20)) ** 2 for n in range(10 * k)])
        for k, error in enumerate(errors, 1)
    ]
    return History(rounds)


def test_error_has_stopped_falling_only_if_it_has_on_the_same_frames():
    assert history_of([9, 5, 4, 4, 4, 4, 4, 4]).has_stalled()
    assert not history_of([9, 5, 4, 4, 3.9, 3.8, 3.7, 3.6]).has_stalled()
    assert not history_of([9, 5, 4, 4, 4, 4, 3.5, 4]).has_stalled()
    assert not history_of([4, 4, 4, 4]).has_stalled()
    assert not history_of([9, 5, 4, 4, 4, 4, 4, 4], failures=1).has_stalled()


def test_one_hard_frame_does_not_hide_that_the_others_improve():
    history = history_of([9, 8, 7, 6, 5, 4, 3, 2])
    for each in history.rounds:
        each.errors[0] = 1000**2
    assert not history.has_stalled()


@pytest.mark.parametrize("stalled_after", [None, 400])
def test_rate_falls_to_zero_in_time_for_the_check(monkeypatch, stalled_after):
    timetable, factors = Timetable(1000, 1800, export_seconds=20, stalled_after=stalled_after), []
    for now in np.linspace(1000 + (stalled_after or 0), timetable.training_end, 50):
        monkeypatch.setattr(clock, "now", lambda now=now: now)
        factors.append(timetable.rate_factor())
    assert (factors[0], factors[-1]) == (1, 0)
    assert -0.05 < np.diff(factors).min() <= np.diff(factors).max() <= 0
    assert timetable.training_end + 20 + 100 < timetable.end <= (1800 if stalled_after else 2800)


@pytest.mark.parametrize(("frequencies", "is_kept"), [(8, True), (200, False)])
def test_interpolation_stays_until_it_changes_the_loss(monkeypatch, frequencies, is_kept):
    """The radial basis is made so much finer that `dp train` would drop the interpolation in both cases."""
    monkeypatch.setattr(training, "TABLE_CHECK_STEPS", 1)
    seed = seed_of(alloy())
    frame = rattled(seed.frame, seed, 0.05, np.random.default_rng(0))
    sample = Teacher(morse_metal(), seed.elements, {}, 1).label(frame, Condition(seed, 300, None), "a test")
    recipe = recipe_for(Job(Path(), [], Path(), [300], [], 1, student_input=Path(write_small_student())), seed.elements)
    student = training.Student(training.set_up_on([sample], recipe, "a test"))
    student.add([sample])
    (omega,) = [weight for name, weight in student.model.named_parameters() if "omega" in name]
    omega.detach().mul_(frequencies)
    assert not student.model.tabulated(2.0).tables.is_accurate()

    student.train(lambda: 0.0, iter([False, True]).__next__, is_last=False)
    assert student.state_dict()["tabulated"] == is_kept


def findings_with(force=0.01, energy=0.0, virial=0.0, student_speed=10, refused=0, **of_trial):
    seed = seed_of(alloy())
    labels = {"energy": np.zeros(1), "force": np.ones((32, 3)), "virial": np.zeros(9)}
    result = Result(energy, labels["force"] + force, virial * np.eye(3))
    compared = [Compared(Sample(seed.frame, labels, ""), result)]
    trial = Trial(Condition(seed, 600, None), **{"picoseconds": 20, "compared": compared, "flagged": 0.0} | of_trial)
    job = Job(Path("teacher.pt"), [], Path("student.dpaot"), [600], [], 30)
    history = History([Round(1, 60, 100, 1000, labelled=100, refused=refused)])
    speeds = Speed(1000, "native", "cpu"), Speed(student_speed, "fused", "cpu")
    return Findings(job, seed.elements, "", history, [trial], [], [], 0, *speeds, 1)


@pytest.mark.parametrize(
    ("changes", "start"),
    [
        ({}, "The student was stable at every condition for 20 ps"),
        ({"force": 0.2}, "POOR: Ag8Cu24 at 600 K: its force error is 200 meV/A"),
        ({"force": np.nan}, "POOR: Ag8Cu24 at 600 K: its force error is nan"),
        ({"energy": 0.64}, "POOR: Ag8Cu24 at 600 K: its energy error is 20 meV/atom"),
        ({"virial": 5.0}, "POOR: Ag8Cu24 at 600 K: its stress error is 1.2 GPa"),
        ({"flagged": 0.3}, "POOR: Ag8Cu24 at 600 K: 30% of the atoms"),
        ({"fault": "it came apart", "force": 0.2}, "UNSTABLE: Ag8Cu24 at 600 K, after 20 ps: it came apart"),
        ({"refused": 20}, "DOUBTFUL: the teacher gave nonsense for 20 of the last 120"),
        ({"flagged_by_teacher": 0.5}, "DOUBTFUL: Ag8Cu24 at 600 K: 50% of the atoms are unlike the teacher's"),
        ({"beyond_teacher": 0.4}, "DOUBTFUL: Ag8Cu24 at 600 K: in 40% of the frames, two atoms are closer"),
        ({"flagged": None}, "UNGRADED"),
        ({"student_speed": 2000}, "SLOW"),
        ({"picoseconds": 0.3}, "UNPROVEN"),
    ],
)
def test_gravest_problem_comes_first(changes, start):
    assert verdict(findings_with(**changes))[0].startswith(start)


def test_headline_gives_the_error_of_the_worst_condition():
    findings = findings_with(force=0.01)
    findings = replace(findings, trials=[*findings.trials, *findings_with(force=0.03).trials])
    assert "within 30.0 meV/A" in verdict(findings)[0]


def test_energy_error_leaves_out_an_offset_for_each_element():
    frame = seed_of(alloy()).frame

    def compared(n_silver, error):
        """The labels lie 3 eV below the model for each Cu, and 7 for each Ag."""
        label = np.array([-3.0 * (32 - n_silver) - 7 * n_silver + 32 * error])
        sample = Sample(replace(frame, types=(np.arange(32) < n_silver).astype(np.int32)), {"energy": label}, "")
        return Compared(sample, Result(0.0))

    frames = [compared(n_silver, error) for n_silver in (4, 20) for error in (0.01, -0.01)]
    assert energy_error_without_offsets(frames, 2) == pytest.approx(0.01 * 2**0.5)  # two of four values are fitted
    assert energy_error_without_offsets(frames[1:3], 2) is None

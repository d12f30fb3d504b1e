"""Reads and checks all that the user has given, before any long work."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...model.data import Request, Sample, open_systems
from ...model.data.structures.xyz_output import checksum_of
from ...model.extrapolation.fitting import check_gradable
from ...model.formats import ModelFile
from ...model.kept_frames import to_plain
from ...model.pair_terms.core import FARTHEST
from ...model.plain_data import Keys
from ...model.potential import Potential
from ...runtime.frames import Floats
from ...runtime.host.files import check_writable
from ...runtime.info import HOW_TO_NAME, ModelInfo, is_unnamed
from .folder import LABELS, Folder
from .job import Job
from .sampling.dynamics import Condition, conditions_for
from .sampling.seeds import Inputs, Seed, read_seeds, with_elements
from .student.recipe import recipe_for
from .student.training import set_up_on

REACH_SHARE = 0.9  # of the shortest distance in the teacher's data: it is trusted down to there
MOST_TEST_FRAMES = 1000
MOST_PRESSURE = 1000  # GPa. The barostat is stable for the bulk moduli that matter has there


@dataclass(frozen=True)
class Plan:
    job: Job
    teacher_head: str | None  # by its own name
    inputs: Inputs
    teacher_reach: Floats | None  # see `Teacher`
    seeds: Sequence[Seed]
    conditions: Sequence[Condition]
    recipe: Keys
    test: Sequence[Sample]  # in random order
    test_frames: int  # in all of the user's data
    record: Keys  # all that the data and the student depend on

    @property
    def elements(self) -> list[str]:
        return self.recipe["model"]["type_map"]

    @property
    def student_name(self) -> str:
        return str(self.job.student_input or f"the size {self.job.size}")


def prepare(job: Job) -> Plan:
    if job.output.suffix != ".dpaot":
        raise ValueError(f"the student is an artefact, so end its name in .dpaot, and not as {job.output}")
    check_writable(job.output)
    if job.output.exists() and not Folder(job.folder).artefact.exists():
        raise ValueError(
            f"{job.output} exists, and no run in {job.folder} has written it; give another -o, or remove it"
        )
    for path in filter(None, [*job.structures, job.test]):
        if job.folder.resolve().is_relative_to(Path(path).expanduser().resolve()):
            raise ValueError(f"{path} would hold the run's own frames, in {job.folder}; give -o in another folder")
    head, model = _teacher(job)
    teacher = model.info
    seeds, inputs = read_seeds(job.structures, teacher, job.type_names)
    _check_pressures(job, seeds)
    recipe = recipe_for(job, seeds[0].elements)
    seeds = [with_elements(seed, recipe["model"]["type_map"]) for seed in seeds]
    test, test_frames = _test_data(job, teacher, recipe["model"]["type_map"], inputs)
    record = {
        "teacher": checksum_of(job.teacher),
        "head": head,
        "inputs for the teacher": inputs,
        "structures": hashlib.sha256(repr([to_plain(seed.frame) for seed in seeds]).encode()).hexdigest(),
        "temperatures": sorted(job.temperatures),
        "pressures": sorted(job.pressures),
        "student": recipe,
    }
    conditions = conditions_for(seeds, job.temperatures, job.pressures)
    plan = Plan(job, head, inputs, _reach(model, seeds), seeds, conditions, recipe, test, test_frames, record)
    _try_recipe(plan)
    return plan


def _teacher(job: Job) -> tuple[str | None, Potential]:
    source = ModelFile(job.teacher)
    head = source.choose(job.teacher_head) if source.heads else None
    model = source.model(head or job.teacher_head)
    info = model.info
    if info.kind != "energy":
        raise ValueError(f"{job.teacher} is a {info.kind} model, and a teacher must give energies")
    if is_unnamed(info.type_map):
        raise ValueError(f"{job.teacher} names no elements; {HOW_TO_NAME}")
    return head, model


def _reach(teacher: Potential, seeds: Sequence[Seed]) -> Floats | None:
    """By the student's types. A teacher's own core holds at any distance, and the user's structures are trusted."""
    if teacher.pair_distances is None or teacher.core is not None:
        return None
    types = [teacher.type_map.index(name) for name in seeds[0].elements]
    trained = teacher.pair_distances[np.ix_(types, types)]
    shortest = np.min([trained, *(seed.distances for seed in seeds)], axis=0)
    reach = np.where(trained < FARTHEST, REACH_SHARE * shortest, 0)
    return reach if reach.any() else None


def _check_pressures(job: Job, seeds: Sequence[Seed]) -> None:
    if beyond := [each for each in job.pressures if abs(each) > MOST_PRESSURE]:
        raise ValueError(f"--pressures goes up to {MOST_PRESSURE} GPa, not {beyond[0]:g}; 10,000 bar are 1 GPa")
    others = [seed for seed in seeds if not seed.is_bulk]
    if not job.pressures or not others:
        return
    if len(others) == len(seeds):
        raise ValueError("--pressures needs a periodic structure without vacuum, and there is none; leave it out")
    message = f"{len(others)} structure(s) have vacuum, such as {others[0].where}; --pressures does not apply to them"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _try_recipe(plan: Plan) -> None:
    """With made-up labels, so that a fault shows before the teacher has worked."""
    frames = [seed.frame for seed in plan.seeds]
    samples = [Sample(frame, {"energy": np.zeros(1), "force": 0 * frame.coords}, "") for frame in frames]
    with warnings.catch_warnings(action="ignore"):
        model = set_up_on(samples, plan.recipe, plan.student_name).tasks[0].model
    model.config.check_core(True)
    check_gradable(model)


def _test_data(job: Job, teacher: ModelInfo, elements: list[str], inputs: Inputs) -> tuple[list[Sample], int]:
    """Some of the frames, and the number of all."""
    if job.test is None:
        return [], 0
    declared = [replace(each, default=inputs[each.name]) for each in teacher.inputs]
    request = Request(elements, teacher.cutoff, LABELS, declared, type_names=job.type_names, is_for_model=True)
    try:
        systems = open_systems([job.test], request)
    except ValueError as error:
        raise ValueError(f"--test: {error}") from None
    labelled = [(system, k) for system in systems for k in np.flatnonzero(system.has["force"]).tolist()]
    if not labelled:
        raise ValueError(f"--test: no frame of {job.test} has forces; give labelled data")

    samples = []
    for choice in np.random.default_rng(0).permutation(len(labelled))[:MOST_TEST_FRAMES]:
        system, k = labelled[choice]
        sample = system.sample(k)
        if differing := [name for name, values in sample.frame.inputs.items() if values.tolist() != inputs[name]]:
            raise ValueError(f"--test: {sample.where} has another {differing[0]} than the structures")
        labels = sample.labels | {"force": sample.labels["force"][sample.frame.types >= 0]}
        samples.append(Sample(replace(sample.frame.without_virtual(), inputs={}), labels, sample.where))
    return samples, len(labelled)

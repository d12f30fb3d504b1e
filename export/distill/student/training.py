"""Trains one model on data that grow, with the steps of `dp train`."""

import json
import math
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....model import pair_distances
from ....model.data import Sample
from ....model.data.survey import shortest_distance
from ....model.plain_data import Keys
from ....model.potential import Potential
from ....model.training.distributed import World
from ....model.training.sampler import Dataset
from ....model.training.setup import Setup, set_up
from ....model.training.start import Start
from ....model.training.step.learner import Learner, NotFinite
from ....model.training.step.stepper import Stepper
from ....model.training.task import State
from ....model.training.trainer import TABLE_CHECK_STEPS
from ....runtime.frames import Floats
from ..folder import write_samples
from .recipe import with_data
from .samples import InMemory

WARM_UP_STEPS = 100
FULL_RATE_STEPS = 3000  # after so many, the rate falls as one over the square root of the steps
HARMLESS_TO_LOSS = 0.01  # the share by which interpolation may change it
AVERAGED_SHARE = 0.03  # of the steps so far. The average of the weights over those is a far better model
FEWEST_AVERAGED = 20  # steps


def set_up_on(samples: Sequence[Sample], recipe: Keys, name: str) -> Setup:
    """A new model, with the statistics of these samples. Faults of the recipe are blamed on `name`."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the loss uses virial")  # molecules have none
        data, path = Path(folder, "frames.xyz"), Path(folder, "input.json")
        write_samples(data, samples, recipe["model"]["type_map"], {})
        path.write_text(json.dumps(with_data(recipe, str(data))), encoding="utf-8")
        try:
            setup = set_up(path, Start(), World(), False, lambda line: None)
        except ValueError as error:
            raise ValueError(f"{name}: {str(error).replace(f'{path}: ', '').replace(str(data), 'the data')}") from None
    config = setup.tasks[0].model.config
    if config.kind != "energy" or config.inputs:
        raise ValueError(f"{name}: a student gives energies, and takes no fparam, aparam or charge_spin")
    return setup


class Student:
    """It is trained without its core, which changes no label that the teacher can vouch for."""

    def __init__(self, setup: Setup, reach: Floats | None = None) -> None:
        """`reach` [T, T] is the teacher's."""
        self._setup = setup
        self._reach = 0 if reach is None else reach
        (self._task,) = setup.tasks
        self._state: State = {}  # of the learner, between two rounds
        self._steps_before = 0  # those of earlier processes
        self.samples: list[Sample] = []
        self._distances = pair_distances.starting_from(None, len(self.model.type_map))
        self._shortest = self.model.cutoff

    @property
    def model(self) -> Potential:
        return self._task.model

    @property
    def steps(self) -> int:
        return self._state.get("step", 0)

    @property
    def frames_per_step(self) -> int:
        return self._dataset().batch_sizes[0]

    def add(self, samples: Sequence[Sample]) -> None:
        self.samples += samples
        self._shortest = shortest_distance(samples, self._shortest, self._distances)

    def averaged(self) -> Potential:
        """A copy, without the core."""
        model = self.model.rebuilt(self.model.config, self._state.get("averaged")).cpu()
        model.min_distance = self._shortest
        model.pair_distances = np.maximum(self._distances, self._reach)
        return model

    def state_dict(self) -> State:
        return self._state | {"weights": self.model.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self._state = dict(state)
        self.model.load_state_dict(self._state.pop("weights"))
        self._steps_before = self.steps

    def train(self, rate_factor: Callable[[], float], is_over: Callable[[], bool], is_last: bool) -> None:
        """Takes steps until `is_over`. In the last round the rate falls to zero, so little averaging is needed."""
        averaged_steps = FEWEST_AVERAGED if is_last else max(AVERAGED_SHARE * self.steps, FEWEST_AVERAGED)
        learner = self._learner(1 - 1 / averaged_steps)
        (part,) = learner.parts.values()
        while not is_over():
            try:
                learner.advance(self._rate(learner.step) * rate_factor(), 0)
            except NotFinite as fault:
                raise RuntimeError(f"{fault}; give a lower learning_rate.start_lr with --input") from None
            if learner.step % TABLE_CHECK_STEPS == 0:
                self._check_tables(part.stepper)
        if not all(math.isfinite(weight.detach().sum()) for weight in learner.weights):
            raise RuntimeError("the student's weights are not finite; give a lower learning_rate.start_lr with --input")
        self._state = learner.state_dict() | part.state_dict()
        del self._state["sampler"]  # the next round has other data

    def _rate(self, step: int) -> float:
        """A high rate suits a short run, and a lower one a long run. How long this one will be is not known."""
        warmth = min((step - self._steps_before + 1) / WARM_UP_STEPS, 1)
        slowing = math.sqrt(FULL_RATE_STEPS / max(step, FULL_RATE_STEPS))
        return self._setup.input.learning_rate.start_lr * warmth * slowing

    def _check_tables(self, stepper: Stepper) -> None:
        """Without interpolation a step takes far longer, so it stays while its error is lost in the student's own."""
        if stepper.tables is None or stepper.tables.is_accurate():
            return
        samples = self.samples[-1:]
        example, gradients = stepper.prepare(samples)
        weights = example.counts.new_ones(len(example.counts))
        interpolated, _ = gradients(example, weights)
        exact, _ = stepper.exact.gradients(stepper.exact.example(samples, stepper.graphs(samples)), weights)
        if not (interpolated - exact).abs().sum() <= HARMLESS_TO_LOSS * exact.sum():
            stepper.check_tables()

    def _dataset(self) -> Dataset:
        return Dataset([InMemory(self.samples)], self._task.settings.data.training_data, "training.training_data")

    def _learner(self, ema_decay: float) -> Learner:
        """It goes on from the last one's weights and moments, on all the samples."""
        task = replace(
            self._task,
            training_data=self._dataset(),
            shortest_distance=self._shortest,
            seed=self._task.seed + self.steps,
            resumed=self._state,
        )
        settings = self._setup.input
        options = settings.training.model_copy(update={"enable_ema": True, "ema_decay": ema_decay})
        settings = settings.model_copy(update={"training": options})
        return Learner(replace(self._setup, input=settings, tasks=[task], resumed=self._state), World())

"""A task is a head with its loss and its data. A single-task run has one, which has no name."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..data.graphs import GraphBuilder
from ..potential import Potential
from .inputs.config import SINGLE, TaskSettings
from .sampler import Dataset
from .statistics import Statistics
from .step.loss import Term

State = dict[str, Any]  # of a run or a task, as a checkpoint holds it
Say = Callable[[str], None]


@dataclass(frozen=True)
class Task:
    name: str
    settings: TaskSettings
    model: Potential
    terms: list[Term]
    training_data: Dataset
    validation_data: Dataset | None
    graphs: GraphBuilder
    seed: int
    shortest_distance: float
    probability: float  # that a step trains it
    resumed: State  # its part of the run that is restarted, or nothing

    def statistics(self, model: Potential | None = None) -> Statistics:
        """For its own model, or for a copy of that."""
        model = model or self.model
        return Statistics(model, self.training_data, self.graphs, model.config.data_stat_nbatch, self.seed)


def state_of_task(run: State | None, name: str) -> State:
    """A checkpoint of DeePMD-kit gives a task nothing."""
    if run is None:
        return {}
    return run if name == SINGLE else run.get("tasks", {}).get(name, {})


def state_of_run(common: State, by_task: Mapping[str, State]) -> State:
    return common | (by_task[SINGLE] if SINGLE in by_task else {"tasks": dict(by_task)})


def for_saving(models: Mapping[str, Potential]) -> Potential | Mapping[str, Potential]:
    return models.get(SINGLE, models)


def titled(name: str, text: object) -> str:
    return str(text) if name == SINGLE else f"head {name}: {text}"


@contextmanager
def about(name: str) -> Iterator[None]:
    """Puts the name of a head before the errors and warnings of the block."""
    if name == SINGLE:
        yield
        return
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
    except ValueError as error:
        raise ValueError(titled(name, error)) from None
    finally:
        for each in caught:
            warnings.warn(titled(name, each.message), each.category, stacklevel=3)

"""Scores the model as a run goes, and writes the learning curve and TensorBoard's events."""

from ..setup import Setup
from ..step.learner import Learner, Outcome
from ..step.objective import Objective
from ..task import Task
from .curve import CurveFile, Scores, columns_of
from .figures import Evaluator, Figures, Mean
from .reporting import Board, Observer


class TaskProgress:
    def __init__(self, task: Task, objective: Objective) -> None:
        self.task = task
        self.recent = Mean(task.resumed.get("recent"))  # its training figures since the last row
        self.score_training = Evaluator(objective, task.graphs, task.training_data, task.seed)
        self._score_validation = None
        if task.validation_data:
            self._score_validation = Evaluator(objective, task.graphs, task.validation_data, task.seed)

    def scores(self, step: int, progress: float, latest: Figures | None, is_averaged: bool) -> Scores:
        """`latest` are the figures of the step, if it trained this head."""
        known = self.recent.figures()
        if latest is not None:
            training = self.score_training(step, progress, 0, known if is_averaged else known | latest)
        elif is_averaged and known:
            training = self.score_training(step, progress, 0, known)
        else:
            training = self.score_training(step, progress, 1)
        validation = {}
        if self._score_validation and (config := self.task.settings.data.validation_data):
            validation = self._score_validation(step, progress, config.numb_btch)
        return Scores(self.task, training, validation)


class Progress:
    def __init__(self, setup: Setup, learner: Learner, observer: Observer, is_first_rank: bool) -> None:
        self._start_lr = setup.input.learning_rate.start_lr
        self._options = setup.input.training
        self._observer = observer
        self._shows_rows = is_first_rank and self._options.disp_training
        self.parts = {name: TaskProgress(part.task, part.objective) for name, part in learner.parts.items()}
        self.curve: CurveFile | None = None
        self.board: Board | None = None

    def after_step(self, step: int, outcome: Outcome, rate: float) -> None:
        self.parts[outcome.name].recent.add(outcome.figures)
        if self.board and step % self._options.tensorboard_freq == 0:
            self.board.add(step, _group("train", outcome.name), _shown(self.parts[outcome.name].task, outcome.figures))
            self.board.add(step, "train", {"lr": rate})
        if step == 1 or step % self._options.disp_freq == 0:
            if self._shows_rows:
                self._show_row(step, outcome, rate)
            for part in self.parts.values():
                part.recent = Mean()

    def _show_row(self, step: int, outcome: Outcome, rate: float) -> None:
        scores = []
        for name, part in self.parts.items():
            latest = outcome.figures if name == outcome.name else None
            scores.append(part.scores(step, rate / self._start_lr, latest, self._options.disp_avg))
        if self.curve:
            self.curve.add(step, scores, rate)
        self._observer.row(step, scores, rate)
        if self.board:
            for task, _, validation in scores:
                self.board.add(step, _group("validation", task.name), _shown(task, validation))


def _shown(task: Task, figures: Figures) -> Figures:
    return {column: figures[column] for column in columns_of(task) if column in figures}


def _group(side: str, name: str) -> str:
    return f"{side}/{name}" if name else side

"""Scores the model as a run goes, and writes the learning curve and TensorBoard's events."""

from ..setup import Setup
from ..step.objective import Objective
from .curve import CurveFile, Evaluator, Figures, Mean
from .reporting import Board, Observer


class Progress:
    def __init__(self, setup: Setup, objective: Objective, observer: Observer, is_first_rank: bool) -> None:
        self._setup = setup
        self._options = setup.input.training
        self._observer = observer
        self._shows_rows = is_first_rank and self._options.disp_training
        self.recent = Mean((setup.resumed or {}).get("recent"))  # training figures since the last row
        self.curve: CurveFile | None = None
        self.board: Board | None = None

        self.score_training = Evaluator(objective, setup.graphs, setup.training_data, setup.seed)
        self._score_validation = None
        if setup.validation_data:
            self._score_validation = Evaluator(objective, setup.graphs, setup.validation_data, setup.seed)

    def after_step(self, step: int, figures: Figures, rate: float) -> None:
        self.recent.add(figures)
        if self.board and step % self._options.tensorboard_freq == 0:
            self.board.add(step, "train", figures | {"lr": rate})
        if step == 1 or step % self._options.disp_freq == 0:
            if self._shows_rows:
                self._show_row(step, figures, rate)
            self.recent = Mean()

    def _show_row(self, step: int, figures: Figures, rate: float) -> None:
        progress = rate / self._setup.input.learning_rate.start_lr
        known = self.recent.figures() if self._options.disp_avg else self.recent.figures() | figures
        training = self.score_training(step, progress, 0, known)
        validation = {}
        if self._score_validation and self._options.validation_data:
            validation = self._score_validation(step, progress, self._options.validation_data.numb_btch)
        if self.curve:
            self.curve.add(step, training, validation, rate)
        self._observer.row(step, training, validation, rate)
        if self.board:
            self.board.add(step, "validation", validation)

"""What changes from step to step: the weights, their average, the optimizer and the order of the data."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ....runtime.host.warn import warn
from ....runtime.torch_private import norms_of, scale_all
from ...potential import Potential
from ..distributed import World
from ..inputs.config import RunOptions
from ..run.figures import Figures, figures_of
from ..sampler import Sampler
from ..setup import Setup
from ..task import State, Task, titled
from .objective import Objective
from .stepper import Stepper


class NotFinite(Exception):
    """The step was not taken. The message says where."""


class Outcome(NamedTuple):
    name: str  # of the head that the step trained
    figures: Figures
    signal: int  # its number if any rank has received one, and else 0


class TaskLearner:
    """What each head has for itself."""

    def __init__(self, task: Task, options: RunOptions, device: torch.device) -> None:
        self.task = task
        model, state = task.model, task.resumed
        self.weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.sampler = Sampler(task.training_data, [task.seed])
        if "sampler" in state:
            self.sampler.load_state_dict(state["sampler"])
        self.averaged = model.rebuilt(model.config).to(device) if options.enable_ema else None
        if self.averaged and state.get("averaged"):
            self.averaged.load_state_dict(state["averaged"])

        amp = (options.use_amp or task.settings.model.trains_in_bfloat16) and device.type == "cuda"
        self.objective = Objective(model, task.settings.loss, task.terms, amp)
        tabulates = options.tabulate_embedding and state.get("tabulated", True) and not amp
        self.stepper = Stepper(self.objective, task.graphs, task.shortest_distance if tabulates else None)

    def state_dict(self) -> State:
        return {
            "sampler": self.sampler.state_dict(),
            "averaged": self.averaged and self.averaged.state_dict(),
            "tabulated": self.stepper.tables is not None,
        }


class Learner:
    def __init__(self, setup: Setup, world: World) -> None:
        self._setup = setup
        self._world = world
        self._has_warned = False
        state = setup.resumed or {}

        self.step: int = state.get("step", 0)  # how many are done
        self.parts = {task.name: TaskLearner(task, setup.input.training, world.device) for task in setup.tasks}
        models = nn.ModuleList(setup.models.values())  # it lists a shared weight once
        self.weights = [parameter for parameter in models.parameters() if parameter.requires_grad]
        self.optimizer = setup.input.optimizer.build(models)
        if state:
            self._restore_optimizer(state)

        self.averaged: dict[str, Potential] = {name: own.averaged for name, own in self.parts.items() if own.averaged}
        self._averages: list[tuple[Tensor, Tensor]] = []  # each with its weight
        if self.averaged:
            setup.sharing.tie(self.averaged)
            averages = nn.ModuleList(self.averaged.values()).parameters()
            self._averages = list(zip(averages, models.parameters(), strict=True))

    def state_dict(self) -> State:
        """Without that of the parts."""
        return {
            "step": self.step,
            "seed": self._setup.seed,
            "optimizer": self.optimizer.state_dict(),
            "optimizer_key": self._optimizer_key(),
        }

    def _restore_optimizer(self, state: State) -> None:
        if state.get("optimizer_key") == self._optimizer_key():
            self.optimizer.load_state_dict(state["optimizer"])
        else:
            warn("the checkpoint has no state for this optimizer and these weights, so its moments start anew")

    def _optimizer_key(self) -> list[str]:
        config = self._setup.input.optimizer
        names: dict[Tensor, str] = {}
        for task in self._setup.tasks:
            for name, weight in task.model.named_parameters():
                names.setdefault(weight, titled(task.name, name))
        return [config.type, getattr(config, "muon_mode", ""), *(names[weight] for weight in self.weights)]

    def _drawn_part(self) -> TaskLearner:
        """It depends on the seed and the step alone, so all ranks train the same head, and a restart does too."""
        parts = list(self.parts.values())
        if len(parts) == 1:
            return parts[0]
        random = np.random.default_rng([self._setup.seed, self.step, 4])
        return parts[random.choice(len(parts), p=[part.task.probability for part in parts])]

    def advance(self, rate: float, signal: int) -> Outcome:
        """Does one step. `signal` is what this rank has received, or 0; the ranks tell each other along the way."""
        setup, world, part = self._setup, self._world, self._drawn_part()
        task = part.task
        draws = [part.sampler.draw() for _ in range(world.size)]  # all ranks keep the same sampler
        example, differentiate = part.stepper.prepare(task.training_data.samples(draws[world.rank]))
        if example.warning and not self._has_warned:
            self._has_warned = True
            warn(example.warning)

        counts = example.counts.clone()
        signals = counts.new_tensor([signal, signal > 0])
        world.sum([counts, signals])
        progress = rate / setup.input.learning_rate.start_lr
        prefactors = counts.new_tensor([term.prefactor(progress) for term in task.terms])
        sums, found = differentiate(example, prefactors / counts.clamp(min=1))
        gradients = [None if gradient is None else gradient.contiguous() for gradient in found]
        present = [gradient for gradient in gradients if gradient is not None]
        world.sum([sums, *present])

        norm = float(torch.stack([each.double() for each in norms_of(present)]).norm())
        if not (math.isfinite(norm) and sums.isfinite().all()):
            places = "; ".join(sample.where for draw in draws for sample in task.training_data.samples(draw[:2]))
            raise NotFinite(f"the loss or its gradient is not finite at step {self.step + 1} ({places})")
        limit = setup.input.training.gradient_max_norm
        if limit and norm > limit:
            scale_all(present, limit / norm)
        self._descend(part.weights, gradients, rate)  # as in DeePMD-kit, by momentum alone if the batch has no label
        self._update_average()

        self.step += 1
        figures = figures_of(task.terms, sums.tolist(), counts.tolist(), progress)
        total, senders = signals.tolist()
        return Outcome(task.name, figures, round(total / senders) if senders else 0)

    def _descend(self, weights: list[nn.Parameter], gradients: list[Tensor | None], rate: float) -> None:
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient
        self.optimizer.step(rate)
        for weight in weights:
            weight.grad = None  # so that the optimizer passes over it in the steps of other heads

    @torch.no_grad()
    def _update_average(self) -> None:
        for average, weight in self._averages:
            average.lerp_(weight, 1 - self._setup.input.training.ema_decay)

"""What changes from step to step: the weights, their average, the optimizer and the order of the data."""

import math
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....runtime.torch_private import norms_of, scale_all
from ..distributed import World
from ..run.curve import Figures, figures_of
from ..sampler import Sampler
from ..setup import Setup
from .objective import Objective
from .stepper import Stepper


class NotFinite(Exception):
    """The step was not taken. The message says where."""


class Outcome(NamedTuple):
    figures: Figures
    signal: int  # its number if any rank has received one, and else 0


class Learner:
    def __init__(self, setup: Setup, world: World) -> None:
        self._setup = setup
        self._world = world
        self._has_warned = False
        model, options, state = setup.model, setup.input.training, setup.resumed or {}

        self.step: int = state.get("step", 0)  # how many are done
        self.weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = setup.input.optimizer.build(model)
        self.sampler = Sampler(setup.training_data, [setup.seed])
        self.averaged = model.rebuilt(model.config).to(world.device) if options.enable_ema else None
        if state:
            self._restore(state)

        amp = (options.use_amp or setup.input.model.trains_in_bfloat16) and world.device.type == "cuda"
        self.objective = Objective(model, setup.input.loss, setup.terms, amp)
        tabulates = options.tabulate_embedding and state.get("tabulated", True) and not amp
        self.stepper = Stepper(self.objective, setup.graphs, setup.shortest_distance if tabulates else None)

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "seed": self._setup.seed,
            "optimizer": self.optimizer.state_dict(),
            "optimizer_key": self._optimizer_key(),
            "sampler": self.sampler.state_dict(),
            "averaged": self.averaged and self.averaged.state_dict(),
            "tabulated": self.stepper.tables is not None,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        if state.get("optimizer_key") == self._optimizer_key():
            self.optimizer.load_state_dict(state["optimizer"])
        else:
            message = "the checkpoint has no state for this optimizer and these weights, so its moments start anew"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        if "sampler" in state:
            self.sampler.load_state_dict(state["sampler"])
        if self.averaged and state.get("averaged"):
            self.averaged.load_state_dict(state["averaged"])

    def _optimizer_key(self) -> list[str]:
        config = self._setup.input.optimizer
        names = [name for name, parameter in self._setup.model.named_parameters() if parameter.requires_grad]
        return [config.type, getattr(config, "muon_mode", ""), *names]

    def advance(self, rate: float, signal: int) -> Outcome:
        """Does one step. `signal` is what this rank has received, or 0; the ranks tell each other along the way."""
        setup, world = self._setup, self._world
        draws = [self.sampler.draw() for _ in range(world.size)]  # all ranks keep the same sampler
        example, differentiate = self.stepper.prepare(setup.training_data.samples(draws[world.rank]))
        if example.warning and not self._has_warned:
            self._has_warned = True
            warnings.warn(example.warning, RuntimeWarning, stacklevel=2)

        counts = example.counts.clone()
        signals = counts.new_tensor([signal, signal > 0])
        world.sum([counts, signals])
        progress = rate / setup.input.learning_rate.start_lr
        prefactors = counts.new_tensor([term.prefactor(progress) for term in setup.terms])
        sums, found = differentiate(example, prefactors / counts.clamp(min=1))
        gradients = [None if gradient is None else gradient.contiguous() for gradient in found]
        present = [gradient for gradient in gradients if gradient is not None]
        world.sum([sums, *present])

        norm = float(torch.stack([each.double() for each in norms_of(present)]).norm())
        if not (math.isfinite(norm) and sums.isfinite().all()):
            places = "; ".join(sample.where for draw in draws for sample in setup.training_data.samples(draw[:2]))
            raise NotFinite(f"the loss or its gradient is not finite at step {self.step + 1} ({places})")
        limit = setup.input.training.gradient_max_norm
        if limit and norm > limit:
            scale_all(present, limit / norm)
        if counts.any():  # momentum alone must not move the weights for a batch without labels
            self._descend(gradients, rate)
        self._update_average()

        self.step += 1
        figures = figures_of(setup.terms, sums.tolist(), counts.tolist(), progress)
        total, senders = signals.tolist()
        return Outcome(figures, round(total / senders) if senders else 0)

    def _descend(self, gradients: list[Tensor | None], rate: float) -> None:
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = gradient
        self.optimizer.step(rate)

    @torch.no_grad()
    def _update_average(self) -> None:
        if self.averaged:
            for average, weight in zip(self.averaged.parameters(), self._setup.model.parameters(), strict=True):
                average.lerp_(weight, 1 - self._setup.input.training.ema_decay)

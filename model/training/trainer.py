"""The training loop."""

import json
import math
import os
import secrets
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ...runtime.backends.torch_settings import torch_threads
from ...runtime.host.files import PathLike
from ...runtime.host.machine import default_threads
from .distributed import World
from .inputs.records import resolved_input, write_records
from .run.curve import CurveFile, Evaluator, Figures, Mean, figures_of
from .run.folder import RunFolder
from .run.job import Job, plan_job
from .run.reporting import Board, Observer
from .run.resuming import check_same_recipe
from .run.run_files import RunFiles
from .run.saving import Series, averaged_prefix
from .run.stopping import catching_signals
from .run.watch import Watch
from .sampler import Sampler
from .setup import Setup, set_up
from .start import Start
from .statistics import Statistics
from .step.objective import Objective
from .step.stepper import Stepper

TABLE_CHECK_STEPS = 200


class Stopped(Exception):
    """A signal ended the run, after a checkpoint was saved."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


def train(
    path: PathLike,
    start: Start | None = None,
    skip_neighbor_stat: bool = False,
    observer: Observer | None = None,
    output: PathLike | None = None,
    resume: bool = False,
) -> None:
    """Runs the input at `path`, in the current folder, as one of the ranks that the environment describes.

    With `output`, the run first records its input there and in input_v2_compat.json.
    An earlier run in the folder is moved to old-run-N. With `resume` it goes on, and `start` is for its first start.
    """
    world = World()
    observer = observer if observer and world.rank == 0 else Observer()
    with world.connected(), torch_threads(min(default_threads(), torch.get_num_threads())):
        job = plan_job(path, start or Start(), output, resume, observer.note) if world.rank == 0 else None
        job = world.from_first(job)
        setup = set_up(path, job.start, world, skip_neighbor_stat, observer.note)
        tf32 = setup.input.model.enable_tf32 or setup.input.training.enable_tf32
        with _tf32(tf32 and world.device.type == "cuda"):
            Trainer(setup, world, observer, job).run()


class Trainer:
    def __init__(self, setup: Setup, world: World, observer: Observer, job: Job | None = None) -> None:
        self.setup, self.world, self.observer = setup, world, observer
        self.job = job or Job()
        self.model, self.options = model, options = setup.model, setup.input.training
        self.steps = options.steps(setup.training_data.batches_per_epoch / world.size)
        self.weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = setup.input.optimizer.build(model)
        self.sampler = Sampler(setup.training_data, [setup.seed])
        self.averaged = model.rebuilt(model.config).to(world.device) if options.enable_ema else None
        self.recent = Mean()  # training figures since the last row
        self.warned = False

        state = setup.resumed or {}
        self.step: int = state.get("step", 0)  # how many are done
        self.run_id: str = state.get("run") or secrets.token_hex(8)  # the same in all checkpoints of a run
        self.origins = self.job.origins(state.get("origins", []))
        self.folder = RunFolder(RunFiles(options, self.job.output), self.job.source, self.job.model, setup.resumed)
        self.watch: Watch | None = None  # on rank 0, once the run has begun
        if self.job.is_resumed:
            check_same_recipe(resolved_input(setup), state)
        if state:
            self._restore(state)
        keep, keep_averaged = options.checkpoints_kept(self.steps)
        self.series = Series(options.save_ckpt, options.save_dir, keep, state.get("saved", []))
        self.averaged_series = Series(
            averaged_prefix(options.save_ckpt),
            options.save_dir,
            keep_averaged,
            state.get("saved_ema", []),
        )

        amp = (options.use_amp or setup.input.model.descriptor.use_amp) and world.device.type == "cuda"
        objective = Objective(model, setup.input.loss, setup.terms, amp)
        tabulate = options.tabulate_embedding and state.get("tabulated", True) and not amp
        self.stepper = Stepper(objective, setup.graphs, setup.shortest_distance if tabulate else None)
        self.score_training = Evaluator(objective, setup.graphs, setup.training_data, setup.seed)
        self.score_validation = setup.validation_data and Evaluator(
            objective, setup.graphs, setup.validation_data, setup.seed
        )

    def _restore(self, state: dict[str, Any]) -> None:
        if state.get("optimizer_key") == self._optimizer_key():
            self.optimizer.load_state_dict(state["optimizer"])
        else:
            message = "the checkpoint has no state for this optimizer and these weights, so its moments start anew"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        if "sampler" in state:
            self.sampler.load_state_dict(state["sampler"])
            self.recent = Mean(state["recent"])
        if self.averaged and state.get("averaged"):
            self.averaged.load_state_dict(state["averaged"])

    def _optimizer_key(self) -> list[str]:
        config = self.setup.input.optimizer
        names = [name for name, parameter in self.model.named_parameters() if parameter.requires_grad]
        return [config.type, getattr(config, "muon_mode", ""), *names]

    def _state(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "seed": self.setup.seed,
            "optimizer": self.optimizer.state_dict(),
            "optimizer_key": self._optimizer_key(),
            "sampler": self.sampler.state_dict(),
            "recent": self.recent.totals,
            "averaged": self.averaged and self.averaged.state_dict(),
            "tabulated": self.stepper.tables is not None,
            "saved": self.series.after(self.step),
            "saved_ema": self.averaged_series.after(self.step),
            "run": self.run_id,
            "origins": self.origins,
            "input": json.dumps(resolved_input(self.setup)),
            "output": self.job.output and os.fspath(self.job.output),
            "watch": self.watch and self.watch.state_dict(),
        }

    def run(self) -> None:
        options, first = self.options, self.world.rank == 0
        is_finished = self.step >= self.steps and self.setup.resumed is not None
        if first:
            # Stages that share a folder, as in active learning, may differ in nothing but their data.
            is_stage = is_finished or any(origin["mode"] != "restart" for origin in self.origins)
            self.watch = Watch(self.setup, self.score_training, needs_same_data=self.job.is_resumed and is_stage)
        if is_finished:
            if first:
                self.folder.mend_links()
            self.observer.note(f"the run is finished, at step {self.step} of {self.steps}; raise numb_steps to go on")
            return
        self._announce()
        if first and (warmup := self.setup.input.learning_rate.warmup_steps) >= self.steps > 0:
            message = f"warmup_steps ({warmup}) covers the whole run, so the rate never reaches start_lr"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        with ExitStack() as stack:
            self.world.wait_for_all()  # the file that the ranks start from may now be moved
            curve, board = self._open_files(stack) if first else (None, None)
            self._tune_stepper(compile_now=True)
            self.world.wait_for_all()
            received = stack.enter_context(catching_signals())
            stack.enter_context(self.observer.running(self.step, self.steps))
            while self.step < self.steps:
                rate = self.setup.input.learning_rate.rate(self.step, self.steps)
                figures, stop = self._advance(rate, max(received, default=0))
                if board and self.step % options.tensorboard_freq == 0:
                    board.add(self.step, "train", {**figures, "lr": rate})
                if self.step == 1 or self.step % options.disp_freq == 0:
                    if first and options.disp_training:
                        self._display(figures, rate, curve, board)
                    self.recent = Mean()
                if self.step % TABLE_CHECK_STEPS == 0:
                    self._tune_stepper(compile_now=False)
                if self.step < self.steps and (stop or self.step % options.save_freq == 0):
                    self._save()
                self.observer.advance(self.step)
                if stop and self.step < self.steps:
                    self.world.wait_for_all()
                    remedy = f"continue with --resume, or --restart {self.series.link}"
                    raise Stopped(f"stopped at step {self.step}; {remedy}", stop)
            self._finish()

    def _announce(self) -> None:
        config, size = self.model.config, sum(weight.numel() for weight in self.weights)
        role = "a cap" if self.model.capped else "no cap"
        self.observer.note(
            f"model: {config.descriptor.type} with sel {self.model.descriptor.cap} ({role}), "
            f"{size:,} trainable weights, {self.model.info.precision}; "
            f"shortest distance {self.setup.shortest_distance:.3f} A"
        )
        self.observer.note(
            f"steps {self.step + 1} to {self.steps} on {self.world.device.type}: {self.world.size} rank(s) of "
            f"{torch.get_num_threads()} thread(s), neighbours by {self.setup.graphs.method}"
        )

    def _open_files(self, stack: ExitStack) -> tuple[CurveFile | None, Board | None]:
        """Whatever can refuse the run comes before an earlier one is moved."""
        folder, files, job = self.folder, self.folder.files, self.job
        stack.enter_context(folder.claimed())
        earlier = folder.earlier_run()
        board = stack.enter_context(Board(str(files.board), self.step)) if files.board else None
        with folder.replacing(earlier, self.observer.note):
            if folder.has_own_start():
                folder.point_to_start()
            else:
                self._save()  # from here on, a kill leaves something to restart from
            if job.source is not None and job.output is not None:
                write_records(self.setup, job.source, job.output, self.observer.note)
        if files.curve is None:
            return None, board
        resume_after = self.step if self.setup.resumed else None
        return CurveFile(str(files.curve), self.setup.terms, self.score_validation is not None, resume_after), board

    def _tune_stepper(self, compile_now: bool) -> None:
        """Where the tables have to go, the step that replaces them is compiled in turn."""
        if self.step % TABLE_CHECK_STEPS == 0 and not self.stepper.check_tables():
            self.observer.note("the embedding nets are too sharp to interpolate; from now on they run on every edge")
            compile_now = True
        if compile_now and (self.setup.input.model.use_compile or self.options.enable_compile):
            self.observer.note("compiling the training step")
            self.stepper.compile(self.setup.training_data.samples(Sampler(self.setup.training_data, [0]).draw()))
            self.world.wait_for_all()

    def _advance(self, rate: float, received: int) -> tuple[Figures, int]:
        """Does one step. Returns its figures, and the number of a signal if any rank has received one."""
        world, terms = self.world, self.setup.terms
        draws = [self.sampler.draw() for _ in range(world.size)]  # all ranks keep the same sampler
        samples = self.setup.training_data.samples(draws[world.rank])
        example, differentiate = self.stepper.prepare(samples)
        if example.warning and not self.warned:
            self.warned = True
            warnings.warn(example.warning, RuntimeWarning, stacklevel=2)

        counts, signals = example.counts.clone(), example.counts.new_tensor([received, received > 0])
        world.sum([counts, signals])
        progress = rate / self.setup.input.learning_rate.start_lr
        prefactors = counts.new_tensor([term.prefactor(progress) for term in terms])
        sums, gradients = differentiate(example, prefactors / counts.clamp(min=1))
        present = [gradient.contiguous() for gradient in gradients if gradient is not None]
        world.sum([sums, *present])

        norm = float(torch.stack([n.double() for n in torch._foreach_norm(present)]).norm())
        if not (math.isfinite(norm) and sums.isfinite().all()):
            places = "; ".join(sample.where for draw in draws for sample in self.setup.training_data.samples(draw[:2]))
            raise self._diverged(f"the loss or its gradient is not finite at step {self.step + 1} ({places})")
        if (limit := self.options.gradient_max_norm) and norm > limit:
            torch._foreach_mul_(present, limit / norm)
        remaining = iter(present)
        for weight, gradient in zip(self.weights, gradients, strict=True):
            weight.grad = None if gradient is None else next(remaining)
        if counts.any():  # momentum alone must not move the weights for a batch without labels
            self.optimizer.step(rate)
        if self.averaged:
            with torch.no_grad():
                for average, weight in zip(self.averaged.parameters(), self.model.parameters(), strict=True):
                    average.lerp_(weight, 1 - self.options.ema_decay)

        self.step += 1
        figures = figures_of(terms, sums.tolist(), counts.tolist(), progress)
        self.recent.add(figures)
        total, senders = signals.tolist()
        return figures, round(total / senders) if senders else 0

    def _diverged(self, what: str) -> RuntimeError:
        kept = self.series.link if self.series.steps else "the one that this run started from"
        return RuntimeError(f"{what}. The last good checkpoint is {kept}. Lower start_lr or set gradient_max_norm")

    def _display(self, figures: Figures, rate: float, curve: CurveFile | None, board: Board | None) -> None:
        progress = rate / self.setup.input.learning_rate.start_lr
        known = self.recent.figures() | ({} if self.options.disp_avg else figures)
        training, validation = self.score_training(self.step, progress, 0, known), {}
        if self.score_validation and self.options.validation_data:
            validation = self.score_validation(self.step, progress, self.options.validation_data.numb_btch)
        if curve:
            curve.add(self.step, training, validation, rate)
        self.observer.row(self.step, training, validation, rate)
        if board:
            board.add(self.step, "validation", validation)

    def _save(self) -> None:
        # A checkpoint is good only if its weights give a finite loss; the last update is yet to be tried.
        if self.step and not all(map(math.isfinite, self.score_training(self.step, 1.0, 1).values())):
            raise self._diverged(f"the loss is not finite after step {self.step}")
        if self.world.rank == 0:
            state = self._state()
            if self.averaged:
                self.averaged_series.write(self.step, self.averaged)
            self.series.write(self.step, self.model, state)

    def _finish(self) -> None:
        if self.options.change_bias_after_training and self.world.rank == 0:
            for model in filter(None, (self.model, self.averaged)):
                setup = self.setup
                Statistics(
                    model, setup.training_data, setup.graphs, model.config.data_stat_nbatch, setup.seed
                ).fit_bias(True)
        self._save()
        self.observer.note(f"saved {self.series.link}")
        if self.watch:
            self.watch.check_end()


@contextmanager
def _tf32(enabled: bool) -> Iterator[None]:
    if not enabled:
        yield
        return
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)

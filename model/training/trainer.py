"""The training loop."""

import json
import math
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch

from ...runtime.backends.torch_settings import torch_threads
from ...runtime.host.files import PathLike
from ...runtime.host.machine import default_threads
from ...runtime.host.warn import warn
from .assembly import assemble, is_assembly
from .distributed import World
from .grading import fit_grade
from .inputs.records import resolved_input, write_records
from .run.curve import CurveFile
from .run.folder import RunFolder
from .run.job import Job, plan_job
from .run.progress import Progress
from .run.reporting import Board, Observer
from .run.resuming import check_same_recipe
from .run.run_files import RunFiles
from .run.saving import Series, averaged_prefix
from .run.stopping import catching_signals
from .run.watch import Watch
from .sampler import Sampler
from .setup import Setup, set_up
from .start import Start
from .step.learner import Learner, NotFinite, TaskLearner
from .task import about, state_of_run, titled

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
    if start in (None, Start()) and is_assembly(path):
        return assemble(path, observer.note) if world.rank == 0 else None
    with world.connected(), torch_threads(min(default_threads(), torch.get_num_threads())):
        job = plan_job(path, start or Start(), output, resume, observer.note) if world.rank == 0 else None
        job = world.from_first(job)
        setup = set_up(path, job.start, world, skip_neighbor_stat, observer.note)
        tf32 = setup.input.training.enable_tf32 or all(task.settings.model.enable_tf32 for task in setup.tasks)
        with _tf32(tf32 and world.device.type == "cuda"):
            Trainer(setup, world, observer, job).run()


class Trainer:
    """The order of events in a run. `Learner` does the steps, `Progress` reports them, and `Series` saves them."""

    def __init__(self, setup: Setup, world: World, observer: Observer, job: Job | None = None) -> None:
        self.setup = setup
        self.world = world
        self.observer = observer
        self.job = job or Job()
        self.options = options = setup.input.training
        self.steps = setup.steps

        state = setup.resumed or {}
        if self.job.is_resumed:
            check_same_recipe(resolved_input(setup), state)
        self.run_id: str = state.get("run") or secrets.token_hex(8)  # the same in all checkpoints of a run
        self.origins = self.job.origins(state.get("origins", []))
        self.folder = RunFolder(RunFiles(options, self.job.output), self.job.source, self.job.model, setup.resumed)
        keep, keep_averaged = options.checkpoints_kept(self.steps)
        self.series = Series(options.save_ckpt, options.save_dir, keep, state.get("saved", []))
        prefix = averaged_prefix(options.save_ckpt)
        self.averaged_series = Series(prefix, options.save_dir, keep_averaged, state.get("saved_ema", []))

        self.learner = Learner(setup, world)
        self.progress = Progress(setup, self.learner, observer, world.rank == 0)
        self.watches: dict[str, Watch] = {}  # for each head; on rank 0, once the run has begun

    @property
    def step(self) -> int:
        """How many are done."""
        return self.learner.step

    def run(self) -> None:
        is_first = self.world.rank == 0
        is_finished = self.step >= self.steps and self.setup.resumed is not None
        if is_first:
            # Stages that share a folder, as in active learning, may differ in nothing but their data.
            is_stage = is_finished or any(origin["mode"] != "restart" for origin in self.origins)
            for name, part in self.progress.parts.items():
                with about(name):
                    self.watches[name] = Watch(part.task, part.score_training, self.job.is_resumed and is_stage)
        if is_finished:
            if is_first:
                self.folder.mend_links()
            remedy = "raise numb_steps, or the epochs, to go on"
            self.observer.note(f"the run is finished, at step {self.step} of {self.steps}; {remedy}")
            return

        self._announce()
        with ExitStack() as stack:
            self.world.wait_for_all()  # the file that the ranks start from may now be moved
            if is_first:
                self._open_files(stack)
            self._tune_steppers(compile_now=True)
            self.world.wait_for_all()
            received = stack.enter_context(catching_signals())
            stack.enter_context(self.observer.running(self.step, self.steps))
            while self.step < self.steps:
                self._advance(max(received, default=0))
            self._finish()

    def _advance(self, received_signal: int) -> None:
        rate = self.setup.input.learning_rate.rate(self.step, self.steps)
        try:
            outcome = self.learner.advance(rate, received_signal)
        except NotFinite as fault:
            raise self._diverged(str(fault)) from None
        self.progress.after_step(self.step, outcome, rate)
        if self.step % TABLE_CHECK_STEPS == 0:
            self._tune_steppers(compile_now=False)

        goes_on, signal = self.step < self.steps, outcome.signal
        if goes_on and (signal or self.step % self.options.save_freq == 0):
            self._save()
        self.observer.advance(self.step)
        if goes_on and signal:
            self.world.wait_for_all()
            remedy = f"continue with --resume, or --restart {self.series.link}"
            raise Stopped(f"stopped at step {self.step}; {remedy}", signal)

    def _announce(self) -> None:
        for part in self.learner.parts.values():
            self.observer.note(_description(part, is_alone=len(self.setup.tasks) == 1))
        if self.setup.sharing.links:
            self.observer.note(f"with what they share, the heads have {_count(self.learner.weights)} trainable weights")
        self.observer.note(
            f"steps {self.step + 1} to {self.steps} on {self.world.device.type}: {self.world.size} rank(s) of "
            f"{torch.get_num_threads()} thread(s), neighbours by {self.setup.tasks[0].graphs.method}"
        )
        warmup = self.setup.input.learning_rate.warmup_steps
        if self.world.rank == 0 and warmup >= self.steps > 0:
            warn(f"warmup_steps ({warmup}) covers the whole run, so the rate never reaches start_lr")

    def _open_files(self, stack: ExitStack) -> None:
        """Whatever can refuse the run comes before an earlier one is moved."""
        folder, files, job = self.folder, self.folder.files, self.job
        stack.enter_context(folder.claimed())
        earlier = folder.earlier_run()
        if files.board:
            self.progress.board = stack.enter_context(Board(str(files.board), self.step))
        with folder.replacing(earlier, self.observer.note):
            if folder.has_own_start():
                folder.point_to_start()
            else:
                self._save()  # from here on, a kill leaves something to restart from
            if job.source is not None and job.output is not None:
                write_records(self.setup, job.source, job.output, self.observer.note)
        if files.curve:
            resume_after = self.step if self.setup.resumed else None
            self.progress.curve = CurveFile(str(files.curve), self.setup.tasks, resume_after)

    def _tune_steppers(self, compile_now: bool) -> None:
        for part in self.learner.parts.values():
            if part.task.probability:
                self._tune_stepper(part, compile_now)

    def _tune_stepper(self, part: TaskLearner, compile_now: bool) -> None:
        """Where the tables have to go, the step that replaces them is compiled in turn."""
        task, data = part.task, part.task.training_data
        if self.step % TABLE_CHECK_STEPS == 0 and not part.stepper.check_tables():
            line = "the embedding nets are too sharp to interpolate; from now on they run on every edge"
            self.observer.note(titled(task.name, line))
            compile_now = True
        if compile_now and (task.settings.model.use_compile or self.options.enable_compile):
            self.observer.note(titled(task.name, "compiling the training step"))
            part.stepper.compile(data.samples(Sampler(data, [0]).draw()))
            self.world.wait_for_all()

    def _diverged(self, what: str) -> RuntimeError:
        kept = self.series.link if self.series.steps else "the one that this run started from"
        return RuntimeError(f"{what}. The last good checkpoint is {kept}. Lower start_lr or set gradient_max_norm")

    def _save(self) -> None:
        # A checkpoint is good only if its weights give a finite loss; the last update is yet to be tried.
        for name, part in self.progress.parts.items():
            if self.step and not all(map(math.isfinite, part.score_training(self.step, 1.0, 1).values())):
                raise self._diverged(titled(name, f"the loss is not finite after step {self.step}"))
        if self.world.rank != 0:
            return
        common = self.learner.state_dict() | {
            "saved": self.series.after(self.step),
            "saved_ema": self.averaged_series.after(self.step),
            "run": self.run_id,
            "origins": self.origins,
            "input": json.dumps(resolved_input(self.setup)),
            "output": self.job.output and os.fspath(self.job.output),
        }
        by_task = {name: part.state_dict() for name, part in self.learner.parts.items()}
        for name, state in by_task.items():
            state["recent"] = self.progress.parts[name].recent.totals
            state["watch"] = self.watches[name].state_dict()
        if self.learner.averaged:
            self.averaged_series.write(self.step, self.learner.averaged)
        self.series.write(self.step, self.setup.models, state_of_run(common, by_task))

    def _finish(self) -> None:
        for name, part in self.learner.parts.items() if self.world.rank == 0 else ():
            for model in filter(None, (part.task.model, part.averaged)):
                if self.options.change_bias_after_training:
                    part.task.statistics(model).fit_bias(residual=True)
                with about(name):
                    fit_grade(model, part.task.training_data, self.steps, self.observer.note)
        self._save()
        self.observer.note(f"saved {self.series.link}")
        for name, watch in self.watches.items():
            with about(name):
                watch.check_end()


def _description(part: TaskLearner, is_alone: bool) -> str:
    task, model = part.task, part.task.model
    family = model.family
    if model.sel:
        family += f" with sel {model.sel} ({'a cap' if model.capped else 'no cap'})"
    line = (
        f"model: {family}, {_count(part.weights)} trainable weights, {model.info.precision}; "
        f"shortest distance {task.shortest_distance:.3f} A"
    )
    return titled(task.name, line if is_alone else f"{line}; drawn in {100 * task.probability:.3g}% of the steps")


def _count(weights: Iterable[torch.Tensor]) -> str:
    return f"{sum(weight.numel() for weight in weights):,}"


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

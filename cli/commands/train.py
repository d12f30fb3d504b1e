"""`dp train`."""

import datetime
import os
import sys
import time
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from ...model.formats import find_model
from ...model.training.launcher import end_with_launcher, launch
from ...model.training.run.curve import Scores
from ...model.training.run.reporting import Observer
from ...model.training.run.run_files import RunFiles, options_in
from ...model.training.start import Start
from ...model.training.trainer import Stopped, train
from ..backends import TENSORFLOW
from ..files.inputs import refuse_tensorflow_checkpoint
from ..files.overwrites import Files, attempt
from ..memory import keep_freed_memory
from ..options import HEAD_HELP, NO_EFFECT, at_least
from ..streams import printing_at_no_risk


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", help="DeePMD-kit's input.json, or YAML")
    start = parser.add_mutually_exclusive_group().add_argument
    start("-r", "--restart", metavar="MODEL", help="continue the run in this checkpoint")
    start("-i", "--init-model", metavar="MODEL", help="start a new run from the weights of any model file")
    start("-f", "--init-frz-model", metavar="MODEL", help="the same")
    start("-t", "--finetune", metavar="MODEL", help="start from these weights, and refit the energy offset")
    add("--resume", action="store_true", help="go on with the run in this folder, or else start it")
    add("--model-branch", "--head", metavar="HEAD", help=f"{HEAD_HELP}, or RANDOM for a new one")
    add("--use-pretrain-script", action="store_true", help="take the descriptor and fitting net from MODEL")
    add("-o", "--output", default="out.json", help="gets the input with its defaults filled in (default: out.json)")
    add("--skip-neighbor-stat", action="store_true", help="look for coincident atoms in 20,000 frames at most")
    add("--nproc", type=at_least(1), default=1, metavar="N", help="train on N processes of this machine")
    add("--force-load", action="store_true", help=f"{NO_EFFECT}; for a new fitting net, see --model-branch")
    add("-m", "--mpi-log", help=SUPPRESS)
    parser.epilog = "A new run first moves the one that is in the folder to old-run-N."
    parser.set_defaults(run=run, files=_files, adds_to_log=True)  # the log of an earlier run stays


def _files(arguments: Namespace) -> Files:
    """The trainer compares its own files with each other. Here they are listed for the log's sake."""
    name = arguments.restart or arguments.finetune or arguments.init_model or arguments.init_frz_model
    model = name and attempt(find_model, name)
    options = options_in(arguments.input) if arguments.log_path else None
    if options is None:
        return Files([model], outputs=[arguments.output])
    run = RunFiles(options, arguments.output)
    if run.series.step_of(Path(arguments.log_path)) is not None:
        raise ValueError(f"the log {arguments.log_path} has the name of a checkpoint; give another with -l")
    written = [*run.by_purpose().values(), *run.checkpoints(), *run.folders()]
    return Files([model], run.data_paths(), [arguments.output], others=written)


class Terminal(Observer):
    """A bar on a terminal; in a log file, the rows carry the speed and the time left."""

    def __init__(self) -> None:
        from rich import progress  # importing rich draws from the global random generator
        from rich.console import Console

        console = Console(highlight=False, soft_wrap=True)
        columns = progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
        self._bar = progress.Progress("training", *columns, console=console, disable=not console.is_terminal)
        self._task = self._bar.add_task("training")
        self._steps, self._last = 0, (0, 0.0)

    def note(self, line: str) -> None:
        print(line)

    @contextmanager
    def running(self, done: int, steps: int) -> Iterator[None]:
        self._steps, self._last = steps, (done, time.monotonic())
        self._bar.reset(self._task, total=steps, completed=done)
        with self._bar if not self._bar.disable else nullcontext():
            yield

    def advance(self, done: int) -> None:
        self._bar.update(self._task, completed=done)

    def row(self, step: int, scores: Sequence[Scores], rate: float) -> None:
        (done, then), now = self._last, time.monotonic()
        self._last, pace = (step, now), (now - then) / (step - done)
        left = datetime.timedelta(seconds=round(pace * (self._steps - step)))
        ending = f"lr {rate:.1e}  {1000 * pace:.1f} ms/step" + f"  {left} left" * (step > 1)
        width = max(len(each.task.name) for each in scores)
        for each in scores:
            cells = f"step {step:>7}", each.task.name.ljust(width), _errors(each), ending if each is scores[-1] else ""
            print("  ".join(filter(None, cells)))


def _errors(scores: Scores) -> str:
    shown = scores.validation or scores.training
    units = {term.column: term.unit for term in scores.task.terms}
    errors = [f"{name} {shown[name]:.2e} {units[name]}".strip() for name in sorted(shown) if name in units]
    return f"{'val' if scores.validation else 'trn'}: {'  '.join(errors)}"


def _refuse_tensorflow_workflow() -> None:
    """By default DP-GEN waits for TensorFlow's files, which shows only after all the training. Its command tells."""
    with suppress(OSError):
        if b"if [ ! -f model.ckpt.index ]" in Path(f"/proc/{os.getppid()}/cmdline").read_bytes():
            raise ValueError(
                "DP-GEN expects TensorFlow checkpoints, which dpaot does not write. "
                'Set "train_backend": "pytorch" in its param.json'
            )


def _start(arguments: Namespace) -> Start:
    options = arguments.model_branch or None, arguments.use_pretrain_script
    if arguments.restart:
        start = Start("restart", arguments.restart, *options)
    elif arguments.finetune:
        start = Start("finetune", arguments.finetune, *options)
    elif arguments.init_model or arguments.init_frz_model:
        start = Start("init", arguments.init_model or arguments.init_frz_model, *options)
    elif any(options):
        raise ValueError("--model-branch and --use-pretrain-script need a model to start from, as with --finetune")
    else:
        return Start()
    refuse_tensorflow_checkpoint(str(start.path))
    return start


def run(arguments: Namespace) -> int:
    with printing_at_no_risk():  # a closed terminal must not cost the last checkpoint
        return _train(arguments)


def _train(arguments: Namespace) -> int:
    if not arguments.backend_flag or arguments.backend == TENSORFLOW:
        _refuse_tensorflow_workflow()
    if arguments.nproc > 1 and "DPAOT_LAUNCHER" not in os.environ:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise ValueError("--nproc starts the ranks itself; leave it out under torchrun")
        return launch([sys.executable, "-m", "dpaot.cli", *arguments.command_line], arguments.nproc)
    end_with_launcher()
    keep_freed_memory()

    start = _start(arguments)
    try:
        train(arguments.input, start, arguments.skip_neighbor_stat, Terminal(), arguments.output, arguments.resume)
    except Stopped as stop:
        if os.environ.get("RANK", "0") == "0":
            print(f"dp train: {stop}", file=sys.stderr)
        return 128 + stop.number
    return 0

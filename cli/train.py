"""`dp train`."""

import ctypes
import datetime
import os
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from ..model.training.curve import Figures
from ..model.training.distributed import end_with_launcher, launch
from ..model.training.reporting import Observer
from ..model.training.start import Start
from ..model.training.trainer import Stopped, train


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

    def row(self, step: int, training: Figures, validation: Figures, rate: float) -> None:
        (done, then), now = self._last, time.monotonic()
        self._last, pace = (step, now), (now - then) / (step - done)
        left = datetime.timedelta(seconds=round(pace * (self._steps - step)))
        shown = validation or training
        errors = "  ".join(f"{name} {shown[name]:.2e}" for name in sorted(shown) if name != "rmse")
        side = "val" if validation else "trn"
        print(
            f"step {step:>7}  {side}: {errors}  lr {rate:.1e}  {1000 * pace:.1f} ms/step"
            + f"  {left} left" * (step > 1)
        )


def _keep_freed_memory() -> None:
    """By default glibc hands large blocks back to the kernel, and every step pays to have them zeroed again."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD, at its largest
        mallopt(-1, 1 << 30)  # M_TRIM_THRESHOLD


def _refuse_tensorflow_workflow() -> None:
    """By default DP-GEN waits for TensorFlow's files, which shows only after all the training. Its command tells."""
    with suppress(OSError):
        if b"if [ ! -f model.ckpt.index ]" in Path(f"/proc/{os.getppid()}/cmdline").read_bytes():
            raise ValueError(
                "DP-GEN expects TensorFlow checkpoints and .pb models, which dpaot does not write. "
                'Set "train_backend": "pytorch" in its param.json'
            )


def run(arguments: Namespace) -> int:
    if not arguments.backend_given:
        _refuse_tensorflow_workflow()
    if arguments.nproc > 1 and "DPAOT_LAUNCHER" not in os.environ:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise ValueError("--nproc starts the ranks itself; leave it out under torchrun")
        return launch([sys.executable, "-m", __package__, *arguments.words], arguments.nproc)
    end_with_launcher()
    _keep_freed_memory()

    options = arguments.model_branch, arguments.use_pretrain_script
    if arguments.restart:
        start = Start("restart", arguments.restart, *options)
    elif arguments.finetune:
        start = Start("finetune", arguments.finetune, *options)
    elif arguments.init_model or arguments.init_frz_model:
        start = Start("init", arguments.init_model or arguments.init_frz_model, *options)
    elif any(options):
        raise ValueError("--model-branch and --use-pretrain-script need a model to start from, as with --finetune")
    else:
        start = Start()
    try:
        train(arguments.input, start, arguments.skip_neighbor_stat, Terminal())
    except Stopped as stop:
        if os.environ.get("RANK", "0") == "0":
            print(f"dp train: {stop}", file=sys.stderr)
        return 128 + stop.number
    return 0

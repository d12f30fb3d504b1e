"""What happens when a model that needs all atoms at once outgrows the memory.

Linux grants an allocation beyond the free memory, and later kills the process without a word. So the need of a large
system is first measured on a part of it.
"""

import ctypes
import resource
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from torch import Tensor

from .. import library
from .callback import Callback
from .device_steps import block

FEW_EDGES = 10_000  # too few to be worth a look at the memory
_USABLE_SHARE = 0.9  # of the free memory, since a part tells the need of the whole only roughly
_SAMPLE_EVERY = 0.001  # seconds

Found = TypeVar("Found")
Run = Callable[[list[Tensor]], object]


def free_memory() -> int:
    """Bytes that this process can still take."""
    return library.ask("free memory")


def count_edges(edges: list[Tensor]) -> int:
    _, center, *_ = edges
    return len(center)


def within_memory(run: Callable[[list[Tensor]], Found], edges: list[Tensor], measure: bool) -> Found:
    """run(edges), or a MemoryError that tells how many atoms fit. `measure` is for sizes not yet seen on a CPU."""
    types, *_ = edges
    n_atoms = len(types)
    failure = None
    try:
        fit = _centers_expected_to_fit(run, edges) if measure else n_atoms
        if fit >= n_atoms:
            return run(edges)
    except MemoryError:  # on a GPU, or under `ulimit`, an allocation does fail
        failure = "out of memory"
    except RuntimeError as error:
        if not speaks_of_memory(str(error)):
            raise
        failure = str(error)  # the error itself holds on to the tensors
    if failure is not None:
        fit = _centers_that_fit(failure, run, edges, n_atoms)
        if not fit:
            raise RuntimeError(f"the program fails even on one atom: {failure}")
    raise MemoryError(
        f"out of memory with {n_atoms} atoms. About {fit} would fit: use fewer, or run LAMMPS on "
        f"{-(-n_atoms // fit)} MPI ranks that each have this much memory"
    )


def speaks_of_memory(failure: str) -> bool:
    return _centers_that_fit(failure, len, [], 0) >= 0  # with no centre to try, this only reads the message


def _first_centers(edges: list[Tensor], count: int) -> list[Tensor]:
    _, part = block(edges, 0, count)
    return part


def _centers_that_fit(failure: str, run: Run, edges: list[Tensor], n_atoms: int) -> int:
    """By the engine's search; negative if `failure` does not speak of memory."""

    def attempt(trial: library.Trial) -> None:
        with suppress(RuntimeError, MemoryError):
            run(_first_centers(edges, trial.n_centers))
            trial.has_run = True

    callback = Callback(library.TryCenters, attempt)
    fit = library.engine().dpaot_private_centers_that_fit(failure.encode(errors="replace"), n_atoms, callback.pointer)
    callback.raise_failure()
    return fit


def _centers_expected_to_fit(run: Run, edges: list[Tensor]) -> int:
    """From ever larger parts, until all would fit with ease, or a part takes much of the memory or of the system."""
    types, center, *_ = edges
    n_atoms, n_edges = len(types), len(center)
    run(_first_centers(edges, 1))  # what a first call sets up does not grow with the system
    _return_freed_pages()
    free = int(_USABLE_SHARE * free_memory())
    part_edges = FEW_EDGES // 4
    while True:
        part = _first_centers(edges, int(center[part_edges]) + 1)
        used = _peak_growth(partial(run, part))
        edges_that_fit = count_edges(part) * free // max(used, 1)
        if edges_that_fit > 4 * n_edges:
            return n_atoms
        larger = min(4 * part_edges, edges_that_fit // 2, n_edges // 2)
        if larger < 1.5 * part_edges:
            return max(n_atoms * edges_that_fit // n_edges, 1)
        part_edges = larger


def _peak_growth(work: Callable[[], object]) -> int:
    """By how many bytes the process grows, at most, while it does the work."""
    done = threading.Event()
    _return_freed_pages()
    before = peak = _resident_bytes()

    def watch() -> None:
        nonlocal peak
        while not done.wait(_SAMPLE_EVERY):
            peak = max(peak, _resident_bytes())

    record = _record_bytes()
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    if _record_bytes() > record:  # this misses no peak between two samples
        peak = _record_bytes()
    peak = max(peak, _resident_bytes())
    _return_freed_pages()
    return peak - before


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()


def _record_bytes() -> int:
    """The most that the process has ever held."""
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _return_freed_pages() -> None:
    """What malloc keeps for reuse would hide the growth."""
    ctypes.CDLL(None).malloc_trim(0)

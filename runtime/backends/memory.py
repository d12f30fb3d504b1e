"""What happens when a model that needs all atoms at once outgrows the memory.

Linux grants an allocation beyond the free memory, and later kills the process without a word. So the need of a large
system is first measured on a part of it.
"""

import ctypes
import re
import resource
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from torch import Tensor

from .blocks import Evaluate, block
from .engine_backend import free_memory

FEW_EDGES = 10_000  # too few to be worth a look at the memory
_USABLE_SHARE = 0.9  # of the free memory, since a part tells the need of the whole only roughly
_SAMPLE_EVERY = 0.001  # seconds
# A compiled package does not pass on why it failed.
_MAY_BE_MEMORY = re.compile("bad_alloc|allocate memory|out of memory|API call failed")


def within_memory(evaluate: Evaluate, edges: Sequence[Tensor], measure: bool) -> list[Tensor]:
    """evaluate(edges), or a MemoryError that tells how many atoms fit. `measure` is for sizes not yet seen on a CPU."""
    n_atoms = len(edges[0])
    cause = None
    try:
        fit = _centers_expected_to_fit(evaluate, edges) if measure else n_atoms
        if fit >= n_atoms:
            return evaluate(edges)
    except (RuntimeError, MemoryError) as error:  # on a GPU, or under `ulimit`, an allocation does fail
        if isinstance(error, RuntimeError) and not _MAY_BE_MEMORY.search(str(error)):
            raise
        cause = str(error)  # the error itself holds on to the tensors
    if cause is not None:
        fit = _centers_that_fit(evaluate, edges)
        if not fit:
            raise RuntimeError(f"the program fails even on one atom: {cause}")
    raise MemoryError(
        f"out of memory with {n_atoms} atoms. About {fit} would fit: use fewer, or run LAMMPS on "
        f"{-(-n_atoms // fit)} MPI ranks that each have this much memory"
    )


def _centers_expected_to_fit(evaluate: Evaluate, edges: Sequence[Tensor]) -> int:
    """From ever larger parts, until all would fit with ease, or a part takes much of the memory or of the system."""
    n_atoms, center = len(edges[0]), edges[1]
    n_edges = len(center)
    evaluate(block(edges, 0, 1)[1])  # what a first call sets up does not grow with the system
    _return_freed_pages()
    free = int(_USABLE_SHARE * free_memory())
    part_edges = FEW_EDGES // 4
    while True:
        part = block(edges, 0, int(center[part_edges]) + 1)[1]
        used = _peak_growth(partial(evaluate, part))
        edges_that_fit = len(part[1]) * free // max(used, 1)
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


def _centers_that_fit(evaluate: Evaluate, edges: Sequence[Tensor]) -> int:
    fit, fail = 0, len(edges[0])
    while fail - fit > max(fit // 4, 1):
        trial = (fit + fail) // 2
        try:
            evaluate(block(edges, 0, trial)[1])
            fit = trial
        except (RuntimeError, MemoryError):
            fail = trial
    return fit

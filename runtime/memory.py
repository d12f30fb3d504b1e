"""What happens when a model that needs all atoms at once outgrows the memory."""

import re
import resource
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from torch import Tensor

from .blocks import Evaluate, block
from .fused import free_memory

FEW_EDGES = 10_000  # too few to be worth a look at the memory
# A compiled package does not pass on why it failed.
_MAY_BE_MEMORY = re.compile("bad_alloc|allocate memory|out of memory|API call failed")
_limiting = threading.Lock()


@contextmanager
def _failing_in_time() -> Iterator[None]:
    """Has an allocation beyond the free memory fail. Linux would grant it, and then kill the process without a word."""
    if not _limiting.acquire(blocking=False):  # another thread has set the limit, and will restore it
        yield
        return
    before = resource.getrlimit(resource.RLIMIT_DATA)
    try:
        used = 1024 * int(re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[0])
        if spare := free_memory():
            resource.setrlimit(resource.RLIMIT_DATA, (used + spare, before[1]))
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
        _limiting.release()


def within_memory(evaluate: Evaluate, edges: Sequence[Tensor], limit: bool) -> list[Tensor]:
    """evaluate(edges), or a MemoryError that tells how many atoms fit. `limit` is for sizes not yet seen on a CPU."""
    with _failing_in_time() if limit else nullcontext():
        try:
            return evaluate(edges)
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, RuntimeError) and not _MAY_BE_MEMORY.search(str(error)):
                raise
            cause = str(error)  # the error itself holds on to the tensors
        fit, n_atoms = _centers_that_fit(evaluate, edges), len(edges[0])
    if not fit:
        raise RuntimeError(f"the program fails even on one atom: {cause}")
    raise MemoryError(
        f"out of memory with {n_atoms} atoms. About {fit} would fit: use fewer, or run LAMMPS on "
        f"{-(-n_atoms // fit)} MPI ranks that each have this much memory"
    )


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

"""How a command that trains treats its memory."""

import ctypes
import os


def keep_freed_memory() -> None:
    """By default glibc hands large blocks back to the kernel, and every step pays to have them zeroed again."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt and "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        mallopt(-3, 32 << 20)  # M_MMAP_THRESHOLD, at its largest
        mallopt(-1, 1 << 30)  # M_TRIM_THRESHOLD

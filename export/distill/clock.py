"""The one clock that every deadline goes by."""

import time


def now() -> float:
    """Seconds. All processes of a machine read the same time."""
    return time.monotonic()

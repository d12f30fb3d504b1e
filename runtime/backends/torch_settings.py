"""Settings of torch that the calling program may have changed, and that a result must not depend on."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if count != before:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if count != before:
            torch.set_num_threads(before)


class _WholeFloat32:
    """No TF32 or bfloat16 in products. All threads share that setting, so the last to leave restores it."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0
        self._changed: dict[Any, str] = {}

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            for products in (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):  # type: ignore[attr-defined]
                if products.fp32_precision not in ("none", "ieee"):
                    self._changed[products], products.fp32_precision = products.fp32_precision, "ieee"

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            while self._changed and not self._inside:
                products, before = self._changed.popitem()
                products.fp32_precision = before


_whole_float32: dict[int, _WholeFloat32] = {}  # by process, as a fork may come while another thread has the lock


@contextmanager
def own_settings(device: torch.device, threads: int) -> Iterator[None]:
    with (
        torch_threads(threads),
        _whole_float32.setdefault(os.getpid(), _WholeFloat32()),
        torch.inference_mode(False),
        torch.autocast(device.type, enabled=False),
    ):
        yield


def without_optimizer(method: Callable[..., Any]) -> Callable[..., Any]:
    """Sizes change at each call, which defeats TorchScript's optimizer."""

    def call(*arguments: Any) -> Any:
        with torch.no_grad(), torch.jit.optimized_execution(False):
            return method(*arguments)

    return call

"""Several processes that train one model."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ...runtime.host import gpu

CONNECT_SECONDS = 60  # DPAOT_CONNECT_TIMEOUT
WAIT_SECONDS = 600  # DPAOT_STEP_TIMEOUT
SETUP_SECONDS = 4 * 3600  # ranks read data and compile at their own pace, and one that dies hangs up


def _seconds(variable: str, default: float) -> timedelta:
    try:
        return timedelta(seconds=float(os.environ.get(variable) or default))
    except (ValueError, OverflowError):
        raise ValueError(f"{variable} must be a number of seconds, not {os.environ[variable]!r}") from None


def _device_of_rank() -> torch.device:
    n_gpus, local = len(gpu.capabilities()), int(os.environ.get("LOCAL_RANK", 0))
    if os.environ.get("DEVICE") == "cpu" or not n_gpus:
        return torch.device("cpu")
    if not torch.version.cuda:
        return torch.device(gpu.usable_device("auto", "training on the CPU"))
    if local >= n_gpus:
        raise ValueError(f"local rank {local} has no GPU: this node has {n_gpus}; use fewer ranks")
    if reason := gpu.why_torch_fails(local):
        raise ValueError(f"GPU {local} cannot be used: {reason}. To train on the CPU, set DEVICE=cpu")
    return torch.device("cuda", local)


class World:
    """The ranks of a run. With one rank, every collective is the identity."""

    def __init__(self) -> None:
        self.size = int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1
        self.rank = int(os.environ["RANK"]) if self.size > 1 else 0
        self.device = _device_of_rank()
        self._steps: Any = None
        self._setup: Any = None

    @contextmanager
    def connected(self) -> Iterator[None]:
        if self.size == 1:
            yield
            return
        limit, wait = _seconds("DPAOT_CONNECT_TIMEOUT", CONNECT_SECONDS), _seconds("DPAOT_STEP_TIMEOUT", WAIT_SECONDS)
        try:
            if self.device.type == "cuda":
                torch.cuda.set_device(self.device)
            dist.init_process_group("nccl" if self.device.type == "cuda" else "gloo", timeout=limit)
            dist.all_reduce(torch.ones(1, device=self.device), async_op=True).wait(limit)
            self._steps = dist.new_group(timeout=wait)
            self._setup = dist.new_group(timeout=timedelta(seconds=SETUP_SECONDS), backend="gloo")
        except RuntimeError as error:
            address = f"{os.environ.get('MASTER_ADDR')}:{os.environ.get('MASTER_PORT')}"
            if "EADDRINUSE" in str(error):
                raise RuntimeError(f"the port of {address} is busy; choose another, or use dp train --nproc") from None
            raise RuntimeError(
                f"rank {self.rank} did not reach all {self.size} ranks through {address} within "
                f"{limit.total_seconds():g} s ({_first_line(error)}). Check that every rank started and that the nodes "
                "can connect; DPAOT_CONNECT_TIMEOUT sets the limit"
            ) from None
        yield
        self.wait_for_all()
        dist.destroy_process_group()

    @contextmanager
    def _collective(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise RuntimeError(
                f"rank {self.rank} lost contact with another rank, which has failed or hangs ({_first_line(error)}). "
                "See that rank's output; --restart continues from the last checkpoint"
            ) from None

    def wait_for_all(self) -> None:
        if self.size > 1:
            with self._collective():
                dist.barrier(self._setup)

    def from_first(self, value: Any) -> Any:
        """Rank 0's value, on all ranks."""
        box = [value]
        if self.size > 1:
            with self._collective():
                dist.broadcast_object_list(box, 0, self._setup)
        return box[0]

    def sum(self, tensors: Sequence[Tensor]) -> None:
        """Adds each tensor up over the ranks, in place, with one collective for each dtype."""
        for dtype in sorted({tensor.dtype for tensor in tensors}, key=str) if self.size > 1 else ():
            parts = [tensor for tensor in tensors if tensor.dtype == dtype]
            flat = torch.cat([part.flatten() for part in parts])
            with self._collective():
                dist.all_reduce(flat, group=self._steps)
            for part, total in zip(parts, flat.split([part.numel() for part in parts]), strict=True):
                part.copy_(total.view_as(part))


def _first_line(error: Exception) -> str:
    return re.sub(r"^\[.*?\]\s*", "", str(error).strip()).partition("\n")[0].partition(". ")[0][:160]

"""The programs that run in torch or ONNX Runtime, under the engine's driver."""

import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_void_p
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from .. import library
from ..frames import Frame
from ..info import ModelInfo
from ..result import Result
from . import memory
from .callback import Callback
from .engine_backend import EngineBackend
from .torch_settings import own_settings

Inputs = dict[str, Tensor]
# The five `EdgeArrays` -> the program's inputs, and a line for each warning.
Prepare = Callable[..., tuple[Inputs, str]]
Program = Callable[[Inputs], Sequence[Tensor]]  # -> ModelInfo.returned; on a GPU, then GPU_EXTRAS
GPU_EXTRAS = ("forces", "virial_terms", "needs_checks")


class EagerModel(Protocol):
    """What the runtime asks of a potential, whose class it may not import."""

    @property
    def info(self) -> ModelInfo: ...

    @property
    def prepare(self) -> Prepare: ...

    def program(self, inputs: Inputs) -> Sequence[Tensor]: ...

    def to(self, device: torch.device) -> Any: ...


def edges_at_once(device: torch.device, threads: int) -> int:
    return library.ask("block size", on_gpu=device.type == "cuda", threads=threads)


class TorchBackend(EngineBackend):
    def __init__(
        self,
        info: ModelInfo,
        prepare: Prepare,
        program: Program,
        device: torch.device,
        threads: int,
        unchecked_prepare: Prepare | None,
    ) -> None:
        """A fused package that takes edges, as the first release built them, runs after `unchecked_prepare`, and then
        says if it needs the checks of `prepare`.
        """
        self.prepare = prepare
        self.unchecked_prepare = unchecked_prepare
        self.program = program
        self.device = device
        self._threads = threads
        self._info = info
        self._names = [*info.returned, *GPU_EXTRAS]
        self._block_edges = edges_at_once(device, threads) if self._runs_in_blocks() else 0
        self._known_to_fit = memory.FEW_EDGES

        self._lent: object = None  # what the engine reads after `_serve` has returned
        serve = weakref.WeakMethod(self._serve)  # so that the program is freed as soon as the backend is
        self._callback = Callback(library.RunProgram, lambda block: serve()(block))  # type: ignore[misc]
        handle = c_void_p()
        section = library.as_json(info.to_manifest())
        status = library.engine().dpaot_private_open(section, self._callback.pointer, self._block_edges, byref(handle))
        library.check(status)
        super().__init__(info, handle)

    def _runs_in_blocks(self) -> bool:
        return not self._info.halo_width and not self.unchecked_prepare

    @classmethod
    def compute(cls, backends: list[Self], frames: list[Frame], atomic: bool) -> list[list[Result]]:
        try:
            with own_settings(backends[0].device, backends[0]._threads):
                return super().compute(backends, frames, atomic)
        finally:
            for backend in backends:
                backend._lent = None

    def take_warnings(self) -> list[str]:
        """As one, with a line for each cap that binds."""
        lines = super().take_warnings()
        return ["\n".join(lines)] if lines else []

    def run(self, edges: list[Tensor]) -> tuple[dict[str, Tensor], str]:
        """What the program returns, by name, with the edges that its gradient refers to; and its warnings."""
        if self.unchecked_prepare:
            returned, warning = self._run_after(self.unchecked_prepare, edges)
            if not returned["needs_checks"]:
                return returned, warning
            del returned
        return self._run_after(self.prepare, edges)

    def _run_after(self, prepare: Prepare, edges: list[Tensor]) -> tuple[dict[str, Tensor], str]:
        inputs, warning = prepare(*edges)
        returned = dict(zip(self._names, self.program(inputs), strict=False))
        if "gradient" in returned:
            returned |= {name: inputs[name] for name in ("center", "neighbor", "vec")}
        return returned, warning

    def _run_within_memory(self, edges: list[Tensor]) -> tuple[dict[str, Tensor], str]:
        if self._block_edges:
            return self.run(edges)
        n_edges = memory.count_edges(edges)
        is_untried = self.device.type == "cpu" and n_edges > self._known_to_fit
        found = memory.within_memory(self.run, edges, measure=is_untried)
        self._known_to_fit = max(self._known_to_fit, n_edges * 21 // 20)
        return found

    def _run_for_engine(self, edges: list[Tensor]) -> tuple[dict[str, Tensor], str]:
        return self._run_within_memory(edges)

    def _serve(self, block: library.Block) -> None:
        """The engine calls this for each block of centres."""
        self._lent = None
        returned, warning = self._run_for_engine([each.to(self.device) for each in _tensors_of(block.edges)])
        tensors = {name.encode(): _for_engine(name, values) for name, values in returned.items()}
        entries = [library.NamedArray(name, values.data_ptr(), values.numel()) for name, values in tensors.items()]
        arrays = (library.NamedArray * len(entries))(*entries)
        lines = warning.encode()
        self._lent = tensors, arrays, lines
        block.returned.arrays = arrays
        block.returned.warnings = lines
        block.returned.count = len(entries)

    def _raise_own_failure(self) -> None:
        self._callback.raise_failure()


def _tensors_of(edges: library.Edges) -> list[Tensor]:
    arrays = [
        library.view(edges.types, np.int64, edges.n_atoms),
        library.view(edges.center, np.int64, edges.n_edges),
        library.view(edges.neighbor, np.int64, edges.n_edges),
        library.view(edges.vec, np.float64, edges.n_edges, 3),
        library.view(edges.parameters, np.float64, edges.n_centers, edges.n_parameters),
    ]
    return [torch.from_numpy(array) for array in arrays]


def _for_engine(name: str, values: Tensor) -> Tensor:
    dtype = torch.int64 if name in ("center", "neighbor") else torch.float64
    return values.detach().to("cpu", dtype).contiguous()

"""From a function that calls autograd to a graph that serves every size."""

import gc
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx

from ...runtime.host.forks import start_method_left_open
from ...runtime.torch_private import assume, symbol_of, trace_with_free_sizes, unproven_size_error
from .simplify import simplify


@contextmanager
def without_warnings_or_collections() -> Iterator[None]:
    """torch's warnings are notes to its own developers, and a garbage collection searches millions of objects."""
    was_collecting = gc.isenabled()
    recursion_limit = sys.getrecursionlimit()  # Inductor raises it
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore"), start_method_left_open():
            yield
    finally:
        sys.setrecursionlimit(recursion_limit)
        if was_collecting:
            gc.enable()


def _index_add(target: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Inductor hands scatter_add to ATen's vectorised kernel, but adds the entries of index_add one by one."""
    shape = [-1 if axis == dim else 1 for axis in range(source.dim())]
    return target.scatter_add(dim, index.view(shape).expand_as(source), source)


def trace(function: Callable[..., Sequence[Tensor]], example: Sequence[Tensor], n_static: int = 0) -> fx.GraphModule:
    """A graph of plain operators. The shapes of the first `n_static` arguments are constants, as are all sizes
    below 2 in the example and the tensors that the function closes over.
    """

    def pinned(*values: Tensor) -> Sequence[Tensor]:
        for value, real in zip(values[:n_static], example, strict=False):
            for size, known in zip(value.shape, real.shape, strict=True):
                assume(size == known)
        return function(*values)

    with without_warnings_or_collections():
        graph = trace_with_free_sizes(pinned, example, {torch.ops.aten.index_add.default: _index_add})
    simplify(graph)
    return graph


def known_size(size: int | torch.SymInt) -> int:
    """0 for a size that tracing left free."""
    return int(size) if symbol_of(size) is None else 0


def export_graph(graph: fx.GraphModule, example: Sequence[Tensor], **options: Any) -> torch.export.ExportedProgram:
    """Each size that tracing left free may be anything from 0 up, and tied sizes stay tied."""
    dims: dict[Any, Any] = {}

    def dim(size: int | torch.SymInt) -> Any:
        symbol = symbol_of(size)
        if symbol is None:
            return torch.export.Dim.STATIC
        return dims.setdefault(symbol, torch.export.Dim(f"size{len(dims)}", min=0))

    inputs = graph.graph.find_nodes(op="placeholder")
    shapes = tuple({axis: dim(size) for axis, size in enumerate(node.meta["val"].shape)} for node in inputs)
    export = partial(torch.export.export, graph, tuple(example), dynamic_shapes=shapes, strict=False, **options)
    with without_warnings_or_collections():
        try:
            return export()
        except unproven_size_error():  # torch 2.11 cannot prove such things as min(n, 3 n) == n
            return export(prefer_deferred_runtime_asserts_over_guards=True)

"""From a function that calls autograd to native code that serves every size."""

import gc
import io
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, fx

from .compiler import running_the_compiler
from .simplify import simplify

SETTINGS = {
    "cpp.dynamic_threads": True,  # or this machine's core count is compiled in
    "assert_indirect_indexing": False,  # drivers check the types, and all other indices come from `prepare`
    "cpp.use_decompose_tanh": True,  # one exponential, at a fraction of the cost
    "cpp.enable_floating_point_contract_flag": "fast",  # fused multiply-adds
    "pattern_matcher": False,  # its rewrites take long to find, and slow these graphs down
    "aot_inductor.compile_wrapper_opt_level": "O0",  # the wrapper only calls kernels
    "aot_inductor.enable_line_tables": False,
    "aot_inductor.precompile_headers": False,  # slower than it saves for one graph
}


@contextmanager
def undisturbed() -> Iterator[None]:
    """Without torch's notes to its own developers, and without collections, which search millions of objects."""
    was_collecting = gc.isenabled()
    recursion_limit = sys.getrecursionlimit()  # Inductor raises it
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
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
    import torch.fx.experimental._config as shape_config
    from torch._decomp import core_aten_decompositions, get_decompositions
    from torch.fx.experimental.proxy_tensor import make_fx

    def pinned(*values: Tensor) -> Sequence[Tensor]:
        for value, real in zip(values[:n_static], example, strict=False):
            for size, known in zip(value.shape, real.shape, strict=True):
                torch._check(size == known)
        return function(*values)

    # ONNX Runtime's gelu has float32 constants.
    decompositions = {**core_aten_decompositions(), **get_decompositions([torch.ops.aten.gelu])}
    decompositions[torch.ops.aten.index_add.default] = _index_add
    # With duck shapes, sizes that happen to be equal would share one symbol.
    with shape_config.patch(use_duck_shape=False), undisturbed():  # type: ignore[attr-defined]
        graph = make_fx(pinned, decompositions, "symbolic", _allow_non_fake_inputs=True)(*example)
    simplify(graph)
    return graph


def known_size(size: int | torch.SymInt) -> int:
    """0 for a size that tracing left free."""
    return int(size) if isinstance(size, int) or size.node.expr.is_number else 0


def export_graph(graph: fx.GraphModule, example: Sequence[Tensor], **options: Any) -> torch.export.ExportedProgram:
    """Each size that tracing left free may be anything from 0 up, and tied sizes stay tied."""
    dims: dict[Any, Any] = {}

    def dim(size: int | torch.SymInt) -> Any:
        if isinstance(size, int) or size.node.expr.is_number:
            return torch.export.Dim.STATIC
        return dims.setdefault(size.node.expr, torch.export.Dim(f"size{len(dims)}", min=0))

    inputs = graph.graph.find_nodes(op="placeholder")
    shapes = tuple({axis: dim(size) for axis, size in enumerate(node.meta["val"].shape)} for node in inputs)
    export = partial(torch.export.export, graph, tuple(example), dynamic_shapes=shapes, strict=False, **options)
    with undisturbed():
        try:
            return export()
        except torch._dynamo.exc.UserError:  # torch 2.11 cannot prove such things as min(n, 3 n) == n
            return export(prefer_deferred_runtime_asserts_over_guards=True)


def compile_package(program: torch.export.ExportedProgram, **more_settings: Any) -> bytes:
    from torch._inductor import aoti_compile_and_package, list_options
    from torch._inductor.codegen.simd import SIMDScheduling

    package = io.BytesIO()
    known = set(list_options())  # they differ between releases, and none of ours is needed for a right result
    settings = {name: value for name, value in (SETTINGS | more_settings).items() if name in known}
    settings["aot_inductor.metadata"] = {}  # torch would fill in its global one
    # For GPUs, Inductor takes 32-bit offsets if they serve the example, and larger systems would overflow them.
    wide_offsets = mock.patch.object(SIMDScheduling, "can_use_32bit_indexing", return_value=False)
    with undisturbed(), wide_offsets, running_the_compiler():
        aoti_compile_and_package(program, package_path=package, inductor_configs=settings)
    return package.getvalue()

"""Every use of torch's private interface. Each says why it is needed, and on which releases it is known to work.

`make lint` keeps such uses out of all other modules, and `make test-torch` tries a release.
Imports are inside the functions, since Inductor takes seconds to import.
"""

import copy
import io
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, TypeVar

import torch
from torch import Tensor, fx, nn

AnyModule = TypeVar("AnyModule", bound=nn.Module)

# TorchScript


def _call_jit(module: str, name: str, *arguments: Any) -> Any:
    try:
        function = getattr(import_module(f"torch.jit.{module}"), name)
    except (ImportError, AttributeError):
        raise RuntimeError(f"torch {torch.__version__} has no TorchScript; install torch 2.11 to 2.16") from None
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def script(module: nn.Module) -> Any:
    """Nothing but TorchScript runs `prepare` without Python, and torch 2.16 has dropped its public names.

    Known on torch 2.11 to 2.16.
    """
    return _call_jit("_script", "script", module)


def scripted(module: nn.Module) -> bytes:
    """The file of a scripted module. torch 2.16 has no torch.jit.save.

    Known on torch 2.11 to 2.16.
    """
    saved, stripped = io.BytesIO(), io.BytesIO()
    _call_jit("_serialization", "save", script(module), saved)
    with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(stripped, "w") as archive:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):  # the sources, with the paths of the exporting machine
                archive.writestr(zipfile.ZipInfo(name), whole.read(name))
    return stripped.getvalue()


def load_script(data: bytes, device: torch.device) -> Any:
    """torch 2.16 has no torch.jit.load.

    Known on torch 2.11 to 2.16.
    """
    return _call_jit("_serialization", "load", io.BytesIO(data), device if device.type == "cuda" else "cpu")


# Tracing


def trace_with_free_sizes(
    function: Callable[..., Any], example: Sequence[Tensor], own_rules: dict[Any, Callable[..., Any]]
) -> fx.GraphModule:
    """torch.export cannot trace a call of autograd, and make_fx can. `own_rules` are decompositions of operators.

    Known on torch 2.11 to 2.16.
    """
    import torch.fx.experimental._config as shape_config
    from torch._decomp import core_aten_decompositions, get_decompositions
    from torch.fx.experimental.proxy_tensor import make_fx

    rules = dict(core_aten_decompositions())
    rules |= get_decompositions([torch.ops.aten.gelu])  # ONNX Runtime's gelu has float32 constants
    rules |= own_rules
    # With duck shapes, sizes that happen to be equal would share one symbol.
    with shape_config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
        return make_fx(function, rules, "symbolic", _allow_non_fake_inputs=True)(*example)


def trace_with_fixed_sizes(function: Callable[..., Any], example: Sequence[Tensor]) -> fx.GraphModule:
    """Unlike torch.export, make_fx takes any function, and keeps activations and `detach` as they are.

    Known on torch 2.11 to 2.16.
    """
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, {}, "fake", _allow_non_fake_inputs=True)(*example)


def assume(condition: Any) -> None:
    """Tells the tracer a fact about sizes, for which there is no public call.

    Known on torch 2.11 to 2.16.
    """
    torch._check(condition)


def symbol_of(size: int | torch.SymInt) -> Any:
    """What a size is tied to, or None for a constant. Asking the size itself would make it a constant.

    Known on torch 2.11 to 2.16.
    """
    if isinstance(size, int) or size.node.expr.is_number:
        return None
    return size.node.expr


def is_traced(tensor: Tensor) -> bool:
    """Whether it has no values. torch.compiler.is_compiling does not notice make_fx.

    Known on torch 2.11 to 2.16.
    """
    return torch._subclasses.fake_tensor.is_fake(tensor)


def schema_of(target: Any) -> Any:
    """Of a node's operator, or None if it is a plain function. Nothing else tells what aliases or writes its input.

    Known on torch 2.11 to 2.16.
    """
    return target._schema if isinstance(target, torch._ops.OpOverload) else None


def unproven_size_error() -> type[Exception]:
    """What torch.export raises when it cannot prove a relation between sizes. It has no public class.

    Known on torch 2.11 to 2.16.
    """
    from torch._dynamo.exc import UserError

    return UserError


# AOTInductor


def compile_with_inductor(program: torch.export.ExportedProgram, settings: dict[str, Any]) -> bytes:
    """AOTInductor has no public entry. Settings that this release lacks are left out, so none may decide a result.

    Known on torch 2.11 to 2.16.
    """
    from torch._inductor import aoti_compile_and_package, list_options

    known = set(list_options())
    options = {name: value for name, value in settings.items() if name in known}
    options["aot_inductor.metadata"] = {}  # torch would fill in its global one
    package = io.BytesIO()
    with _wide_offsets():
        aoti_compile_and_package(program, package_path=package, inductor_configs=options)
    return package.getvalue()


def stored_by_inductor(graph: fx.Graph, value: fx.Node) -> fx.Node:
    """A node equal to `value`, which Inductor writes to memory once, and does not compute anew in each kernel.

    Known on torch 2.13.
    """
    from torch._inductor.inductor_prims import force_stride_order

    flat = graph.call_function(torch.ops.aten.reshape.default, (value, [-1]))
    stored = graph.call_function(force_stride_order, (flat, [1]))
    return graph.call_function(torch.ops.aten.view_as.default, (stored, value))


@contextmanager
def _wide_offsets() -> Iterator[None]:
    """For GPUs, Inductor takes 32-bit offsets if they serve the example, and larger systems would overflow them."""
    from torch._inductor.codegen.simd import SIMDScheduling

    original = vars(SIMDScheduling)["can_use_32bit_indexing"]
    SIMDScheduling.can_use_32bit_indexing = staticmethod(lambda *_, **__: False)  # type: ignore[method-assign]
    try:
        yield
    finally:
        SIMDScheduling.can_use_32bit_indexing = original  # type: ignore[method-assign]


def inductor_cache_folder() -> str:
    """Its default depends on the user and the release. Asking also notes it in the environment.

    Known on torch 2.11 to 2.16.
    """
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    return cache_dir()


def cuda_folders() -> tuple[list[str], list[str]]:
    """Where Inductor looks for CUDA's headers and libraries. It adds to those of the public `cpp_extension`.

    Known on torch 2.13.
    """
    from torch._inductor.cpp_builder import get_cpp_torch_device_options

    _, headers, _, _, libraries, *_ = get_cpp_torch_device_options("cuda", aot_mode=True)
    return headers, libraries


def failed_compilation(error: BaseException | None) -> tuple[list[str], str] | None:
    """The command and the output of the C++ compiler, if it caused `error`. Inductor buries them in wrappers.

    Known on torch 2.11 to 2.16.
    """
    from torch._inductor.exc import CppCompileError

    while error is not None and not isinstance(error, CppCompileError):
        error = getattr(error, "inner_exception", None) or error.__cause__ or error.__context__
    return None if error is None else (error.cmd, error.output)


def package_loader(path: str, gpu: int) -> Any:
    """aoti_load_package wraps this loader, but imports the compiler and probes for g++. `gpu` is -1 for the CPU.

    Known on torch 2.11 to 2.16.
    """
    return torch._C._aoti.AOTIModelPackageLoader(path, "model", False, 1, gpu)


# Eager speed


def onednn_linear() -> Any:
    """The operator (x, weights [n_out, n_in], None, "none", [], ""). No public one sends a plain product to oneDNN.

    Known on torch 2.11 to 2.16.
    """
    return torch.ops.mkldnn._linear_pointwise.default


def is_gradient_wanted(node: Any) -> bool:
    """In a backward pass. `needs_input_grad` is true for weights even when only forces are asked for.

    Known on torch 2.11 to 2.16.
    """
    return node is not None and torch._C._will_engine_execute_node(node)


def norms_of(tensors: list[Tensor]) -> Sequence[Tensor]:
    """In one launch. The public get_total_norm sums in float32, which overflows early.

    Known on torch 2.11 to 2.16.
    """
    return torch._foreach_norm(tensors)


def scale_all(tensors: list[Tensor], factor: float) -> None:
    """In place, and in one launch.

    Known on torch 2.11 to 2.16.
    """
    torch._foreach_mul_(tensors, factor)


def shallow_copy(module: AnyModule) -> AnyModule:
    """It shares all weights, and its submodules can be replaced. copy.copy alone shares their table too.

    Known on torch 2.11 to 2.16.
    """
    twin = copy.copy(module)
    twin._modules = dict(module._modules)
    return twin

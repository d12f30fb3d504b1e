"""Compiles a graph with AOTInductor: gets its calls of the C++ compiler past awkward paths, and says why one failed."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import fx

from ...runtime.host.compiler import cache_folder, compile_error
from ...runtime.torch_private import (
    compile_with_inductor,
    failed_compilation,
    inductor_cache_folder,
    stored_by_inductor,
)
from .tracing import without_warnings_or_collections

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


def choose_pieces_once(module: fx.GraphModule) -> None:
    """Makes all kernels agree on the piece of a table that a number falls in.

    Inductor repeats cheap steps in each kernel, and fused multiply-adds round them differently there. On a knot, one
    kernel would then fetch the coefficients of a piece, and another take the offset into its neighbour.
    """
    graph = module.graph
    for node in list(filter(_chooses_a_piece, graph.nodes)):
        users = list(node.users)
        with graph.inserting_before(node.next):
            stored = stored_by_inductor(graph, node)
        for user in users:
            user.replace_input_with(node, stored)
    module.recompile()


def _chooses_a_piece(node: fx.Node) -> bool:
    """By rounding down, or by counting the bounds that a number has reached."""
    is_counted = any(user.kwargs.get("dtype") == torch.int64 for user in node.users)
    if node.target is torch.ops.aten.ge.Tensor and is_counted:
        return bool(node.all_input_nodes[0].meta["val"].is_floating_point())
    return node.target is torch.ops.aten.floor.default


def compile_package(program: torch.export.ExportedProgram, **more_settings: Any) -> bytes:
    with without_warnings_or_collections(), running_the_compiler():
        return compile_with_inductor(program, SETTINGS | more_settings)


@contextmanager
def running_the_compiler() -> Iterator[None]:
    """A failure of the compiler or the linker leaves it as a `CompileError`."""
    try:
        with _restoring_environment():
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = _plain_name(inductor_cache_folder())
            yield
    except Exception as error:
        if failure := failed_compilation(error):
            command, output = failure
            key = hashlib.sha256(os.fsencode(shlex.join(command))).hexdigest()[:16]
            raise compile_error("the model", command, output, cache_folder() / f"failed-{key}.log") from error
        raise


@contextmanager
def _restoring_environment() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


def _plain_name(folder: str) -> str:
    """Inductor (torch 2.13) joins paths into a command without quotes, so a space or a quote in one breaks it."""
    if re.fullmatch(r"[A-Za-z0-9_./+-]+", folder):
        return folder
    return f"/proc/{os.getpid()}/fd/{_opened(folder, os.stat(folder).st_ino)}"


@cache
def _opened(folder: str, inode: int) -> int:
    """It stays open, since torch remembers paths. The inode tells a folder from one that has taken its place."""
    return os.open(folder, os.O_RDONLY | os.O_DIRECTORY)

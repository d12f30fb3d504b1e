"""The `onnx` program, for ONNX Runtime."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...model.compile.tracing import export_graph, without_warnings_or_collections
from ...model.graph.graph import Graph
from ...model.graph.indexing import FIXED_ROW
from ...model.potential import Potential
from ...runtime.artefact import ProgramEntry
from ...runtime.forces import sum_into
from ...runtime.neighbors.edges import EdgeArrays
from ...runtime.torch_private import scripted
from ..lower import CannotBuild, Lowered, with_constant_weights
from ..packing import Built
from ..passes import in_one_domain, keep_scalars_in_float64

OPSET = 20
MAX_BYTES = 2**31 - 1  # of a protobuf message


class _FixedRows(NamedTuple):
    """Does what a `Layout` does."""

    place: Tensor
    n_rows: int

    def spread(self, values: Tensor) -> Tensor:
        return sum_into(values, self.place, self.n_rows * FIXED_ROW).unflatten(0, (self.n_rows, FIXED_ROW))

    def collect(self, rows: Tensor) -> Tensor:
        return rows.flatten(0, 1).index_select(0, self.place)


class _PlainGraph(Graph):
    def layout(self, name: str) -> Any:
        return _FixedRows(self[f"{name}.place"], self[f"{name}.net"].shape[0])

    def summed_products(self, a: Tensor, b: Tensor) -> Tensor:
        return sum_into(a[:, :, None] * b[:, None], self.center, self.center_types.shape[0])


def needs_prepare(model: Potential) -> bool:
    return not (model.has_plain_indices and model.prepare.can_be_plain())


def lower_without_prepare(model: Potential, edges: EdgeArrays) -> Lowered:
    model = with_constant_weights(model)
    return Lowered(lambda given: model.program(model.prepare.plain(given), graph=_PlainGraph), edges._asdict())


def check_packages() -> None:
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise CannotBuild(f'{missing[0]} is not installed; install dpaot with its `onnx` extra: pip install ".[onnx]"')


@contextmanager
def _silent(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def build_onnx(model: Potential, lowered: Lowered) -> Built:
    in_one_domain(graph := lowered.graph())
    keep_scalars_in_float64(graph)
    try:
        with without_warnings_or_collections(), _silent("torch.onnx"):
            program = torch.onnx.export(
                export_graph(graph, lowered.example, prefer_deferred_runtime_asserts_over_guards=True),
                input_names=lowered.names,
                output_names=model.info.returned,
                opset_version=OPSET,
                optimize=False,
                verbose=False,
            )
    except Exception as error:
        raise CannotBuild.after(error, "converting to ONNX", "Try another version of onnxscript") from error
    assert program is not None
    weights = [each.const_value for each in program.model.graph.initializers.values()]
    if sum(each.nbytes for each in weights if each is not None) > MAX_BYTES:
        raise CannotBuild("its weights pass the 2 GB that an ONNX file can hold. Use another kind of program")
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of this machine
    folder = f"programs/onnx-{model.info.precision}"
    files = {"graph": ("model.onnx", proto.SerializeToString())}
    if needs_prepare(model):
        files["prepare"] = "prepare.pt", scripted(model.prepare)
    names = {role: f"{folder}/{name}" for role, (name, _) in files.items()}
    entry = ProgramEntry("onnx", "any", f"opset{OPSET}", model.info.precision, names)
    return Built(entry, {names[role]: data for role, (_, data) in files.items()})

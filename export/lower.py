"""Lowers a model, its gradient included, to one graph that serves every number of atoms and edges."""

import io
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from ..model import Model
from ..model.tracing import export_graph, trace
from .passes import fold_constants, inline_small_products, use_onednn


def lower(model: Model, example: dict[str, Tensor]) -> torch.export.ExportedProgram:
    """The program's arguments are the values that `prepare` gives, in order."""
    frozen = model.rebuilt(model.config).requires_grad_(False)
    names = list(example)

    def program(*values: Tensor) -> Sequence[Tensor]:
        return frozen.program(dict(zip(names, values, strict=True)))

    values = [value.contiguous() for value in example.values()]
    graph = trace(program, values)
    fold_constants(graph)
    inline_small_products(graph)
    use_onednn(graph)
    return export_graph(graph, values)


def script_prepare(model: Model) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch.jit is deprecated, yet nothing else runs `prepare` without Python
        torch.jit.save(torch.jit.script(model.prepare), buffer)
    return buffer.getvalue()

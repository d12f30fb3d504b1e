"""The training step, compiled once for every number of frames, atoms and edges."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ....runtime.backends.torch_programs import load_package
from ....runtime.frames import Frame
from ....runtime.host.compiler import find_compiler
from ...compile.inductor import choose_pieces_once, compile_package
from ...compile.tracing import export_graph, trace
from ...data import Sample
from ...data.graphs import GraphBuilder
from .objective import Example, Objective


class CompiledStep:
    """Does what `Objective.gradients` does. Weights are arguments of the graph, and buffers are constants."""

    def __init__(self, objective: Objective, graphs: GraphBuilder, samples: Sequence[Sample]) -> None:
        find_compiler("compiled training")
        named = {name: value for name, value in objective.named_parameters() if value.requires_grad}
        self._weights = list(named.values())
        self._used: list[bool] = []
        traced = [*samples, *_fillers(samples[0], len(objective.model.type_map), graphs.cutoff)]
        example = objective.example(traced, graphs(traced))

        def step(coefficients: Tensor, *values: Tensor) -> list[Tensor]:
            remaining = iter(values)
            weights = {name: next(remaining).detach().requires_grad_() for name in named}
            inputs, targets = ({name: next(remaining) for name in part} for part in (example.inputs, example.targets))
            with torch.enable_grad():
                sums = torch.func.functional_call(objective, weights, (inputs, targets))
                loss = (coefficients * sums[:, 0]).sum()
                gradients = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
            self._used = [gradient is not None for gradient in gradients]
            return [sums.detach(), *(gradient for gradient in gradients if gradient is not None)]

        arguments = self._arguments(example, torch.ones_like(example.counts))
        graph = trace(step, arguments, n_static=1 + len(named))
        choose_pieces_once(graph)
        self._run = load_package(compile_package(export_graph(graph, arguments)), graphs.device)

    def _arguments(self, example: Example, coefficients: Tensor) -> list[Tensor]:
        values = coefficients, *self._weights, *example.inputs.values(), *example.targets.values()
        return [value.detach().contiguous() for value in values]

    def gradients(self, example: Example, coefficients: Tensor) -> tuple[Tensor, Sequence[Tensor | None]]:
        outputs = iter(self._run(self._arguments(example, coefficients)))
        return next(outputs), [next(outputs).contiguous() if used else None for used in self._used]


def _fillers(like: Sample, n_types: int, cutoff: float) -> list[Sample]:
    """Two unlabelled clusters of all types. With them no size in the traced batch is below 2, and so fixed."""
    n = max(8, n_types)
    side = int(np.ceil(n ** (1 / 3)))
    coords = cutoff / 5 * np.array(np.unravel_index(np.arange(n), (side,) * 3), dtype=np.float64).T
    types = np.arange(n, dtype=np.int32) % n_types
    given = like.frame.inputs
    inputs = {name: np.zeros((n, values.shape[1])) if values.ndim == 2 else values for name, values in given.items()}
    return [Sample(Frame(coords, types, None, (False, False, False), inputs), {}, "filler")] * 2

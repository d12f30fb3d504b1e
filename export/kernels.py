"""Puts the Triton kernels in a model's place, for a GPU. Importing this needs triton."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from torch import Tensor

from ..model import Model
from ..model.graph import Graph
from ..runtime.kernels.assembly import assemble
from ..runtime.kernels.convolution import rotate, rotate_sum
from ..runtime.kernels.launch import first_edges
from .lower import Inputs, Lowered, frozen


class KernelGraph(Graph):
    @cached_property
    def first(self) -> Tensor:
        return first_edges(self.center, self.center_types)

    def rotated(self, matrices: Tensor, features: Tensor) -> Tensor:
        return rotate(matrices, features, self.neighbor, self.first, False)

    def summed_products(self, a: Tensor, b: Tensor) -> Tensor:
        return rotate_sum(a[:, None], b[:, None], self.center, self.first, True, self.center_types.shape[0])


def with_assembly(program: Callable[[Inputs], Sequence[Tensor]], inputs: Inputs) -> Sequence[Tensor]:
    """After an energy model's outputs, the forces and the virial of each centre's edges."""
    outputs, graph = program(inputs), KernelGraph(inputs)
    if len(outputs) == 1:
        return outputs
    return *outputs, *assemble(outputs[1], graph.vec, graph.neighbor, graph.first, graph.types)


def lower_with_kernels(model: Model, edges: Sequence[Tensor]) -> Lowered:
    program = partial(frozen(model).program, graph=KernelGraph)
    return Lowered(partial(with_assembly, program), model.prepare(*edges)[0])

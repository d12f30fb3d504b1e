"""Puts the Triton kernels in a model's place, for a GPU. Importing this needs triton."""

from collections.abc import Sequence
from functools import cached_property, partial

from torch import Tensor

from ...model.graph.graph import Graph
from ...model.potential import Potential
from ...runtime.neighbors.binning import first_entries
from ...runtime.triton.assembly import assemble
from ...runtime.triton.convolution import rotate, rotate_sum
from ..lower import Lowered, with_constant_weights


class KernelGraph(Graph):
    @cached_property
    def first(self) -> Tensor:
        return first_entries(self.center, self.center_types.shape[0])

    def rotated(self, matrices: Tensor, features: Tensor) -> Tensor:
        return rotate(matrices, features, self.neighbor, self.first, False)

    def summed_products(self, a: Tensor, b: Tensor) -> Tensor:
        return rotate_sum(a[:, None], b[:, None], self.center, self.first, True, self.center_types.shape[0])


def with_assembly(outputs: Sequence[Tensor], graph: KernelGraph) -> Sequence[Tensor]:
    """After an energy model's outputs, which end with dU/dvec: the forces, and the virial of each centre's edges."""
    *_, gradient = outputs
    return *outputs, *assemble(gradient, graph.vec, graph.neighbor, graph.first, graph.types)


def lower_with_kernels(model: Potential, edges: Sequence[Tensor]) -> Lowered:
    program = partial(with_constant_weights(model).program, graph=KernelGraph)
    example, _ = model.prepare(*edges)
    if model.config.kind != "energy":
        return Lowered(program, example)
    return Lowered(lambda inputs: with_assembly(program(inputs), KernelGraph(inputs)), example)

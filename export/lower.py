"""Lowers a model, its gradient included, to one graph that serves every number of atoms and edges."""

import copy
from collections.abc import Callable, Sequence

from torch import Tensor, fx

from ..model.compile.tracing import trace
from ..model.potential import Potential
from ..runtime.torch_private import assume
from .passes import fold_constants

Inputs = dict[str, Tensor]


class CannotBuild(RuntimeError):
    """A program is beyond this machine's tools, or beyond the tolerance. Others may still serve."""

    @classmethod
    def after(cls, error: Exception, what: str, remedy: str) -> "CannotBuild":
        cause = str(error).strip().partition("\n")[0][:300]
        return cls(f"{what} failed ({type(error).__name__}: {cause}). {remedy}")


def with_constant_weights(model: Potential) -> Potential:
    """A copy."""
    return model.rebuilt(model.config).requires_grad_(False)


class Lowered:
    """A traced program, whose arguments are the values of `example`, in order. It is always traced on the CPU."""

    def __init__(self, program: Callable[[Inputs], Sequence[Tensor]], example: Inputs) -> None:
        self.names = list(example)
        self.example = [value.contiguous() for value in example.values()]

        def positional(*values: Tensor) -> Sequence[Tensor]:
            inputs = dict(zip(self.names, values, strict=True))
            if "parameters" in inputs:  # a slice of its columns would otherwise set a bound on a free size
                assume(inputs["parameters"].shape[1] == example["parameters"].shape[1])
            return program(inputs)

        self._graph = trace(positional, self.example)
        fold_constants(self._graph)

    def graph(self) -> fx.GraphModule:
        """A copy to rewrite."""
        return fx.GraphModule(self._graph, copy.deepcopy(self._graph.graph))

"""Computes the gradients of a batch by the fastest route that is right: tabulated, compiled, or plain."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from ....runtime.host.warn import warn
from ...data import Sample
from ...data.graphs import GraphBuilder
from .compiled import CompiledStep
from .objective import Example, Objective

Gradients = Callable[[Example, Tensor], tuple[Tensor, Sequence[Tensor | None]]]


class Stepper:
    def __init__(self, exact: Objective, graphs: GraphBuilder, shortest_distance: float | None) -> None:
        """`shortest_distance` in the data sets the range of the tables; None forbids them."""
        self.exact, self.graphs = exact, graphs
        tabulated = exact.model.tabulated(shortest_distance) if shortest_distance and not exact.takes_hessians else None
        self.tables = tabulated.tables if tabulated else None
        self._objective = Objective(tabulated.model, exact.loss, exact.terms, exact.amp) if tabulated else exact
        self._compiled: CompiledStep | None = None
        self._cannot_compile = False

    def check_tables(self) -> bool:
        """Drops the tables for good, and returns False, once the nets have grown too sharp for them."""
        if self.tables is None or self.tables.is_accurate():
            return True
        self.tables = None
        self._objective = self.exact
        self._compiled = None
        return False

    def compile(self, samples: Sequence[Sample]) -> None:
        """Keeps the compiled step only if it agrees with the eager one on `samples` and on a lone atom."""
        if self._cannot_compile:
            return
        if self.exact.takes_hessians:
            warn("a step with Hessians is not compiled; going on eagerly")
            return
        try:
            compiled = CompiledStep(self._objective, self.graphs, samples)
            with _without_zeros(self.exact):
                for trial in (samples, [*samples, samples[0]], [_first_atom(samples[0])]):
                    self._compare(compiled, trial)
        except Exception as error:  # whatever went wrong, eager training still works
            cause = str(error).strip().partition("\n")[0]
            warn(f"the training step could not be compiled ({type(error).__name__}: {cause}); going on eagerly")
            self._cannot_compile = True
        else:
            self._compiled = compiled

    def _compare(self, compiled: CompiledStep, samples: Sequence[Sample]) -> None:
        objective = self._objective
        example = objective.example(samples, self.graphs(samples))
        results = []
        for route in (objective, compiled):
            sums, gradients = route.gradients(example, 1 / example.counts.clamp(min=1))
            results.append((sums, torch.cat([g.double().flatten() for g in gradients if g is not None])))
        precisions = objective.model.precisions
        coarse = (
            objective.amp or precisions - {"float32", "float64"} or torch.get_float32_matmul_precision() != "highest"
        )
        tolerance = 0.2 if coarse else 1e-3 if "float32" in precisions else 1e-7
        for eager, found in zip(*results, strict=True):
            if not (found - eager).norm() <= tolerance * eager.norm() + 1e-12:
                raise RuntimeError("its results differ from the eager ones")

    def prepare(self, samples: Sequence[Sample]) -> tuple[Example, Gradients]:
        batch = self.graphs(samples)
        if self.tables is not None and not self.tables.reaches(batch.edges.vec):
            return self.exact.example(samples, batch), self.exact.gradients
        return self._objective.example(samples, batch), (self._compiled or self._objective).gradients


@contextmanager
def _without_zeros(module: nn.Module) -> Iterator[None]:
    """A matrix that starts at zero would hide all that comes before it from a comparison."""
    random = torch.Generator().manual_seed(0)
    blank = [weight.detach() for weight in module.parameters() if weight.dim() > 1 and not weight.any()]
    try:
        for weight in blank:
            weight.copy_(torch.randn(weight.shape, generator=random) / weight.shape[-2] ** 0.5)
        yield
    finally:
        for weight in blank:
            weight.zero_()


def _first_atom(sample: Sample) -> Sample:
    alone = replace(sample.frame.without_virtual().of_atoms(slice(1)), box=None, pbc=(False, False, False))
    return Sample(alone, {name: value[:1] if value.ndim == 2 else value for name, value in sample.labels.items()}, "")

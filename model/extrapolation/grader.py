"""A model's grade as a potential of its own, so that the runtime and export take it as they take any other."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import InstanceOf
from torch import Tensor

from ...runtime.declarations import EXTRAPOLATION, Input, Output
from ...runtime.forces import sum_into
from ..graph.graph import Graph
from ..graph.prepare import Grouping
from ..nn.products import grouped_product
from ..potential import Potential
from ..potential_config import PotentialConfig
from .grade import UNKNOWN, Grade

# For an element that the data lacked. Its weights were never trained, so features that look usual would mean nothing.
OF_UNKNOWN_ELEMENT = 1000.0
NEAR_UNKNOWN_ELEMENT = 100.0  # it is added for an atom that has such a neighbour


class GraderConfig(PotentialConfig):
    of_model: InstanceOf[PotentialConfig]

    @property
    def cutoff(self) -> float:
        return self.of_model.cutoff

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.of_model.inputs

    @property
    def outputs(self) -> tuple[Output, ...]:
        return (EXTRAPOLATION,)

    @property
    def precisions(self) -> set[str]:
        return self.of_model.precisions


class Grader(Potential):
    """It shares the weights of `model`."""

    Config = GraderConfig

    mean: Tensor  # [T, K]
    whitening: Tensor  # [entries, K, K]
    is_unknown: Tensor  # [T, 1]

    def __init__(self, model: Potential, grade: Grade) -> None:
        super().__init__(GraderConfig(type="grader", type_map=model.type_map, of_model=model.config), model.capped)
        self.model = model
        self.halo_width = model.halo_width
        self._numbers = grade
        dtype = torch.float64 if "float64" in model.precisions else torch.float32
        entries = torch.tensor(grade.entry_of_type)
        for k, projection in enumerate(grade.projections):
            self.register_buffer(f"projection{k}", torch.tensor(projection, dtype=dtype))
        self.register_buffer("mean", torch.tensor(grade.mean, dtype=dtype)[entries.clamp(min=0)])
        self.register_buffer("whitening", torch.tensor(grade.whitening, dtype=dtype))
        self.register_buffer("is_unknown", (entries == UNKNOWN)[:, None])
        self._knows_all = not self.is_unknown.any()
        self.declare_lists(model.lists, [*model.groupings, Grouping("grade", entries.clamp(min=0))], model.parts)

    def forward(self, graph: Graph) -> Mapping[str, Tensor]:
        features = [each.to(self.mean.dtype) for each in self.model.graded_features(graph)]
        projected = [each @ self.get_buffer(f"projection{k}") for k, each in enumerate(features)]
        x = torch.cat(projected, dim=1) - self.mean[graph.center_types]
        if groups := graph.groups("grade"):
            white = groups.layout.collect(grouped_product(groups.layout.spread(x), self.whitening, groups.net))
        else:
            white = x @ self.whitening[0]
        grade = (white * white).sum(1, keepdim=True).sqrt().double()
        return {EXTRAPOLATION.name: grade if self._knows_all else self._with_unknown_elements(grade, graph)}

    def _with_unknown_elements(self, grade: Tensor, graph: Graph) -> Tensor:
        to_unknown = self.is_unknown.double()[graph.types[graph.neighbor]]  # [E, 1]
        is_near = sum_into(to_unknown, graph.center, graph.center_types.shape[0]).clamp(max=1)
        return torch.where(
            self.is_unknown[graph.center_types], OF_UNKNOWN_ELEMENT, grade + NEAR_UNKNOWN_ELEMENT * is_near
        )

    @property
    def least_distance(self) -> float:
        """It reads no pair table."""
        return 0.0

    def rebuilt(self, config: PotentialConfig, weights: dict[str, Tensor] | None = None) -> Any:
        assert config is self.config
        assert weights is None
        return Grader(self.model.rebuilt(self.model.config), self._numbers)

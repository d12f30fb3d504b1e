"""Potentials that are one given function, for trying what the native program can lower."""

from typing import ClassVar

import torch

from dpaot.model.potential import Potential
from dpaot.model.potential_config import PotentialConfig
from dpaot.runtime.declarations import ENERGY_OUTPUTS, Input, NeighborList, Output
from dpaot.runtime.forces import sum_into

CUTOFF, NEAR = 4.0, 2.8


class FormulaConfig(PotentialConfig):
    precision: str
    has_input: bool

    @property
    def cutoff(self):
        return CUTOFF

    @property
    def precisions(self):
        return {self.precision}

    def in_precision(self, precision):
        return self.model_copy(update={"precision": precision})

    @property
    def inputs(self):
        return (Input("x", 1, per_atom=True),) * self.has_input

    @property
    def outputs(self):
        return ENERGY_OUTPUTS + (Output("minus_slope", 1, derivative_of="energy", by="x"),) * self.has_input


class Edges:
    def __init__(self, graph, dtype):
        self.graph = graph
        self.vec = graph.vec.to(dtype)
        self.r = self.vec.square().sum(1, keepdim=True).sqrt()

    def features(self, width):
        """[E, width]"""
        directions = torch.arange(3 * width, dtype=torch.float64).square().cos().view(3, width)
        return (self.vec @ directions.to(self.vec.dtype) / 2 + self.r).sin()

    def total(self, rows):
        return sum_into(rows, self.graph.center, self.graph.center_types.shape[0])


def formula(energy, precision="float64", function=None):
    """energy(graph, function, dtype) is [N, 1]. With a `function`, the model has the input x."""

    class Formula(Potential):
        Config: ClassVar = FormulaConfig
        halo_width = 32

        def __init__(self, config, capped=False, min_distance=None):
            super().__init__(config, capped, min_distance)
            self.function = function
            self.declare_lists([NeighborList("edges", CUTOFF, "slots"), NeighborList("near", NEAR, "pairs")])

        def forward(self, graph):
            return {"atom_energy": energy(graph, self.function, getattr(torch, self.config.precision))}

    return Formula(FormulaConfig(type="formula", type_map=["O", "H"], precision=precision, has_input=bool(function)))

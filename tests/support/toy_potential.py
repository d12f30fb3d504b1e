"""A potential that the source knows nothing of. It has a list, an input, outputs and a loss of its own."""

from typing import ClassVar

import torch
from torch import nn

from dpaot.model.graph.layout import take
from dpaot.model.potential import Potential
from dpaot.model.potential_config import PotentialConfig
from dpaot.model.training.step.loss import EnergyLoss, Term
from dpaot.runtime.declarations import ENERGY_OUTPUTS, Input, NeighborList, Output, summed_output
from dpaot.runtime.forces import sum_into

BOND = 2.4  # Angstrom
CHARGES = summed_output("charge", 1, "total_charge", "charges")
TORQUE = Output("torque", 3, label="torque", derivative_of="energy", by="moment")


class ToyConfig(PotentialConfig):
    rcut: float = 3.5
    has_moments: bool = False  # LAMMPS has no way to give them

    @property
    def cutoff(self):
        return self.rcut

    @property
    def inputs(self):
        voltage = Input("voltage", 1, default=[0.0])
        return (voltage, Input("moment", 3, per_atom=True)) if self.has_moments else (voltage,)

    @property
    def outputs(self):
        return (*ENERGY_OUTPUTS, *CHARGES, TORQUE) if self.has_moments else (*ENERGY_OUTPUTS, *CHARGES)


class Toy(Potential):
    """A soft repulsion, a term for the angles between bonds, and a charge that flows along the bonds."""

    Config = ToyConfig

    def __init__(self, config, capped=False, min_distance=None):
        super().__init__(config, capped, min_distance)
        n_types = len(config.type_map)
        self.repulsion = nn.Parameter(torch.full((n_types,), 0.01, dtype=torch.float64))
        self.bending = nn.Parameter(torch.full((n_types,), 0.01, dtype=torch.float64))
        self.affinity = nn.Parameter(0.01 * torch.arange(n_types, dtype=torch.float64))
        self.register_buffer("bias", torch.zeros(n_types, 1, dtype=torch.float64))
        bonds = NeighborList("bonds", BOND, "pairs", exclusions=[(1, 1)])
        self.declare_lists([NeighborList("edges", config.rcut), bonds])

    @property
    def offsets(self):
        return self.bias

    def forward(self, graph):
        n_centers = graph.center_types.shape[0]
        t, u = graph.types[graph.center], graph.types[graph.neighbor]
        r = graph.vec.square().sum(1).sqrt()
        overlap = (self.cutoff - r) ** 3
        energy = sum_into((take(self.repulsion, t) + take(self.repulsion, u)) * overlap, graph.center, n_centers)

        bond, owner = graph["bonds.edge"], graph["bonds.center"]
        strength = (BOND - take(r, bond)) ** 3
        arms = take(graph.vec / r[:, None], bond) * strength[:, None]
        angles = (take(arms, graph["bonds.first"]) * take(arms, graph["bonds.second"])).sum(1)
        bending = sum_into(angles, take(owner, graph["bonds.first"]), n_centers)
        energy = energy + take(self.bending, graph.center_types) * bending

        flow = take(take(self.affinity, t) - take(self.affinity, u), bond) * strength
        charge = sum_into(flow, owner, n_centers)[:, None]
        energy = energy[:, None] + self.bias[graph.center_types]
        energy = energy + graph.parameters[:, self.columns_of("voltage")] * charge.square()
        if self.config.has_moments:
            moment = graph.parameters[:, self.columns_of("moment")]
            energy = energy + (moment * sum_into(arms, owner, n_centers)).sum(1, keepdim=True).square()
        return {"atom_energy": energy, "atom_charge": charge}


class ToyLoss(EnergyLoss):
    KINDS: ClassVar = ("energy",)

    pref_q: float = 100.0

    def terms(self, outputs):
        return [*super().terms(outputs), Term("rmse_q", CHARGES[0], self.pref_q, self.pref_q)]

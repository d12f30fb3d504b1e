"""The scripted module beside a fused package: all that depends on the list alone, and the few centres that it flags."""

import math

import torch
from torch import Tensor, nn

from .....model.graph.indexing import starts_of
from .....model.graph.prepare import joined_warnings
from .....runtime.backends.device_steps import add_rows, atom_rows
from .....runtime.library import limits
from .....runtime.neighbors.binning import tried_pairs
from .....runtime.triton.gather import BELOW_REACH
from .....runtime.triton.net import ROWS
from .....runtime.triton.totals import ENERGY, FLAGGED
from ...torchscript import Standalone

LIST_INPUTS = (
    *("atom_types", "atom", "center", "first", "entries"),  # the list
    *("types", "center_types"),
    *("members", "starts", "ends", "nets"),  # the blocks of the net
)
CENTERS_AT_ONCE = 2048  # through the exact model


class Companion(nn.Module):
    """Its methods are part of the format. `neighbors` is a list as runtime/backends/device_steps.py describes it."""

    def __init__(self, exact: Standalone, n_types: int, reach: float, cutoff: float) -> None:
        super().__init__()
        self.exact, self.n_types, self.cutoff = exact, n_types, cutoff + limits().rounding
        # TorchScript reads no global.
        self.block, self.at_once, self.below_reach = ROWS, CENTERS_AT_ONCE, BELOW_REACH
        self.at_energy, self.at_flagged = ENERGY, FLAGGED
        self.notice = (
            f"some atoms are closer than anything in the training data (under {reach:g} A), so their forces may be "
            "wrong; check the structure and the time step, or train on such pairs"
        )

    @torch.jit.export
    def of_list(self, neighbors: list[Tensor]) -> list[Tensor]:
        """The package's LIST_INPUTS."""
        atom_types, atom, center, first, entries = neighbors
        types = atom_types[atom]
        center_types = types[center]
        sorted_types, order = center_types.sort(stable=True)
        counts = torch.bincount(center_types, minlength=self.n_types)
        n_blocks = (counts + self.block - 1) // self.block
        nets, starts = torch.repeat_interleave(n_blocks), self.block * starts_of(n_blocks)
        places = (starts - starts_of(counts))[sorted_types] + torch.arange(order.size(0), device=order.device)
        members = order.new_zeros([self.block * nets.size(0)]).index_copy(0, places, order)

        arrays = [atom_types, atom.int(), center.int(), first, entries.int()]
        return arrays + [each.int() for each in [types, center_types, members, starts, starts + counts, nets]]

    @torch.jit.export
    def rows(self, outputs: list[Tensor], atomic: bool) -> dict[str, Tensor]:
        """The package's outputs by name. While `n_flagged` is above 0, they lack what `complete` adds."""
        atom_energy, forces, atom_virial, sums, _ = outputs
        found = {"atom_energy": atom_energy, "forces": forces, "virial": sums[:9].view(3, 3)}
        found["energy"], found["n_flagged"] = sums[self.at_energy], sums[self.at_flagged]
        if atomic:
            found["atom_virial"] = atom_virial
        return found

    @torch.jit.export
    def complete(
        self, outputs: list[Tensor], atomic: bool, neighbors: list[Tensor], positions: Tensor, parameters: Tensor
    ) -> tuple[dict[str, Tensor], float, str]:
        """The `rows` with the flagged centres, their shortest distance, and a line for each warning."""
        totals, flags, shortest, warnings = self.rows(outputs, atomic), outputs[-1], math.inf, ""
        if bool((flags & self.below_reach).any()):
            warnings = self.notice
        for chosen in flags.nonzero()[:, 0].split(self.at_once):
            atoms, center, vec = self.edges_of(chosen, neighbors, positions)
            if vec.size(0) > 0:
                shortest = min(shortest, float(vec.square().sum(1).min().sqrt()))
            ends = chosen.size(0) + torch.arange(center.size(0), device=center.device)
            inputs, warning = self.exact.prepare(neighbors[0][atoms], center, ends, vec, parameters[chosen])
            warnings = joined_warnings(warnings, warning)

            atom_energy, gradient = self.exact.program(list(inputs.values()))
            returned = {"atom_energy": atom_energy, "gradient": gradient}
            returned.update({"center": inputs["center"], "neighbor": inputs["neighbor"], "vec": inputs["vec"]})
            add_rows(totals, atom_rows(returned, atoms.size(0), atomic, 0.0), atoms, 0)
        totals["energy"] = totals["atom_energy"].sum()
        return totals, shortest, warnings

    def edges_of(self, chosen: Tensor, neighbors: list[Tensor], positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The atoms, which are these centres and then one for each edge; and each edge's centre and vector."""
        _, atom, center, first, entries = neighbors
        numbers = torch.arange(chosen.size(0), device=chosen.device)
        own, to = tried_pairs(numbers, first[chosen][:, None], first[chosen + 1][:, None], entries)
        vec = positions[to] - positions[center[chosen][own]]
        kept = (vec.square().sum(1) <= self.cutoff * self.cutoff).nonzero()[:, 0]
        return torch.cat([chosen, atom[to[kept]]]), own[kept], vec[kept]

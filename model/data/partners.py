"""The graphs of a spin model with virtual atoms, for training. Elsewhere the engine places the partners."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...runtime.declarations import SPIN
from ...runtime.frames import Floats
from ...runtime.library import limits
from ...runtime.neighbors.edges import Batch, EdgeArrays
from ..potential import Potential
from .graphs import GraphBuilder
from .system import Sample


@dataclass(frozen=True)
class PointBatch(Batch):
    """The edges are those of P points: the N atoms, and then their partners. `frame` is that of the atoms."""

    atom: Tensor  # [P], that each point stands for
    scale: Tensor  # [P, 1], Angstrom per Bohr magneton; 0 for an atom
    shift: Tensor  # [P, 3], from its atom


class PointGraphs(GraphBuilder):
    def __init__(self, model: Potential, method: str, device: torch.device) -> None:
        super().__init__(method, model.cutoff, device)
        assert model.partners is not None
        self._scales = np.array(model.partners.scales)
        self._has_placeholders = model.partners.has_placeholders
        self._are_centers = model.halo_width > 0  # they have no energy, so they matter only by their messages
        inherited = [not each.per_atom for each in model.config.inputs[:-1] for _ in range(each.width)]
        self._is_inherited = torch.tensor(inherited, dtype=torch.bool, device=device)

    def __call__(self, samples: Sequence[Sample]) -> PointBatch:
        longest = max(longest_shift(sample, self._scales, self.cutoff) for sample in samples)
        atoms = self.within(samples, self.cutoff + longest * (2 if self._are_centers else 1))
        types, center, neighbor, vec, parameters = atoms.edges
        inputs, spins = parameters[:, : -SPIN.width], parameters[:, -SPIN.width :]
        scale = torch.from_numpy(self._scales).to(self.device)[types, None]
        shift = scale * spins

        has_partner = (scale[:, 0] > 0) | self._has_placeholders
        owners = has_partner.nonzero()[:, 0]
        partner = torch.where(has_partner, len(types) + has_partner.cumsum(0) - 1, -1)
        kinds = [
            (center, neighbor, vec),
            (center, partner[neighbor], vec + shift[neighbor]),
            (owners, partner[owners], shift[owners]),
        ]
        if self._are_centers:
            kinds += [
                (partner[center], neighbor, vec - shift[center]),
                (partner[center], partner[neighbor], vec + shift[neighbor] - shift[center]),
                (partner[owners], owners, -shift[owners]),
            ]
            inputs = torch.cat([inputs, inputs[owners] * self._is_inherited])

        all_types = torch.cat([types, len(self._scales) + types[owners]])
        return PointBatch(
            edges=EdgeArrays(all_types, *self._existing(*map(torch.cat, zip(*kinds, strict=True))), inputs),
            frame=atoms.frame,
            atom=torch.cat([torch.arange(len(types), device=self.device), owners]),
            scale=torch.cat([0 * scale, scale[owners]]),
            shift=torch.cat([0 * shift, shift[owners]]),
        )

    def _existing(self, center: Tensor, neighbor: Tensor, vec: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Those with two ends and within the cutoff, sorted by centre."""
        is_near = torch.linalg.vector_norm(vec, dim=1) <= self.cutoff + limits().rounding
        kept = ((center >= 0) & (neighbor >= 0) & is_near).nonzero()[:, 0]
        kept = kept[center[kept].argsort(stable=True)]
        return center[kept], neighbor[kept], vec[kept]


def longest_shift(sample: Sample, scales: Floats, cutoff: float) -> float:
    """From an atom to its partner. It refuses one beyond the cutoff."""
    frame = sample.frame.without_virtual()
    longest = float((scales[frame.types] * np.linalg.norm(frame.inputs[SPIN.name], axis=1)).max(initial=0))
    if longest > cutoff:
        raise ValueError(
            f"{sample.where}: a spin puts its virtual atom {longest:.3g} A away, beyond the cutoff; "
            "give spins in Bohr magnetons, or lower spin.virtual_scale"
        )
    return longest


def graphs_for(model: Potential, of_atoms: GraphBuilder) -> GraphBuilder:
    return PointGraphs(model, of_atoms.method, of_atoms.device) if model.partners else of_atoms

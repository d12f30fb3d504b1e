"""The screened repulsion of two nuclei (Ziegler, Biersack and Littmark, 1985)."""

import torch
from ase.data import atomic_numbers
from torch import Tensor, nn

from ...runtime.forces import sum_into
from ...runtime.info import HOW_TO_NAME, is_unnamed
from ..graph.graph import Graph

COULOMB = 14.3996  # eV Angstrom
SCREENING_LENGTH = 0.88534 * 0.5291772109  # Angstrom
SHARES = 0.18175, 0.50986, 0.28022, 0.028171
DECAYS = 3.1998, 0.94229, 0.4029, 0.20162


def nuclear_charges(type_map: list[str]) -> list[int]:
    if unknown := [name for name in type_map if not atomic_numbers.get(name)]:
        remedy = HOW_TO_NAME if is_unnamed(type_map) else "use symbols such as Cu in type_map"
        raise ValueError(f"ZBL goes by the elements, and '{unknown[0]}' is none; {remedy}")
    return [atomic_numbers[name] for name in type_map]


class ZBL(nn.Module):
    """V = the sum of strength[k] exp(-decay[k] r) / r."""

    strength: Tensor  # [T, T, 4]
    decay: Tensor  # [T, T, 4]

    def __init__(self, type_map: list[str]) -> None:
        super().__init__()
        Z = torch.tensor(nuclear_charges(type_map), dtype=torch.float64)
        inverse_length = (Z[:, None] ** 0.23 + Z**0.23) / SCREENING_LENGTH
        self.register_buffer("strength", COULOMB * Z.outer(Z)[..., None] * Z.new_tensor(SHARES), persistent=False)
        self.register_buffer("decay", inverse_length[..., None] * Z.new_tensor(DECAYS), persistent=False)

    def forward(self, r: Tensor, graph: Graph, share: Tensor | float = 1.0) -> Tensor:
        """[N, 1]: half of share V for each edge, summed for its centre. r [E, 1] is their length."""
        t, u = graph.types[graph.center], graph.types[graph.neighbor]
        V = (self.strength[t, u] * (-self.decay[t, u] * r).exp()).sum(1, keepdim=True) / r
        return sum_into(share * V / 2, graph.center, graph.center_types.shape[0])

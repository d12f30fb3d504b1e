"""Carries features into the frame of each edge and back, in the order of operations that costs least.

so2.py has the equations. An atom has the P rows (l, m); an edge keeps those with |m| <= M, sorted by |m|.
"""

import math

import torch
from torch import Tensor, nn

from .angular import degrees_of_rows
from .edges import Edges


def signed(m: int) -> tuple[int, ...]:
    return (-m, m) if m else (0,)


def scaled(y: Tensor, factor: Tensor) -> Tensor:
    """Both signs of an order share their factors."""
    size = math.prod(factor.shape[1:])
    return (y.flatten(1).unflatten(1, (-1, size)) * factor.flatten(1)[:, None]).view(y.shape)


class EdgeFrame(nn.Module):
    degree: Tensor  # [P], of each row of an atom
    mixing: Tensor  # [rows on an edge, P]: which mixing (|m|, l', l) joins the two
    same_degree: Tensor  # [rows on an edge, P]
    rescale: Tensor  # [P]: makes up for the orders that an edge drops

    def __init__(self, L: int, M: int, dtype: torch.dtype) -> None:
        super().__init__()
        rows = [(order, ell) for m in range(M + 1) for order in signed(m) for ell in range(m, L + 1)]
        self.orders = tuple(order for order, _ in rows)
        self.rows_by_order = [len(signed(m)) * (L + 1 - m) for m in range(M + 1)]
        first_mixing = [sum((L + 1 - k) ** 2 for k in range(m)) for m in range(M + 2)]
        self.n_mixings = first_mixing[-1]

        m, ell = torch.tensor(rows).abs().T[..., None]
        degree = degrees_of_rows(L)
        tables = {
            "degree": degree,
            "mixing": torch.tensor(first_mixing)[m] + (degree - m).clamp(min=0) * (L + 1 - m) + ell - m,
            "same_degree": (degree == ell).to(dtype),
            "rescale": ((2 * degree.double() + 1) / (2 * M + 1)).clamp(min=1).sqrt().to(dtype),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def for_each_entry(self, W: Tensor) -> Tensor:
        """[d, mixings, Q] -> [d, entries of the rotation's matrix, Q]"""
        return W.index_select(1, self.mixing.flatten())

    def rotated_and_mixed(self, h: Tensor, kappa: Tensor, basis: Tensor, edges: Edges) -> list[Tensor]:
        """Mixing the degrees becomes part of the rotation's matrix, and the basis is applied to atoms, not edges."""
        D = edges.rows(self.orders, len(self.degree))
        rotation = (kappa.unflatten(1, (*self.mixing.shape, -1)) * D[..., None]).flatten(2)
        in_basis = (h[:, :, None] * basis).flatten(1, 2)
        return list(edges.graph.rotated(rotation, in_basis).split(self.rows_by_order, dim=1))

    def rotated_and_scaled(self, h: Tensor, w: Tensor, edges: Edges) -> list[Tensor]:
        """w is [E, L + 1, channels]."""
        D = edges.rows(self.orders, len(self.degree))
        rotated = edges.graph.rotated(self.same_degree * D, h).split(self.rows_by_order, dim=1)
        return [scaled(part, w[:, m:]) for m, part in enumerate(rotated)]

    def summed_back(self, y: list[Tensor], matrices: list[Tensor], alpha: Tensor, edges: Edges) -> Tensor:
        """[P, N, width]: the sum of alpha D^T (y W). W is applied to the sums of each centre, and not to each edge."""
        P, heads = len(self.degree), alpha.shape[1]
        n_degrees = self.rows_by_order[0]
        head_width = len(matrices[0]) // n_degrees // heads
        terms = []
        for m, (part, W) in enumerate(zip(y, matrices, strict=True)):
            back = alpha[:, :, None, None] * edges.rows(signed(m), P).mT[:, None]  # [E, heads, P, sign]
            sums = edges.graph.summed_products(back.flatten(1), part)
            sums = sums.unflatten(1, (heads * P, -1)).flatten(2).transpose(0, 1)  # [(heads, P), N, (sign, input)]

            W = W.view(len(W), len(signed(m)), -1, heads, head_width)  # [input, sign, l, heads, head_width]
            W = W.index_select(2, (self.degree - m).clamp(min=0)) * self.rescale[:, None, None]
            terms.append(sums @ W.permute(3, 2, 1, 0, 4).reshape(heads * P, -1, head_width))
        return sum(terms[1:], terms[0]).unflatten(0, (heads, P)).permute(1, 2, 0, 3).flatten(2)

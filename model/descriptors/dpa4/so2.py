"""The messages of one stream: into the frame of each edge, through SO(2) layers, and back.

On an edge, y[0] is [E, (l, c)] for order 0, and y[m] is [E, (sign, l, c)] for the orders -m and +m.
"""

import math
from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn

from ...nn.products import product
from .angular import degrees_of_rows
from .config import DPA4Config
from .edges import Edges
from .layers import Init


def signed(m: int) -> tuple[int, ...]:
    return (-m, m) if m else (0,)


class SO2Linear(nn.Module):
    FOREIGN: ClassVar[Mapping[str, str]] = {"W0": "weight_m0", "UV": "weight_m"}

    def __init__(self, degree: int, order: int, streams: int, width: int, init: Init) -> None:
        super().__init__()
        self.streams, (n0, *sizes) = streams, [(degree + 1 - m) * width for m in range(order + 1)]
        self.W0 = init.truncated(n0, streams * n0, fans=2 * n0)
        self.UV = nn.ParameterList(init.truncated(n, streams * 2 * n, fans=3 * n, scale=0.5**0.5) for n in sizes)

    def matrices(self, stream: int) -> list[Tensor]:
        """One for each y[m]. Above order 0 it is the real form of U + iV."""
        found = [self.W0.chunk(self.streams, dim=1)[stream]]
        for UV in self.UV:
            U, V = UV.chunk(self.streams, dim=1)[stream].chunk(2, dim=1)
            found.append(torch.cat([torch.cat([U, V], dim=1), torch.cat([-V, U], dim=1)]))
        return found


class Messages(nn.Module):
    FOREIGN: ClassVar[Mapping[str, str]] = {
        "W_radial": "radial_hidden_proj.weight",
        "W_mix": "radial_degree_mixer.weight",
        "basis": "radial_degree_mixer.channel_basis",
        "linears": "so2_linears",
        "W_gates": "non_linearities.{}.gate_linear.weight",
    }

    degree: Tensor  # [P], of each row (l, m) of a node's features
    mixed: Tensor  # [rows on an edge, P]: the entry of kappa that joins the two
    same_degree: Tensor  # [rows on an edge, P]
    rescale: Tensor  # [P]: makes up for the orders that an edge drops

    def __init__(self, config: DPA4Config, L: int, M: int, init: Init) -> None:
        super().__init__()
        C, F, Cf, Q = config.channels, config.n_focus, config.stream_width, config.radial_so2_rank
        self.L, self.M, self.streams, self.width, self.heads = L, M, F, Cf, config.n_atten_head
        self.W_radial = init.uniform(C, F * Cf) if F * Cf != C else None
        starts = [sum((L + 1 - k) ** 2 for k in range(m)) for m in range(M + 2)]
        mixes = config.radial_so2_mode == "degree_channel"
        self.W_mix = init.truncated((L + 1) * F * Cf, starts[-1] * Q) if mixes else None
        self.basis = init.truncated(Q, F * Cf) if mixes else None
        self.linears = nn.ModuleList(SO2Linear(L, M, F, Cf, init) for _ in range(config.mixing_layers))
        gated = range(config.mixing_layers - 1 if L else 0)
        self.W_gates = nn.ParameterList(init.normal(Cf, F * L * Cf, std=0.01) for _ in gated)

        rows = [(order, ell) for m in range(M + 1) for order in signed(m) for ell in range(m, L + 1)]
        self.orders = tuple(order for order, _ in rows)
        m, ell = torch.tensor(rows).abs().T[..., None]
        degree = degrees_of_rows(L)
        tables = {
            "degree": degree,
            "mixed": torch.tensor(starts)[m] + (degree - m).clamp(min=0) * (L + 1 - m) + ell - m,
            "same_degree": (degree == ell).to(init.dtype),
            "rescale": ((2 * degree.double() + 1) / (2 * M + 1)).clamp(min=1).sqrt().to(init.dtype),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def from_radial(self, W: Tensor) -> Tensor:
        """A map [degrees, streams width, d] of the radial features as the streams see them, for `Edges.radial`."""
        return W if self.W_radial is None else self.W_radial @ W

    def enter(self, h: Tensor, edges: Edges) -> list[list[Tensor]]:
        """The features h [A, P, streams width] of neighbours, rotated and modulated: y for each stream."""
        D, graph = edges.rows(self.orders, len(self.degree)), edges.graph
        counts = [len(signed(m)) * (self.L + 1 - m) for m in range(self.M + 1)]
        if self.W_mix is not None and self.basis is not None:
            # Mixing the degrees is part of the rotation's matrix, and the basis is applied before the gather.
            W = self.W_mix.unflatten(1, (-1, len(self.basis))).index_select(1, self.mixed.flatten())
            kappa = edges.radial(self.from_radial(W.view(self.L + 1, h.shape[2], -1)))
            rotation = (kappa.unflatten(1, (*self.mixed.shape, -1)) * D[..., None]).flatten(2)
            y = graph.rotated(rotation, (h[:, :, None] * self.basis).flatten(1, 2)).split(counts, dim=1)
        else:
            identity = torch.eye((self.L + 1) * h.shape[2], dtype=D.dtype, device=D.device)
            w = edges.radial(self.from_radial(identity.unflatten(0, (self.L + 1, -1)))).unflatten(1, (self.L + 1, -1))
            rotated = graph.rotated(self.same_degree * D, h).split(counts, dim=1)
            y = tuple(_scaled(part, w[:, m:]) for m, part in enumerate(rotated))
        return [[part.chunk(self.streams, dim=2)[s].flatten(1) for part in y] for s in range(self.streams)]

    def transform(self, y: list[Tensor], stream: int) -> list[Tensor]:
        """All layers but the last."""
        identity = torch.eye(self.width, dtype=self.rescale.dtype, device=self.rescale.device)
        for n, linear in enumerate(list(self.linears)[:-1]):
            assert isinstance(linear, SO2Linear)
            t = [product(part, W) for part, W in zip(y, linear.matrices(stream), strict=True)]
            # The scalars gate themselves, which is silu.
            W = torch.cat([identity, self.W_gates[n].chunk(self.streams, dim=1)[stream]], 1) if self.L else identity
            gate = product(t[0][:, : self.width], W).sigmoid()
            y = [part + _scaled(t[m], gate[:, m * self.width :]) for m, part in enumerate(y)]
        return y

    def leave(self, y: list[Tensor], stream: int, alpha: Tensor, edges: Edges) -> Tensor:
        """[P, N, width]: the sum of the messages, rotated back and weighted by alpha [E, heads].

        The last layer is linear, so it is applied to the sums of each centre and not to each edge.
        """
        last, P, A, d = self.linears[-1], len(self.degree), self.heads, self.width // self.heads
        assert isinstance(last, SO2Linear)
        terms = []
        for m, (part, W) in enumerate(zip(y, last.matrices(stream), strict=True)):
            back = alpha[:, :, None, None] * edges.rows(signed(m), P).mT[:, None]  # [E, A, P, sign]
            sums = edges.graph.summed_products(back.flatten(1), part)
            sums = sums.unflatten(1, (A * P, -1)).flatten(2).transpose(0, 1)  # [(A, P), N, (sign, input)]
            W = (W + torch.eye(len(W), dtype=W.dtype, device=W.device)).view(len(W), len(signed(m)), -1, A, d)
            W = W.index_select(2, (self.degree - m).clamp(min=0)) * self.rescale[:, None, None]
            terms.append(sums @ W.permute(3, 2, 1, 0, 4).reshape(A * P, -1, d))
        return sum(terms[1:], terms[0]).unflatten(0, (A, P)).permute(1, 2, 0, 3).flatten(2)


def _scaled(y: Tensor, factor: Tensor) -> Tensor:
    """Both signs of an order share their factors."""
    size = math.prod(factor.shape[1:])
    return (y.flatten(1).unflatten(1, (-1, size)) * factor.flatten(1)[:, None]).view(y.shape)

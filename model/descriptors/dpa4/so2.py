"""The messages of a convolution: into the frame of each edge, through SO(2) layers, and back.

On an edge, y[0] is [E, (l, c)] for order 0, and y[m] is [E, (sign, l, c)] for the orders -m and +m.
"""

import torch
from torch import Tensor, nn

from ...nn.products import product
from .config import DPA4Config
from .edge_frame import EdgeFrame, scaled
from .edges import Edges
from .layers import Init


class SO2Linear(nn.Module):
    def __init__(self, degree: int, order: int, streams: int, width: int, init: Init) -> None:
        super().__init__()
        self.streams = streams
        n0, *sizes = [(degree + 1 - m) * width for m in range(order + 1)]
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
    def __init__(self, config: DPA4Config, L: int, M: int, init: Init) -> None:
        super().__init__()
        C, F, Cf, Q = config.channels, config.n_focus, config.stream_width, config.radial_so2_rank
        self.L = L
        self.streams = F
        self.width = Cf
        self.frame = EdgeFrame(L, M, init.dtype)
        self.W_radial = init.uniform(C, F * Cf) if F * Cf != C else None
        mixes = config.radial_so2_mode == "degree_channel"
        self.W_mix = init.truncated((L + 1) * F * Cf, self.frame.n_mixings * Q) if mixes else None
        self.basis = init.truncated(Q, F * Cf) if mixes else None
        self.linears = nn.ModuleList(SO2Linear(L, M, F, Cf, init) for _ in range(config.mixing_layers))
        n_gates = config.mixing_layers - 1 if L else 0
        self.W_gates = nn.ParameterList(init.normal(Cf, F * L * Cf, std=0.01) for _ in range(n_gates))

    def from_radial(self, W: Tensor) -> Tensor:
        """A map [degrees, streams width, d] of the radial features as the streams see them, for `Edges.radial`."""
        return W if self.W_radial is None else self.W_radial @ W

    def enter(self, h: Tensor, edges: Edges) -> list[list[Tensor]]:
        """y for each stream: the features h [A, P, streams width] of neighbours, rotated and modulated by distance.

        Either y[l] = sum over l' of (kappa[l', l] . basis) (D h)[l'], or y[l] = w[l] (D h)[l].
        """
        n_channels = h.shape[2]
        if self.W_mix is not None and self.basis is not None:
            W = self.frame.for_each_entry(self.W_mix.unflatten(1, (-1, len(self.basis))))
            kappa = edges.radial(self.from_radial(W.view(self.L + 1, n_channels, -1)))
            y = self.frame.rotated_and_mixed(h, kappa, self.basis, edges)
        else:
            identity = torch.eye((self.L + 1) * n_channels, dtype=edges.D.dtype, device=edges.D.device)
            w = edges.radial(self.from_radial(identity.unflatten(0, (self.L + 1, -1))))
            y = self.frame.rotated_and_scaled(h, w.unflatten(1, (self.L + 1, -1)), edges)
        return [[part.chunk(self.streams, dim=2)[s].flatten(1) for part in y] for s in range(self.streams)]

    def transform(self, y: list[Tensor], stream: int) -> list[Tensor]:
        """All layers but the last: y += t sigmoid(scalars of t W_gate), with t = y W."""
        identity = torch.eye(self.width, dtype=self.frame.rescale.dtype, device=self.frame.rescale.device)
        for n, linear in enumerate(list(self.linears)[:-1]):
            assert isinstance(linear, SO2Linear)
            t = [product(part, W) for part, W in zip(y, linear.matrices(stream), strict=True)]
            # The scalars gate themselves, which is silu.
            W = torch.cat([identity, self.W_gates[n].chunk(self.streams, dim=1)[stream]], 1) if self.L else identity
            gate = product(t[0][:, : self.width], W).sigmoid()
            y = [part + scaled(t[m], gate[:, m * self.width :]) for m, part in enumerate(y)]
        return y

    def leave(self, y: list[Tensor], stream: int, alpha: Tensor, edges: Edges) -> Tensor:
        """[P, N, width]: the sum over edges of alpha D^T (y + y W), for the last layer's W and alpha [E, heads]."""
        last = self.linears[-1]
        assert isinstance(last, SO2Linear)
        matrices = [W + torch.eye(len(W), dtype=W.dtype, device=W.device) for W in last.matrices(stream)]
        return self.frame.summed_back(y, matrices, alpha, edges)

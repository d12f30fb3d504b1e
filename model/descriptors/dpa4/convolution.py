"""The step in which an atom hears from its neighbours."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from ....runtime.forces import sum_into
from ...graph.layout import take
from .config import DPA4Config
from .edges import Edges
from .grid import MessageProduct
from .layers import Init, PerDegree, RMSNorm
from .so2 import Messages


def _by_stream(W: Tensor) -> Tensor:
    """[width, streams, d] -> [streams width, streams d], in which no stream reads another."""
    identity = torch.eye(W.shape[1], dtype=W.dtype, device=W.device)
    return (identity[:, None, :, None] * W).flatten(2).flatten(0, 1)


class Attention(nn.Module):
    def __init__(self, config: DPA4Config, init: Init) -> None:
        super().__init__()
        F, Cf, A, self.eps = config.n_focus, config.stream_width, config.n_atten_head, config.eps
        self.norm, self.gate_norm = (RMSNorm([F, Cf], config.eps, init) for _ in range(2))
        self.Wq, self.Wk = (init.uniform(Cf, F * Cf) for _ in range(2))
        self.w_logit, self.w_gate = (init.normal(Cf, F, A, std=0.01) for _ in range(2))
        self.zeta = init.constant(0.5413, F, A)

    def forward(self, own: Tensor, every: Tensor, of_distance: Tensor, edges: Edges) -> Tensor:
        """[E, streams, heads]: alpha times the centre's gate, from the scalars of centres and of all atoms."""
        (Cf, F, A), graph = self.w_gate.shape, edges.graph
        own, every = own.unflatten(1, (F, Cf)), every.unflatten(1, (F, Cf))
        q = self.norm(own).flatten(1) @ _by_stream(self.Wq.view(Cf, F, Cf))
        k = self.norm(every).flatten(1) @ _by_stream(self.Wk.view(Cf, F, Cf))
        scores = (take(q, graph.center) * take(k, graph.neighbor)).unflatten(1, (F * A, -1)).to(edges.f.dtype)
        logit = scores.sum(2) / math.sqrt(Cf // A) + of_distance + 2 * edges.f.clamp(min=1e-15).log()
        if edges.log_voice is not None:
            logit = logit + edges.log_voice
        rest = (softplus(self.zeta.flatten()) + self.eps).log().expand(own.shape[0], -1)
        top = rest.detach().scatter_reduce(0, graph.center[:, None].expand_as(logit), logit.detach(), "amax")
        shares = (logit - take(top, graph.center)).exp()
        total = (rest - top).exp() + sum_into(shares, graph.center, own.shape[0])
        gate = (self.gate_norm(own).flatten(1) @ _by_stream(self.w_gate)).sigmoid()
        return (shares * take(gate / total, graph.center)).unflatten(1, (F, A))


class Convolution(nn.Module):
    def __init__(self, config: DPA4Config, L: int, M: int, init: Init) -> None:
        super().__init__()
        C, F, Cf = config.channels, config.n_focus, config.stream_width
        self.mix_in = PerDegree(init.truncated(L + 1, C, F * Cf))
        self.messages = Messages(config, L, M, init)
        self.attention = Attention(config, init)
        self.focus_norm = RMSNorm([F, Cf], config.eps, init) if F > 1 and config.edge_norm else nn.Identity()
        self.w_focus = init.normal(Cf, F, std=0.01) if F > 1 else None
        operation = config.grid_branch[1], config.grid_mlp[1]
        self.product = (
            MessageProduct(L, min(config.kmax, L), F, Cf, *operation, init) if config.message_node_so3 else None
        )
        self.mix_out = PerDegree(init.constant(0, L + 1, F * Cf, C))

    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        messages, h = self.messages, self.mix_in(x)
        h_all = edges.graph.halo(h.transpose(0, 1).flatten(1)).unflatten(1, (len(h), -1))
        of_distance = edges.radial(messages.from_radial(_by_stream(self.attention.w_logit)[None]))
        alpha = self.attention(h[0], h_all[:, 0], of_distance, edges)

        streams = messages.enter(h_all, edges)
        if self.w_focus is not None:
            scalars = self.focus_norm(torch.stack([y[0][:, : messages.width] for y in streams], dim=1))
            alpha = alpha * (0.98 * (scalars * self.w_focus.T).sum(2, keepdim=True).softmax(1) + 0.02 / len(streams))
        out = torch.cat(
            [messages.leave(messages.transform(y, s), s, alpha[:, s], edges) for s, y in enumerate(streams)], 2
        )
        return self.mix_out(out if self.product is None else out + self.product(out, h))

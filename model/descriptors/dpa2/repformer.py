"""A message-passing layer of DPA-2, on dense rows of edges."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, cast

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from ...graph.layout import take
from ...nn.activations import Activation, ActivationName
from ...nn.layers import LayerNorm, Linear, Maker, Residual, UpdateStyle, softmax_among_slots, symmetrised
from ...schema import Section
from ..base import TotalSel, check_radii
from ..parts.slots import Slots


class RepformerConfig(Section):
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {"direct_dist": (False,), "update_h2": (False,)}

    rcut: PositiveFloat
    rcut_smth: float
    nsel: TotalSel
    nlayers: PositiveInt = 3
    g1_dim: PositiveInt = Field(128, description="Width of the node state")
    g2_dim: PositiveInt = Field(16, description="Width of the edge state")
    axis_neuron: PositiveInt = 4
    activation_function: ActivationName = "tanh"
    update_g1_has_conv: bool = True
    update_g1_has_grrg: bool = True
    update_g1_has_drrd: bool = True
    update_g1_has_attn: bool = True
    update_g2_has_g1g1: bool = True
    update_g2_has_attn: bool = True
    g1_out_mlp: bool = True
    g1_out_conv: bool = True
    use_sqrt_nnei: bool = True
    attn1_hidden: PositiveInt = 64
    attn1_nhead: PositiveInt = 4
    attn2_hidden: PositiveInt = 16
    attn2_nhead: PositiveInt = 4
    attn2_has_gate: bool = False
    update_style: UpdateStyle = "res_avg"
    update_residual: NonNegativeFloat = 0.001
    update_residual_init: Literal["norm", "const"] = "norm"
    set_davg_zero: bool = True
    ln_eps: PositiveFloat | None = None
    trainable_ln: bool = True

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_radii(self, "rcut_smth", "rcut")
        if self.axis_neuron > min(self.g1_dim, self.g2_dim):
            raise ValueError("axis_neuron must not exceed g1_dim or g2_dim")
        if not self.mixed_width:
            raise ValueError("with g1_out_mlp, one of update_g1_has_grrg and update_g1_has_drrd must be on")
        return self

    @property
    def mixed_width(self) -> int:
        """Of the input of the node term that is always there."""
        conv = self.update_g1_has_conv and not self.g1_out_conv
        edge_parts = conv + self.axis_neuron * self.update_g1_has_grrg
        return (
            self.g1_dim * ((not self.g1_out_mlp) + self.axis_neuron * self.update_g1_has_drrd)
            + self.g2_dim * edge_parts
        )


def first_moment(z: Tensor, slots: Slots, config: Any) -> Tensor:
    """Q [N, 3, Z]: the sum of w h (x) z over the edges of each centre."""
    return (slots.w * slots.X[..., 1:] / (math.sqrt(config.nsel) if config.use_sqrt_nnei else config.nsel)).mT @ z


def _heads_first(x: Tensor, n_heads: int) -> Tensor:
    """[N, K, width heads] -> [N, heads, K, width]"""
    return x.unflatten(-1, (-1, n_heads)).permute(0, 3, 1, 2)


class NodeAttention(nn.Module):
    def __init__(self, config: Any, make: Maker) -> None:
        super().__init__()
        self.config = config
        D, width, heads = config.g1_dim, config.attn1_hidden, config.attn1_nhead
        self.query = Linear(D, width * heads, make, bias=False)
        self.key_value = Linear(D, (width + D) * heads, make, bias=False)
        self.output = Linear(heads * D, D, make)

    def forward(self, n: Tensor, n_j: Tensor, slots: Slots) -> Tensor:
        """Keys and values are linear in n_j, so their maps act on each centre's query and sum, not on its edges."""
        width, heads = self.config.attn1_hidden, self.config.attn1_nhead
        to_key, to_value = self.key_value.matrix.unflatten(1, (-1, heads)).split([width, n.shape[1]], dim=1)
        probe = torch.einsum("nca,dca->nad", self.query(n).unflatten(1, (width, heads)), to_key)
        logits = (probe @ n_j.mT / math.sqrt(width) + 20) * slots.w.mT
        weights = slots.w.mT * softmax_among_slots(logits, slots.filled[:, None], self.config.nsel)
        return self.output(torch.einsum("nad,dca->nac", weights @ n_j, to_value).flatten(1))


class EdgeAttention(nn.Module):
    def __init__(self, config: Any, make: Maker) -> None:
        super().__init__()
        self.config = config
        G, heads = config.g2_dim, config.attn2_nhead
        self.query_key = Linear(G, 2 * config.attn2_hidden * heads, make, bias=False)
        self.value = Linear(G, G * heads, make, bias=False)
        self.output = Linear(G * heads, G, make)
        self.norm = LayerNorm(G, config.ln_eps, config.trainable_ln, make)

    def forward(self, g: Tensor, slots: Slots) -> Tensor:
        config, heads = self.config, self.config.attn2_nhead
        h = slots.X[..., 1:]
        overlap, switches = (h @ h.mT)[:, None], (slots.w * slots.w.mT)[:, None]
        query, key = _heads_first(self.query_key(g), 2 * heads).chunk(2, dim=1)
        scores = query @ key.mT / math.sqrt(config.attn2_hidden)
        logits = ((scores * overlap if config.attn2_has_gate else scores) + 20) * switches
        weights = (
            switches * overlap / math.sqrt(3) * softmax_among_slots(logits, slots.filled[:, None, None], config.nsel)
        )
        mixed = weights @ _heads_first(self.value(g), heads)
        return self.norm(self.output(mixed.permute(0, 2, 3, 1).flatten(2)))


class Repformer(nn.Module):
    """Updates the node state n [N, D] and, unless it is the last layer, the edge state g [N, K, G]."""

    def __init__(self, config: RepformerConfig, last: bool, make: Maker) -> None:
        super().__init__()
        self.config, self.act = config, Activation(config.activation_function)
        D, G = config.g1_dim, config.g2_dim
        shape = (G, D) if config.g1_out_conv else (D, G)
        self.node_self = Linear(D, D, make) if config.g1_out_mlp else None
        self.convolution = Linear(*shape, make, bias=False) if config.update_g1_has_conv else None
        self.node_mix = Linear(config.mixed_width, D, make)
        self.node_attention = NodeAttention(config, make) if config.update_g1_has_attn else None
        self.edge_self = None if last else Linear(G, G, make)
        self.node_product = Linear(D, G, make, bias=False) if config.update_g2_has_g1g1 and not last else None
        self.edge_attention = EdgeAttention(config, make) if config.update_g2_has_attn and not last else None

        style = config.update_style, config.update_residual, config.update_residual_init, make
        node_terms = (
            config.g1_out_mlp,
            config.update_g1_has_conv and config.g1_out_conv,
            True,
            config.update_g1_has_attn,
        )
        edge_terms = self.edge_self, self.node_product, self.edge_attention
        self.node_update = Residual(sum(node_terms), D, *style)
        self.edge_update = Residual(sum(term is not None for term in edge_terms), G, *style)

    def forward(self, n: Tensor, n_all: Tensor, g: Tensor, slots: Slots) -> tuple[Tensor, Tensor]:
        """`n_all` [A, D] is n with the halo."""
        n_j = take(n_all, slots.neighbor)
        return self.node_update(n, self.node_terms(n, n_all, n_j, g, slots)), self.next_edges(n, n_j, g, slots)

    def node_terms(self, n: Tensor, n_all: Tensor, n_j: Tensor, g: Tensor, slots: Slots) -> list[Tensor]:
        config, share = self.config, slots.w / cast(int, self.config.nsel)
        terms, mixed = ([], [n]) if self.node_self is None else ([self.act(self.node_self(n))], [])
        if self.convolution and config.g1_out_conv:
            terms.append((self.convolution(share * g) * n_j).sum(1))
        elif self.convolution:
            mixed.append((share * g * take(self.convolution(n_all), slots.neighbor)).sum(1))
        for z, is_on in ((g, config.update_g1_has_grrg), (n_j, config.update_g1_has_drrd)):
            if is_on:
                mixed.append(symmetrised(first_moment(z, slots, config), config.axis_neuron))
        terms.append(self.act(self.node_mix(torch.cat(mixed, dim=1))))
        if self.node_attention:
            terms.append(self.node_attention(n, n_j, slots))
        return terms

    def next_edges(self, n: Tensor, n_j: Tensor, g: Tensor, slots: Slots) -> Tensor:
        if self.edge_self is None:
            return g
        terms = [self.act(self.edge_self(g))]
        if self.node_product:
            terms.append(slots.w * self.node_product(n[:, None] * n_j))
        if self.edge_attention:
            terms.append(self.edge_attention(g, slots))
        return self.edge_update(g, terms)

"""The DPA-1 descriptors se_atten and se_atten_v2 (Zhang et al., npj Comput. Mater. 2024)."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from ....runtime.declarations import NeighborList
from ...graph.graph import Graph
from ...graph.layout import masked, take
from ...nn.layers import LayerNorm, Linear, Maker, softmax_among_slots, unit
from ...nn.lookup import Lookup
from ..base import EXCLUDED_PAIR_JUMPS, DescriptorConfig, Jump, NeighborCounts, TotalSel, resolved
from ..parts.slots import Slots
from ..parts.tensorflow_rules import AttentionRules
from ..parts.two_body import ORDER_DEPENDENT, TwoBody
from ..parts.type_embedding import TypedConfig, TypedDescriptor
from ..se_e2_a.descriptor import EmbeddingConfig, contract


class DPA1Config(TypedConfig, EmbeddingConfig):
    ALIASES: ClassVar[Mapping[str, str]] = {**EmbeddingConfig.ALIASES, "smooth_type_embdding": "smooth_type_embedding"}
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {"attn_mask": (False,), "lmax": (1, None)}

    sel: TotalSel = Field("auto", description="Slots for neighbours of all types")
    set_davg_zero: bool = Field(True, description="False by default in se_atten_v2")
    tebd_dim: PositiveInt = Field(8, description="Width of the type embedding")
    tebd_input_mode: Literal["concat", "strip"] = Field("concat", description="Always strip in se_atten_v2")
    stripped_type_embedding: bool | None = Field(None, description="An older way to give tebd_input_mode")
    smooth_type_embedding: bool = Field(False, description="Always true in se_atten_v2")
    attn_layer: NonNegativeInt = 2
    attn: PositiveInt = Field(128, description="Width of queries, keys and values")
    attn_dotr: bool = True
    normalize: bool = True
    scaling_factor: PositiveFloat = 1.0
    temperature: float | None = None
    ln_eps: PositiveFloat | None = None
    trainable_ln: bool = True
    empty_slots: bool = Field(True, description="Set by dpaot: false for pt-expt models, where such slots add nothing")
    tensorflow: AttentionRules | None = Field(None, description="Set by dpaot for a model from a TensorFlow graph")

    @model_validator(mode="after")
    def _settle_modes(self) -> Self:
        if self.stripped_type_embedding is not None:
            self.tebd_input_mode = "strip" if self.stripped_type_embedding else "concat"
            self.stripped_type_embedding = None
        if self.type == "se_atten_v2":
            given = self.model_fields_set
            for key, forced in (("tebd_input_mode", "strip"), ("smooth_type_embedding", True)):
                if key in given and getattr(self, key) != forced:
                    raise ValueError(f"se_atten_v2 always has {key} {forced}; leave the key out, or use se_atten")
                setattr(self, key, forced)
            self.set_davg_zero = self.set_davg_zero and "set_davg_zero" in given
        strip = self.tebd_input_mode == "strip"
        if self.empty_slots and not (self.set_davg_zero or self.tensorflow or (strip and self.smooth_type_embedding)):
            raise ValueError(ORDER_DEPENDENT)
        if self.type_embedding:
            self.tebd_dim = self.type_embedding.neuron[-1]
        if self.tensorflow:
            self.tensorflow.check_tables(int(strip), self.neuron[-1])
        return self

    @property
    def unit_floor(self) -> float:
        return 1e-6 if self.tensorflow else 1e-12

    def with_sel(self, counts: NeighborCounts) -> Self:
        return self.model_copy(update={"sel": resolved(self.sel, counts, self.rcut)})

    def jumps(self) -> list[Jump]:
        found = []
        if self.attn_layer and not self.smooth_type_embedding:
            remedy = "set descriptor.smooth_type_embedding to true, or use se_atten_v2"
            found.append(Jump("a neighbour crosses the cutoff", remedy))
        if self.exclude_types and not self.set_davg_zero:
            found.append(EXCLUDED_PAIR_JUMPS)
        return found


class Attention(nn.Module):
    """Mixes the edges of each centre."""

    def __init__(self, config: DPA1Config, n_slots: int, make: Maker) -> None:
        super().__init__()
        self.config, self.n_slots = config, n_slots
        self.scale = (config.attn * config.scaling_factor) ** -0.5 if config.temperature is None else config.temperature
        self.project = Linear(config.neuron[-1], 3 * config.attn, make)
        self.output = Linear(config.attn, config.neuron[-1], make)
        self.norm = LayerNorm(config.neuron[-1], config.ln_eps, config.trainable_ln, make)

    def forward(self, G: Tensor, slots: Slots, gate: Tensor | float) -> Tensor:
        """G is [N, K, M]; `gate` [N, K, K] multiplies the weights after the softmax."""
        assert self.project.bias is not None
        blocks = zip(self.project.matrix.chunk(3, dim=1), self.project.bias.chunk(3), strict=True)
        query, key, value = (G @ W + b for W, b in blocks)
        if self.config.normalize:
            query, key, value = (unit(each, self.config.unit_floor) for each in (query, key, value))
        logits, filled = self.scale * (query @ key.mT), slots.filled[:, None]
        if self.config.smooth_type_embedding:
            logits = (logits + 20) * slots.w * slots.w.mT
        if self.config.smooth_type_embedding and self.config.empty_slots:
            weights = softmax_among_slots(logits, filled, self.n_slots)
        else:
            weights = torch.where(filled, logits, torch.finfo(logits.dtype).min).softmax(-1)
        return self.norm(G + self.output((weights * gate) @ value))

    def of_empty_slot(self, P: Tensor) -> Tensor:
        return self.norm(P + self.output(P.new_zeros(self.config.attn)))  # it attends to nothing


class DPA1(TypedDescriptor):
    Config = DPA1Config
    NAME = "dpa1"

    def __init__(self, config: DPA1Config, type_map: list[str]) -> None:
        assert isinstance(config.sel, int)
        make = config.maker()
        n_products = config.neuron[-1] * config.axis_neuron
        super().__init__(config, type_map, config.tebd_dim, n_products, make, config.type_embedding)
        self.n_axes = config.neuron[-1]
        smooth, rules = config.smooth_type_embedding, config.tensorflow
        self.masks_self = bool(rules and rules.masks_self)
        self.excluded_attend = bool(rules and rules.excluded_attend)
        self.two_body = TwoBody(config, self.n_types, config.sel, config.env_protection, smooth, make, rules)
        self.layers = nn.ModuleList(Attention(config, config.sel, make) for _ in range(config.attn_layer))

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        slots, Y = self.two_body.slots(graph), self.type_embedding()
        if self.excluded_attend:
            slots.X = masked(slots.X, ~take(self.excluded.flatten(), slots.t * self.n_types + slots.u))
        G, P = self.two_body.embed(slots.X[..., :1], slots.w, slots.t, slots.u, Y), self.empty_slot(Y)
        gate = self.gate(slots) if self.layers else 1.0
        for layer in self.layers:
            assert isinstance(layer, Attention)
            G, P = layer(G, slots, gate), None if P is None else layer.of_empty_slot(P)
        D, B = contract(self.two_body.moments(graph, slots, G, P), self.config.axis_neuron)
        return self.with_own_type(D, take(Y, graph.center_types)), B

    def empty_slot(self, Y: Tensor) -> Tensor | None:
        return self.two_body.empty_slot(Y) if self.config.empty_slots else None

    def gate(self, slots: Slots) -> Tensor | float:
        """w_e w_f if smooth, times the cosine between the two edges with attn_dotr."""
        factor = slots.w if self.config.smooth_type_embedding else None
        if self.config.attn_dotr:
            factor = self.directions(slots.X[..., 1:]) * (1 if factor is None else factor)
        gate = 1.0 if factor is None else factor @ factor.mT
        if self.masks_self:
            gate = gate * (slots.edge[:, :, None] != slots.edge[:, None]).to(slots.X.dtype)
        return gate

    def directions(self, vectors: Tensor) -> Tensor:
        directions = unit(vectors, self.config.unit_floor)
        if not self.config.env_protection:
            return directions
        # The partner of a zero spin has no direction, and `unit` a slope of 1 / floor there.
        return directions * (vectors.square().sum(-1, keepdim=True) > 0).to(vectors.dtype)

    def lists(self) -> list[NeighborList]:
        config = self.config
        left_out = [] if self.excluded_attend else config.exclude_types
        return [
            NeighborList("edges", config.rcut, cap=[config.sel], n_counts=1),
            NeighborList(TwoBody.LIST, config.rcut, "slots", left_out),
        ]

    def select_types(self, kept: list[int]) -> tuple[DescriptorConfig, dict[str, Tensor]]:
        config, weights = super().select_types(kept)
        if isinstance(self.two_body.net, Lookup):
            weights["two_body.type_table"] = self.two_body.type_table[kept][:, [*kept, -1]]
        return config, weights

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        self.two_body.fit_statistics(graphs)

"""The keys of DPA-4."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ...schema import FullPrecision
from ..base import NeighborCounts, TotalSel
from ..parts.charge_spin import ChargeSpinKeys

NAMES = ("dpa4", "DPA4", "SeZM", "sezm")
DEFAULT_SEL = 256
NEEDS_DESCRIPTOR = "the model type dpa4 and the fitting net dpa4_ener need the dpa4 descriptor"
Degree = Annotated[int, Field(ge=0, le=10)]
_ForEachPlace = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value] * 3)


def default_width(channels: int) -> int:
    """Of a gated layer: 8/3 of the channels, rounded up to a multiple of 32."""
    return 32 * -(-channels // 12)


class DPA4Config(ChargeSpinKeys):
    DIVIDES_BY_SEL: ClassVar[bool] = False
    TAKES_PARTNERS: ClassVar[bool] = False
    ALIASES: ClassVar[Mapping[str, str]] = {"so2_layers": "mixing_layers"}
    IGNORED: ClassVar[Collection[str]] = ("random_gamma",)
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **dict.fromkeys(("mlp_bias", "layer_scale", "so2_norm", "edge_cartesian"), (False,)),
        **dict.fromkeys(("node_wise_s2", "node_wise_so3", "message_node_s2"), (False,)),
        **dict.fromkeys(("atten_f_mix", "atten_v_proj", "atten_o_proj"), (False,)),
        **dict.fromkeys(("node_cartesian", "so2_attn_res", "full_attn_res", "block_attn_res"), ("none",)),
        **dict.fromkeys(("use_env_seed", "glu_activation"), (True,)),
        **dict.fromkeys(("extra_node_l", "env_protection"), (0,)),
        "basis_type": ("bessel",),
        "activation_function": ("silu",),
        "readout_layers": (1,),
        "sandwich_norm": ([False, True, True, False],),
        "s2_activation": ([False, True],),
        "lebedev_quadrature": (True, [True, True]),
        "exclude_types": ([],),
    }

    type: Annotated[str, BeforeValidator(lambda name: "dpa4")]
    rcut: PositiveFloat = Field(6.0, description="In Angstrom")
    sel: TotalSel = Field(DEFAULT_SEL, description="Matters only in an imported model whose model.type is standard")
    env_exp: tuple[PositiveInt, PositiveInt] = Field((7, 5), description="Orders of the envelopes of basis and edge")
    channels: PositiveInt = 64
    n_radial: PositiveInt = 16
    radial_mlp: list[NonNegativeInt] = Field([0], description="Hidden widths of the radial net; 0 means channels")
    edge_norm: bool = True
    lmax: Degree = 3
    n_blocks: PositiveInt = 3
    l_schedule: list[Degree] | None = Field(None, min_length=1, description="Each block's degree; overrides lmax")
    mmax: NonNegativeInt | None = Field(1, description="The highest order on an edge; null means all")
    m_schedule: list[NonNegativeInt] | None = Field(None, description="Each block's order; overrides mmax")
    kmax: NonNegativeInt = Field(1, description="The highest frame order on SO(3) grids")
    mixing_layers: PositiveInt = Field(4, description="SO(2) layers in each convolution")
    radial_so2_mode: Literal["degree_channel", "none"] = "degree_channel"
    radial_so2_rank: NonNegativeInt = 1
    n_focus: PositiveInt = Field(1, description="Parallel streams in each convolution")
    focus_dim: NonNegativeInt = Field(0, description="Width of a stream; 0 means channels")
    n_atten_head: PositiveInt = 1
    message_node_so3: bool = False
    ffn_neurons: NonNegativeInt = Field(0, description="0 means 8/3 of channels, rounded up to a multiple of 32")
    ffn_blocks: PositiveInt = 1
    ffn_so3_grid: bool = False
    grid_branch: Annotated[tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt], _ForEachPlace] = Field(
        (0, 0, 0), description="One value, or [unused, message product, feed-forward units]"
    )
    grid_mlp: Annotated[tuple[bool, bool, bool], _ForEachPlace] = Field((False,) * 3, description="As grid_branch")
    so3_readout: Literal["none", "glu", "mlp"] = "none"
    eps: PositiveFloat = 1e-7
    precision: FullPrecision = "float32"
    use_amp: bool = Field(True, description="Train the blocks of a float32 model in bfloat16 on a GPU")

    @field_validator("edge_norm", mode="before")
    @classmethod
    def _one_switch(cls, value: Any) -> Any:
        if isinstance(value, list):
            raise ValueError("a list, as DeePMD-kit has after 3.2, is not implemented in dpaot; give true or false")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        degrees, orders = self.degrees, self.orders
        rules = {
            "l_schedule must not increase": degrees == sorted(degrees, reverse=True),
            "m_schedule needs an entry for each block": len(orders) == len(degrees),
            "m_schedule must not exceed the degree of its block": all(map(int.__le__, orders, degrees)),
            "kmax must not exceed the degree of the first block": self.kmax <= degrees[0],
            "n_atten_head must divide the width of a stream": self.stream_width % self.n_atten_head == 0,
            "radial_so2_rank 0 is not implemented in dpaot": self.radial_so2_rank or self.radial_so2_mode == "none",
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise ValueError(broken[0])
        return self

    @property
    def cutoff(self) -> float:
        return self.rcut

    @property
    def degrees(self) -> list[int]:
        return self.l_schedule or [self.lmax] * self.n_blocks

    @property
    def orders(self) -> list[int]:
        if self.m_schedule is not None:
            return self.m_schedule
        return [degree if self.mmax is None else min(degree, self.mmax) for degree in self.degrees]

    @property
    def stream_width(self) -> int:
        return self.focus_dim or self.channels

    @property
    def hidden_width(self) -> int:
        return self.ffn_neurons or default_width(self.channels)

    def check_model(self, model: Any) -> None:
        if model.kind != "energy":
            raise ValueError(f"a {model.fitting_net.type} head on the dpa4 descriptor is not implemented in dpaot")
        for key in ("pair_exclude_types", "atom_exclude_types"):
            if getattr(model, key):
                raise ValueError(f"'{key}' with the dpa4 descriptor is not implemented in dpaot")

    def with_sel(self, counts: NeighborCounts) -> Self:
        return self if isinstance(self.sel, int) else self.model_copy(update={"sel": DEFAULT_SEL})

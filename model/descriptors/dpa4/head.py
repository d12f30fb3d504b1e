"""DPA-4's own energy head, a gated net."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, NonNegativeInt
from torch import Tensor, nn
from torch.nn.functional import silu

from ...graph.graph import Groups
from ...heads.energy import EnergyConfig, EnergyHead
from ...nn.activations import ActivationName
from ...nn.layers import Linear, Maker
from ...nn.mlp import random_source
from ...schema import FullPrecision
from ..base import DescriptorConfig
from .config import NEEDS_DESCRIPTOR, DPA4Config, default_width


class GatedLayer(nn.Module):
    def __init__(self, n_in: int, n_out: int, make: Maker) -> None:
        super().__init__()
        self.linear = Linear(n_in, 2 * n_out, make)

    def forward(self, x: Tensor) -> Tensor:
        value, gate = self.linear(x).chunk(2, dim=1)
        return value * silu(gate)


class GatedNet(nn.Module):
    n_nets = 1

    def __init__(self, widths: Sequence[int], make: Maker) -> None:
        super().__init__()
        self.hidden = nn.Sequential(*(GatedLayer(n_in, n_out, make) for n_in, n_out in pairwise(widths)))
        self.last = Linear(widths[-1], 1, make, bias=False)

    def forward(self, x: Tensor, groups: Groups | None = None, without_last: bool = False) -> Tensor:
        return self.hidden(x) if without_last else self.last(self.hidden(x))


class GatedConfig(EnergyConfig):
    IGNORED: ClassVar[Collection[str]] = (*EnergyConfig.IGNORED, "resnet_dt")
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        **dict.fromkeys(("numb_fparam", "numb_aparam", "dim_case_embd"), (0,)),
        **dict.fromkeys(("case_film_embd", "use_aparam_as_mask", "tensorflow"), (False,)),
        "default_fparam": (None,),
        "atom_ener": ([],),
        "activation_function": ("silu",),
    }

    type: Annotated[str, BeforeValidator(lambda name: "dpa4_ener")]
    neuron: list[NonNegativeInt] = Field([0], description="Hidden widths; 0 means as the descriptor's ffn_neurons 0")
    activation_function: ActivationName = "silu"
    precision: FullPrecision = "float32"

    def check_descriptor(self, descriptor: DescriptorConfig) -> None:
        if not isinstance(descriptor, DPA4Config):
            raise ValueError(NEEDS_DESCRIPTOR)


class GatedHead(EnergyHead):
    Config = GatedConfig

    def make_net(self, n_nets: int, n_features: int, n_out: int) -> GatedNet:
        widths = [n_features, *(width or default_width(n_features) for width in self.config.neuron)]
        return GatedNet(widths, Maker(self.dtype, random_source(self.config.seed)))

"""Low-rank adaptation (Hu et al., 2021): the large matrices stay fixed, and small corrections to them are trained."""

import re

from pydantic import Field, PositiveFloat
from torch import Tensor, nn

from ...nn.layers import Maker
from ...nn.mlp import random_source
from ...schema import Section
from .descriptor import DPA4
from .layers import Init

# Names of the descriptor's weights. Those that match neither stay as they are.
CORRECTED = re.compile(r"\.(mix_in\.weight|mix_out\.weight|W_1|W_2|W0|UV\.\d+)$")
TRAINED = re.compile(
    r"^spin\.|^edges\.net\.|^seed\.W[a-e]$|\.(Wq|Wk|W_radial|w_logit|zeta|w_gate|w_focus|log_scale|log_shift|gain|bias)$"
)


class LoraConfig(Section):
    rank: int = Field(ge=1, le=1024, description="Of each correction")
    alpha: PositiveFloat | None = Field(None, description="Corrections are scaled by alpha / rank; by default the rank")


def correction(down: Tensor, up: Tensor, scale: float) -> Tensor:
    """[..., in, out] from down [..., R, in] and up [..., out, R]."""
    return scale * (up @ down).mT


class Factors(nn.Module):
    def __init__(self, weight: Tensor, rank: int, init: Init) -> None:
        super().__init__()
        *degrees, n_in, n_out = weight.shape
        self.down = init.normal(*degrees, rank, n_in, std=rank**-0.5)
        self.up = init.constant(0, *degrees, n_out, rank)


class Lora(nn.Module):
    def __init__(self, config: LoraConfig, descriptor: DPA4) -> None:
        super().__init__()
        self.scale = (config.alpha or config.rank) / config.rank
        weights = {name: weight for name, weight in descriptor.named_parameters() if CORRECTED.search(name)}
        init = Init(Maker(descriptor.edges.omega.dtype, random_source(descriptor.config.seed)))
        self.names = list(weights)
        self.factors = nn.ModuleList(Factors(weight, config.rank, init) for weight in weights.values())

    def forward(self, descriptor: DPA4) -> dict[str, Tensor]:
        """The corrected weights, by their names."""
        corrected = {}
        for name, factors in zip(self.names, self.factors, strict=True):
            assert isinstance(factors, Factors)
            owner, _, own_name = name.rpartition(".")
            weight = getattr(descriptor.get_submodule(owner), own_name)
            corrected[name] = weight + correction(factors.down, factors.up, self.scale)
        return corrected

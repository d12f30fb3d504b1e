"""The keys of DPA-4C, and the widths that follow from them."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from ...schema import FullPrecision
from ..parts.charge_spin import ChargeSpinKeys

NAMES = "dpa4c", "DPA4C"
# For each number of channels: those of degrees 1 and 2.
_ANGULAR_CHANNELS = {8: (4, 4), 16: (4, 4), 32: (8, 4), 64: (8, 4), 128: (16, 8)}
MOST_ANGULAR_CHANNELS = 16  # what the fused program has room for


class DPA4CConfig(ChargeSpinKeys):
    DIVIDES_BY_SEL: ClassVar[bool] = False
    TAKES_PARTNERS: ClassVar[bool] = False
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        "env_protection": (None, 0),
        "n_blocks": (None, 1),
        "use_spin": (None, False, []),
    }

    rcut: PositiveFloat = 6.0
    channels: Literal[8, 16, 32, 64, 128] = 32
    lmax: Literal[2, 3, 4] = Field(2, description="The highest degree of the moments")
    basis_type: Literal["bessel", "gaussian", "gaussian/fix"] = Field(
        "bessel", description="With `/fix`, the centres are not trained"
    )
    n_radial: PositiveInt = 16
    radial_modes: int = Field(0, ge=0, le=64, description="Further curves in r, which each pair of types mixes in")
    angular_channels: list[PositiveInt] | None = Field(
        None, description="Those of each degree from 1 to lmax, at most 16. By default they follow from `channels`"
    )
    angular_probes: list[PositiveInt] | None = Field(
        None, description="For each of those degrees, the mixtures of its channels in the cubic and quartic invariants"
    )
    precision: FullPrecision = "float32"

    @model_validator(mode="before")
    @classmethod
    def _has_one_cutoff_and_no_cap(cls, given: Any) -> Any:
        if isinstance(given, dict) and "sel" in given:
            raise ValueError("dpa4c has no 'sel', as it uses every neighbour; leave it out")
        if isinstance(given, dict) and isinstance(given.get("rcut"), list):
            raise ValueError("a list for 'rcut' is not implemented in dpaot; give one number")
        return given

    @model_validator(mode="after")
    def _has_widths_that_nest(self) -> Self:
        for key in ("angular_channels", "angular_probes"):
            if (given := getattr(self, key)) is not None and len(given) != self.lmax:
                raise ValueError(f"'{key}' needs a number for each degree from 1 to lmax, so {self.lmax} of them")
        most = min(self.channels, MOST_ANGULAR_CHANNELS)
        if any(lower < higher for lower, higher in pairwise([most, *self.widths[1:]])):
            raise ValueError(
                f"'angular_channels' must start at {most} or less, the smaller of 'channels' and "
                f"{MOST_ANGULAR_CHANNELS}, and must not rise with the degree"
            )
        if any(probes > width for probes, width in zip(self.probes, self.widths, strict=True)):
            raise ValueError(f"'angular_probes' must not exceed the channels of each degree, {self.widths[1:]}")
        return self

    @property
    def cutoff(self) -> float:
        return self.rcut

    @property
    def widths(self) -> list[int]:
        """C_l: the channels of each degree from 0 to lmax."""
        usual = [*_ANGULAR_CHANNELS[self.channels], 1, 1][: self.lmax]
        return [self.channels, *(self.angular_channels or usual)]

    @property
    def probes(self) -> list[int]:
        """K_l: the mixtures of those channels that enter the cubic and quartic invariants. Degree 0 has none."""
        usual = [self.widths[2], min(self.widths[2], 2), 1, 1][: self.lmax]
        return [0, *(self.angular_probes or usual)]

    @property
    def radial_width(self) -> int:
        return 8 * math.ceil(self.channels / 3)

    @property
    def pair_width(self) -> int:
        return 8 * math.ceil(2 * self.channels / 3)

    def check_model(self, model: Any) -> None:
        if model.kind != "energy":
            raise ValueError(f"a {model.fitting_net.type} head on the dpa4c descriptor is not implemented in dpaot")
        if model.use_srtab:
            raise ValueError("'use_srtab' with the dpa4c descriptor is not implemented in dpaot; use model.zbl")

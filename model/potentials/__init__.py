"""Potentials, by their `type` in the config."""

from typing import Any

from pydantic import SerializeAsAny, field_validator

from ..descriptors.dpa4.config import NAMES as DPA4_NAMES
from ..descriptors.dpa4.potential import DPA4Potential
from ..descriptors.dpa4.potential_config import without_inner_potential
from ..descriptors.dpa4.starter import DPA4Starter
from ..descriptors.dpa4c.presets import with_preset_applied
from ..extrapolation.grade import KEY as GRADE_KEY
from ..extrapolation.grade import Grade
from ..plain_data import Keys
from ..potential import POTENTIALS, Potential
from ..potential_config import PotentialConfig
from ..schema import Section, by_type, parse
from .fitted.potential import Fitted
from .fitted.starter import FittedStarter
from .linear.potential import Linear
from .linear.starter import LinearStarter
from .spin.starter import VirtualSpinStarter
from .spin.virtual import VirtualSpin
from .starter import Starter

POTENTIALS.update({"standard": Fitted, **dict.fromkeys(DPA4_NAMES, DPA4Potential), "linear_ener": Linear})
POTENTIALS["spin"] = VirtualSpin  # inputs call it standard, and give it a section `spin`
# For those that need more than the plain one.
STARTERS: dict[type[Potential], type[Starter]] = {
    DPA4Potential: DPA4Starter,
    Fitted: FittedStarter,
    Linear: LinearStarter,
    VirtualSpin: VirtualSpinStarter,
}


def in_one_spelling(section: Any) -> Any:
    """A plain `model` section, with what has two spellings in the first."""
    if not isinstance(section, dict):
        return section
    section = without_inner_potential(with_preset_applied(section))
    return section | {"type": "spin"} if type_of(section) == "spin" else section


def type_of(section: Keys, default: str = "standard") -> Any:
    """Of a plain `model` section."""
    name = section.get("type", default)
    return "spin" if name == "standard" and section.get("spin") is not None else name


def model_by_type(section: Any) -> PotentialConfig:
    """For a validator; `parse_model` words the errors."""
    return by_type(in_one_spelling(section), {name: kind.Config for name, kind in POTENTIALS.items()}, "standard")


class WithModel(Section):
    """A document that has a `model` section."""

    model: SerializeAsAny[PotentialConfig]

    @field_validator("model", mode="before")
    @classmethod
    def _by_type(cls, section: Any) -> PotentialConfig:
        return model_by_type(section)


def parse_model(section: Any, source: str) -> PotentialConfig:
    """`source` begins each message."""
    return parse(WithModel, {"model": section}, source).model


def build(config: PotentialConfig, capped: bool = False, min_distance: float | None = None) -> Potential:
    """A stored config may bring a grade, which holds once the model has the weights that it was fitted for."""
    info = dict(config.info)
    stored = info.pop(GRADE_KEY, None)
    if stored is None:
        return POTENTIALS[config.type](config, capped, min_distance)
    model = POTENTIALS[config.type](config.model_copy(update={"info": info}), capped, min_distance)
    model.grade = Grade.from_plain(stored)
    return model


def starter_of(name: object) -> type[Starter]:
    """For a `type` as an input gives it. An unknown one is left for the parser to report."""
    kind = POTENTIALS.get(str(name or "standard"), Potential)
    return next((STARTERS[base] for base in kind.__mro__ if base in STARTERS), Starter)

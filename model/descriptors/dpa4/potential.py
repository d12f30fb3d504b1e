"""The model type `dpa4`: the DPA-4 descriptor and its own head, with the defaults that DeePMD-kit gives them."""

from typing import Any, ClassVar, Self

from pydantic import model_validator

from ...potentials.fitted.config import FittedConfig
from ...potentials.fitted.potential import Fitted
from .config import NEEDS_DESCRIPTOR, DPA4Config


class DPA4PotentialConfig(FittedConfig):
    FROZEN_SUFFIX: ClassVar[str | None] = ".pt2"

    enable_tf32: bool = True

    @model_validator(mode="before")
    @classmethod
    def _with_default_parts(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        completed = given | {"type": "dpa4"}
        for key, kind in (("descriptor", "dpa4"), ("fitting_net", "dpa4_ener")):
            part = given.get(key, {})
            completed[key] = {"type": kind} | part if isinstance(part, dict) else part
        return completed

    @model_validator(mode="after")
    def _has_its_descriptor(self) -> Self:
        if not isinstance(self.descriptor, DPA4Config):
            raise ValueError(NEEDS_DESCRIPTOR)
        return self


class DPA4Potential(Fitted):
    Config = DPA4PotentialConfig
    center_share = 0.5

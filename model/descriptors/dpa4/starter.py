"""How a run with low-rank adaptation or new spins gets its model."""

import warnings
from collections.abc import Callable

from ...potential import Potential
from ...potential_config import PotentialConfig
from ...potentials.fitted.potential import Fitted
from ...potentials.fitted.starter import FittedStarter
from ...potentials.starter import Earlier, Load
from .lora import TRAINED
from .potential import DPA4Potential
from .potential_config import DPA4PotentialConfig


class DPA4Starter(FittedStarter):
    """A restart goes on with its corrections. Any other run adds them to the weights, and may begin new ones."""

    def __init__(self, earlier: Earlier | None, say: Callable[[str], None], load: Load) -> None:
        if earlier and earlier.mode != "restart":
            earlier.model = _dpa4(earlier.model).merged()
        super().__init__(earlier, say, load)

    def adopt(self, wanted: PotentialConfig) -> Fitted:
        assert self.earlier is not None
        assert isinstance(wanted, DPA4PotentialConfig)
        if wanted.lora and (added := self.earlier.donors(wanted.type_map)):
            raise ValueError(
                f"model.lora keeps the type embedding fixed, so the model could not learn {', '.join(added)}, "
                f"which {self.earlier.path} lacks; leave lora out"
            )
        if self.earlier.mode != "restart":
            return self._adopt_with_spin(wanted.model_copy(update={"lora": None})).with_lora(wanted.lora)
        model, stored = _dpa4(super().adopt(wanted)), _dpa4(self.earlier.model)
        if model.lora and stored.lora:
            model.lora.load_state_dict(stored.lora.state_dict())
        return model

    def _adopt_with_spin(self, wanted: DPA4PotentialConfig) -> DPA4Potential:
        """Fine-tuning may give spins to a model that has no magnetic type."""
        assert self.earlier is not None
        stored = _dpa4(self.earlier.for_types(wanted.type_map)).config.spin
        if wanted.spin and self.earlier.mode == "finetune" and not (stored and stored.magnetic_types):
            return _dpa4(super().adopt(wanted.model_copy(update={"spin": stored}))).with_spin(wanted.spin)
        if not wanted.spin or not stored:
            return _dpa4(super().adopt(wanted))

        # An added element begins as a copy of another, but the input says whether it is magnetic.
        added = self.earlier.donors(wanted.type_map)
        by_type = zip(wanted.type_map, stored.use_spin, wanted.spin.use_spin, strict=True)
        compared = wanted.spin.model_copy(
            update={"use_spin": [old if name in added else new for name, old, new in by_type]}
        )
        model = _dpa4(super().adopt(wanted.model_copy(update={"spin": compared})))
        return model.rebuilt(model.config.model_copy(update={"spin": wanted.spin}))

    def finish(self, model: Potential) -> None:
        super().finish(model)
        model = _dpa4(model)
        if model.lora is None:
            return
        if self.earlier is None:
            message = "model.lora keeps most weights of this new model at their random values; it is for --finetune"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        model.lora.requires_grad_(model.config.descriptor.trainable)
        for name, weight in model.descriptor.named_parameters():
            if not TRAINED.search(name):
                weight.requires_grad_(False)


def _dpa4(model: Potential) -> DPA4Potential:
    assert isinstance(model, DPA4Potential)
    return model

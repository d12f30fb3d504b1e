"""How a run with low-rank adaptation gets its model."""

import warnings
from collections.abc import Callable

from ...potential import Potential, PotentialConfig
from ...potentials.fitted.potential import Fitted
from ...potentials.fitted.starter import FittedStarter
from ...potentials.starter import Earlier, Load
from .lora import TRAINED
from .potential import DPA4Potential, DPA4PotentialConfig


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
            return _dpa4(super().adopt(wanted.model_copy(update={"lora": None}))).with_lora(wanted.lora)
        model, stored = _dpa4(super().adopt(wanted)), _dpa4(self.earlier.model)
        if model.lora and stored.lora:
            model.lora.load_state_dict(stored.lora.state_dict())
        return model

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

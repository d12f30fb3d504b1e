"""The sections of a multi-task input. Its references are gone by the time that it is parsed; see layout.py."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, SerializeAsAny, model_validator

from ...plain_data import Keys, section_at
from ...potential_config import PotentialConfig
from ...potentials import model_by_type
from ...schema import Section, by_type, parse
from ..step.loss import LOSSES, LossConfig
from .config import Input, Recipe, RunOptions, TaskData, TaskSettings, TrainingConfig


def is_multitask(document: Keys) -> bool:
    return section_at(document, "model").get("model_dict") is not None


def without_comments(by_name: Any) -> Any:
    """YAML takes a name such as 2024 for a number."""
    if not isinstance(by_name, dict):
        return {} if by_name is None else by_name
    return {str(name): entry for name, entry in by_name.items() if not str(name).startswith("_")}


_by_head = BeforeValidator(without_comments)
_Model = Annotated[SerializeAsAny[PotentialConfig], BeforeValidator(model_by_type)]
_Loss = Annotated[SerializeAsAny[LossConfig], BeforeValidator(lambda section: by_type(section, LOSSES, "ener"))]


def _refuse_single_task_keys(given: Any, keys: Collection[str], replacement: str) -> None:
    for key in keys if isinstance(given, dict) else ():
        if key in given:
            raise ValueError(f"'{key}' is for single-task inputs; with model_dict, give {replacement}")


class MultiTrainingConfig(RunOptions):
    data_dict: Annotated[dict[str, TaskData], _by_head] = Field(
        description="For each head, its `training_data` and perhaps `validation_data`"
    )
    model_prob: Annotated[dict[str, NonNegativeFloat], _by_head] = Field(
        {}, description="A weight for each head; by default its number of systems"
    )
    num_epoch_dict: Annotated[dict[str, PositiveFloat], _by_head] = Field(
        {}, description="The epochs of each head, instead of numb_steps and model_prob"
    )

    @model_validator(mode="before")
    @classmethod
    def _by_head_alone(cls, given: Any) -> Any:
        _refuse_single_task_keys(given, TaskData.model_fields, "it for each head in data_dict")
        spellings = [key for key, target in TrainingConfig.ALIASES.items() if target == "numb_epoch"]
        _refuse_single_task_keys(given, ["numb_epoch", *spellings], "num_epoch_dict or numb_steps")
        return given

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.numb_steps is None) == (not self.num_epoch_dict):
            raise ValueError("give either numb_steps or num_epoch_dict")
        if self.num_epoch_dict and self.model_prob:
            raise ValueError("num_epoch_dict sets how often each head is drawn; leave model_prob out")
        if self.model_prob and not any(self.model_prob.values()):
            raise ValueError("model_prob gives every head a weight of 0")
        return self

    def data_by_task(self) -> dict[str, TaskData]:
        return self.data_dict

    def steps(self, epoch_lengths: Mapping[str, int]) -> int:
        if self.numb_steps is not None:
            return self.numb_steps
        return math.ceil(sum(self._steps_by_task(epoch_lengths).values()))

    def weights(self, epoch_lengths: Mapping[str, int], n_systems: Mapping[str, int]) -> Mapping[str, float]:
        return self._steps_by_task(epoch_lengths) or self.model_prob or n_systems

    def _steps_by_task(self, epoch_lengths: Mapping[str, int]) -> dict[str, float]:
        return {name: epochs * epoch_lengths[name] for name, epochs in self.num_epoch_dict.items()}


class Heads(Section):
    model_dict: dict[str, _Model]

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        meanings = {name: f"the name of the head {name}" for name in self.model_dict}
        for name, config in self.model_dict.items():
            for alias in config.model_branch_alias:
                if alias in meanings:
                    raise ValueError(
                        f"model_branch_alias of the head {name} has '{alias}', which is {meanings[alias]}; remove it"
                    )
                meanings[alias] = f"an alias of the head {name} already"
        return self


class MultiInput(Recipe):
    model: Heads
    loss_dict: Annotated[dict[str, _Loss], _by_head]
    training: MultiTrainingConfig

    @model_validator(mode="before")
    @classmethod
    def _has_no_common_loss(cls, given: Any) -> Any:
        _refuse_single_task_keys(given, ["loss"], "one for each head in loss_dict")
        return given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        options = self.training
        self._check_names("loss_dict", self.loss_dict)
        self._check_names("training.data_dict", options.data_dict)
        for key in ("model_prob", "num_epoch_dict"):
            if by_head := getattr(options, key):
                self._check_names(f"training.{key}", by_head)
        for name, task in self.tasks().items():
            task.check_loss(f"loss_dict.{name}")
        return self

    def _check_names(self, key: str, given: Collection[str]) -> None:
        heads = self.model.model_dict
        if unknown := [name for name in given if name not in heads]:
            raise ValueError(f"{key} names '{unknown[0]}', which is no head; model.model_dict has {', '.join(heads)}")
        if missing := [name for name in heads if name not in given]:
            raise ValueError(f"{key} must name every head, and lacks {', '.join(missing)}")

    def tasks(self) -> dict[str, TaskSettings]:
        return {
            name: TaskSettings(config, self.loss_dict[name], self.training.data_dict[name])
            for name, config in self.model.model_dict.items()
        }


def parse_input(document: Keys, source: str) -> Input | MultiInput:
    return parse(MultiInput, document, source) if is_multitask(document) else parse(Input, document, source)


def parse_options(document: Keys, source: str) -> RunOptions:
    """The `training` section alone."""
    kind = MultiTrainingConfig if is_multitask(document) else TrainingConfig
    return parse(kind, document.get("training"), source)

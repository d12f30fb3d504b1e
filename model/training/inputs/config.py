"""The training input: DeePMD-kit's input.json, or the same in YAML."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from ....runtime.host.warn import warn
from ...potential_config import PotentialConfig
from ...potentials import WithModel
from ...schema import Section, by_type
from ..step.loss import LOSSES, LossConfig
from ..step.optimizers import OPTIMIZERS, OptimizerConfig
from ..step.schedules import SCHEDULES, Schedule

SINGLE = ""  # the name of the one head of a single-task input
MAX_BATCH_FRAMES = 100_000
MAX_BATCH_ATOMS = 10_000_000
MAX_VALIDATION_BATCHES = 100_000


class DataConfig(Section):
    ALIASES: ClassVar[Mapping[str, str]] = {
        "auto_prob_style": "auto_prob",
        "sys_weights": "sys_probs",
        "numb_batch": "numb_btch",
        "forces_key": "force_key",
        "virials_key": "virial_key",
    }
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {
        "rglob_patterns": (None,),
        "min_pair_dist": (None, 0),
    }

    systems: Annotated[list[str], BeforeValidator(lambda paths: [paths] if isinstance(paths, str) else paths)] = Field(
        min_length=1, description="Folders, HDF5 groups, LMDB data sets or structure files"
    )
    batch_size: PositiveInt | list[PositiveInt] | str = Field(
        "auto", description="Frames per batch: a number, one per system, auto[:K], max:K, filter:K, mixed:K or mix:K"
    )
    auto_prob: str = Field("prob_sys_size", description="prob_uniform, prob_sys_size, or prob_sys_size;a:b:w;...")
    sys_probs: list[float] | None = Field(None, description="A weight for each system; negative ones share the rest")
    numb_btch: PositiveInt = Field(
        1, le=MAX_VALIDATION_BATCHES, description="Validation batches for each row of the learning curve"
    )
    energy_key: str | None = Field(None, description="The key of the energy in structure files, such as REF_energy")
    force_key: str | None = Field(None, description="The same for the forces")
    virial_key: str | None = Field(None, description="The same for the virial")
    stress_key: str | None = Field(None, description="The same for the stress, which gives the virial")

    def label_keys(self) -> dict[str, str]:
        """Those that are chosen, for `Request.label_keys`."""
        keys = {
            "energy": self.energy_key,
            "force": self.force_key,
            "virial": self.virial_key,
            "stress": self.stress_key,
        }
        return {quantity: key for quantity, key in keys.items() if key}

    @field_validator("batch_size", mode="before")
    @classmethod
    def _known_rule(cls, rule: Any) -> Any:
        if isinstance(rule, str) and len(rule) > 100:
            raise ValueError(f"'{rule[:20]}...' is too large; a batch has at most {MAX_BATCH_FRAMES} frames")
        if isinstance(rule, str) and rule.isdecimal():
            return int(rule)
        if isinstance(rule, str) and not re.fullmatch(r"auto|(auto|max|filter|mixed|mix):[1-9]\d*", rule):
            raise ValueError(f"'{rule}' is not a rule; use a number, auto, auto:K, max:K, filter:K, mixed:K or mix:K")
        return rule

    @field_validator("batch_size")
    @classmethod
    def _within_limit(cls, size: int | list[int] | str) -> int | list[int] | str:
        if isinstance(size, str):
            rule, _, number = size.partition(":")
            largest, counts_frames = int(number or 0), rule == "mixed"
        else:
            largest, counts_frames = max(size, default=0) if isinstance(size, list) else size, True
        limit, unit = (MAX_BATCH_FRAMES, "frames") if counts_frames else (MAX_BATCH_ATOMS, "atoms")
        if largest > limit:
            raise ValueError(f"{str(largest)[:20]} {unit} in a batch are past the limit of {limit}; lower it")
        return size


class TaskData(Section):
    """What one head is trained and validated on."""

    IGNORED: ClassVar[Collection[str]] = ("stat_file", "stat_file_mode")

    training_data: DataConfig
    validation_data: DataConfig | None = None


class TaskSettings(NamedTuple):
    model: PotentialConfig
    loss: LossConfig
    data: TaskData

    def check_loss(self, key: str) -> None:
        outputs = self.model.outputs
        if self.loss.suits(outputs):
            return
        suited = next((f"'{name}'" for name, loss in LOSSES.items() if loss.suits(outputs)), "of its own")
        has_spins = any(each.name == "spin" for each in self.model.inputs)
        model = "a spin model" if has_spins else f"a model whose output is the {self.model.kind}"
        instead = ", or else a section model.spin" if self.loss.type == "ener_spin" and not has_spins else ""
        raise ValueError(f"{model} needs {key}.type {suited}{instead}")


class RunOptions(Section):
    """The keys of `training` that single-task and multi-task inputs have in common."""

    ALIASES: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("stop_batch", "num_steps", "num_step", "numb_step"), "numb_steps"
    )
    IGNORED: ClassVar[Collection[str]] = (
        *TaskData.IGNORED,
        "time_training",
        "zero_stage",
        "numb_test",
        "profiling",
        "profiling_file",
        "enable_profiler",
    )
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {"acc_freq": (1,)}

    numb_steps: NonNegativeInt | None = None
    seed: NonNegativeInt | None = Field(None, description="Of the order of the data")
    disp_file: str = "lcurve.out"
    disp_freq: PositiveInt = 1000
    disp_training: bool = Field(True, description="Whether to validate and write the learning curve")
    disp_avg: bool = Field(False, description="Show training errors averaged since the last row")
    save_ckpt: str = "model.ckpt"
    save_freq: PositiveInt = 1000
    save_dir: str | None = Field(None, description="Folder for the numbered checkpoints")
    max_ckpt_keep: PositiveInt = 5
    ckpt_keep_ratio: float | None = Field(
        None, gt=0, lt=1, description="The share of the run's checkpoints to keep; overrides both other limits"
    )
    gradient_max_norm: NonNegativeFloat | None = Field(None, description="Clip the gradient to this 2-norm")
    enable_ema: bool = Field(False, description="Also keep and save a moving average of the weights")
    ema_decay: float = Field(0.999, ge=0, lt=1)
    ema_ckpt_keep: PositiveInt | None = None
    change_bias_after_training: bool = False
    tensorboard: bool = False
    tensorboard_log_dir: str = "log"
    tensorboard_freq: PositiveInt = 1
    neighbor_graph_method: Literal["auto", "dense", "vesin", "nv"] = "auto"
    enable_compile: bool = Field(False, description="The same as model.use_compile")
    enable_tf32: bool = Field(False, description="The same as model.enable_tf32")
    use_amp: bool = Field(False, description="The same as descriptor.use_amp")
    tabulate_embedding: bool = Field(True, description="Interpolate se_e2_a's embedding nets during training steps")

    def data_by_task(self) -> dict[str, TaskData]:
        raise NotImplementedError

    def steps(self, epoch_lengths: Mapping[str, int]) -> int:
        """`epoch_lengths` has the steps of one epoch for each head."""
        raise NotImplementedError

    def weights(self, epoch_lengths: Mapping[str, int], n_systems: Mapping[str, int]) -> Mapping[str, float]:
        """A step draws each head in proportion to these."""
        return n_systems

    def checkpoints_kept(self, steps: int) -> tuple[int, int]:
        """Of the weights, and of their average."""
        if self.ckpt_keep_ratio is None:
            return self.max_ckpt_keep, self.ema_ckpt_keep or self.max_ckpt_keep
        kept = max(1, math.ceil(self.ckpt_keep_ratio * math.ceil(steps / self.save_freq)))
        return kept, kept


class TrainingConfig(RunOptions):
    ALIASES: ClassVar[Mapping[str, str]] = {
        **RunOptions.ALIASES,
        **dict.fromkeys(("num_epoch", "num_epochs", "numb_epochs"), "numb_epoch"),
    }

    training_data: DataConfig
    validation_data: DataConfig | None = None
    numb_epoch: PositiveFloat | None = Field(None, description="Instead of numb_steps")

    @model_validator(mode="before")
    @classmethod
    def _has_one_head(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        by_head = ("data_dict", "model_prob", "num_epoch_dict")
        for key in by_head:
            if given.get(key):
                raise ValueError(f"'{key}' is for multi-task inputs, which have model.model_dict")
        return {key: value for key, value in given.items() if key not in by_head}

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.numb_steps is None) == (self.numb_epoch is None):
            raise ValueError("give either numb_steps or numb_epoch")
        return self

    def data_by_task(self) -> dict[str, TaskData]:
        return {SINGLE: TaskData(training_data=self.training_data, validation_data=self.validation_data)}

    def steps(self, epoch_lengths: Mapping[str, int]) -> int:
        if self.numb_epoch is None:
            return self.numb_steps or 0
        return math.ceil(self.numb_epoch * epoch_lengths[SINGLE])


class Recipe(Section):
    """The sections that hold for all heads."""

    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {"nvnmd": (None,)}

    learning_rate: SerializeAsAny[Schedule] = Field(default={}, validate_default=True)
    optimizer: SerializeAsAny[OptimizerConfig] = Field(default={}, validate_default=True)
    validating: dict[str, Any] | None = Field(None, description="Accepted, with no effect")

    @field_validator("learning_rate", mode="before")
    @classmethod
    def _schedule(cls, section: Any) -> Schedule:
        return by_type(section, SCHEDULES, "exp")

    @field_validator("optimizer", mode="before")
    @classmethod
    def _optimizer(cls, section: Any) -> OptimizerConfig:
        return by_type(section, OPTIMIZERS, "Adam")

    @model_validator(mode="after")
    def _warn_of_validating(self) -> Self:
        if self.validating:
            warn("the `validating` section has no effect; see validation_data")
        return self


class Input(Recipe, WithModel):
    """A single-task input."""

    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {**Recipe.UNSUPPORTED, "loss_dict": (None,)}

    loss: SerializeAsAny[LossConfig] = Field(default={}, validate_default=True)
    training: TrainingConfig

    @field_validator("loss", mode="before")
    @classmethod
    def _loss(cls, section: Any) -> LossConfig:
        return by_type(section, LOSSES, "ener")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.tasks()[SINGLE].check_loss("loss")
        return self

    def tasks(self) -> dict[str, TaskSettings]:
        return {SINGLE: TaskSettings(self.model, self.loss, self.training.data_by_task()[SINGLE])}

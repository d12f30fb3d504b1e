"""Learning-rate schedules."""

import math
from collections.abc import Collection
from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from ...schema import Section


class Schedule(Section):
    IGNORED: ClassVar[Collection[str]] = ("scale_by_worker",)

    type: str
    start_lr: PositiveFloat = 1e-3
    stop_lr: NonNegativeFloat | None = Field(None, description="1e-8 unless this or stop_lr_ratio is given")
    stop_lr_ratio: NonNegativeFloat | None = Field(None, description="stop_lr / start_lr")
    warmup_steps: NonNegativeInt = 0
    warmup_ratio: float | None = Field(None, ge=0, lt=1, description="warmup_steps / numb_steps")
    warmup_start_factor: float = Field(0.0, ge=0, le=1)

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        if self.stop_lr is not None and self.stop_lr_ratio is not None:
            raise ValueError("give stop_lr or stop_lr_ratio, not both")
        if self.warmup_steps and self.warmup_ratio is not None:
            raise ValueError("give warmup_steps or warmup_ratio, not both")
        if self.stop > self.start_lr:  # the loss's prefactors follow the rate, and would turn negative
            raise ValueError(f"stop_lr ({self.stop:g}) must not exceed start_lr ({self.start_lr:g})")
        return self

    @property
    def stop(self) -> float:
        if self.stop_lr_ratio is not None:
            return self.start_lr * self.stop_lr_ratio
        return 1e-8 if self.stop_lr is None else self.stop_lr

    def rate(self, step: int, steps: int) -> float:
        """For `step` counted from 0, in a run of `steps`."""
        warmup = self.warmup_steps or math.floor((self.warmup_ratio or 0) * steps)
        if step < warmup:
            return self.start_lr * (self.warmup_start_factor + (1 - self.warmup_start_factor) * step / warmup)
        return self._decay(step - warmup, max(steps - warmup, 1), steps)

    def _decay(self, done: int, span: int, steps: int) -> float:
        raise NotImplementedError

    def _cosine(self, x: float) -> float:
        return self.stop + (self.start_lr - self.stop) * (1 + math.cos(math.pi * x)) / 2


class Exponential(Schedule):
    decay_steps: PositiveInt = 5000
    decay_rate: float | None = Field(None, gt=0, le=1, description="By default, what reaches stop_lr at the end")
    smooth: bool = Field(False, description="Decay at every step, not in stairs")

    def _decay(self, done: int, span: int, steps: int) -> float:
        period, factor = self.decay_steps, self.decay_rate
        if factor is None:
            if period >= span:
                period = 100 if span // 10 > 100 else span // 100 + 1
            factor = (max(self.stop, 1e-10) / self.start_lr) ** (period / span)
        return max(self.stop, self.start_lr * factor ** (done / period if self.smooth else done // period))


class Cosine(Schedule):
    def _decay(self, done: int, span: int, steps: int) -> float:
        return self._cosine(done / span)


class WarmupStableDecay(Schedule):
    decay_phase_ratio: float = Field(0.1, gt=0, le=1)
    decay_type: Literal["inverse_linear", "linear", "cosine"] = "inverse_linear"

    @model_validator(mode="after")
    def _can_invert(self) -> Self:
        if self.decay_type == "inverse_linear" and not self.stop:
            raise ValueError("inverse_linear decay needs a stop_lr above 0")
        return self

    def _decay(self, done: int, span: int, steps: int) -> float:
        phase = min(max(math.floor(self.decay_phase_ratio * steps), 1), span)
        x = min(max((done - (span - phase)) / phase, 0), 1)
        if self.decay_type == "inverse_linear":
            return 1 / (x / self.stop + (1 - x) / self.start_lr)
        return self._cosine(x) if self.decay_type == "cosine" else self.start_lr + (self.stop - self.start_lr) * x


SCHEDULES: dict[str, type[Schedule]] = {"exp": Exponential, "cosine": Cosine, "wsd": WarmupStableDecay}

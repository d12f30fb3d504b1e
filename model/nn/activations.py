"""Activation functions, by DeePMD-kit's names."""

import math
from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import AfterValidator
from torch import Tensor
from torch.nn import functional

_PLAIN: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "gelu": lambda x: functional.gelu(x, approximate="tanh"),
    "relu": torch.relu,
    "relu6": functional.relu6,
    "softplus": functional.softplus,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "linear": lambda x: x,
}


def _gelu_of_tensorflow(x: Tensor) -> Tensor:
    cubic = 0.044714998453855515  # 0.044715 in float32
    return x / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x**3)))


# For imported graphs, as `gelu:tensorflow`. They differ from the plain ones by about 1e-9.
_TENSORFLOW: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": _gelu_of_tensorflow,
    "softplus": lambda x: functional.softplus(x, threshold=40),  # from there on, float64 sees no difference
}
_SYNONYMS = {"gelu_tf": "gelu", "none": "linear", "custom_silu": "silut"}


class Activation:
    def __init__(self, name: str) -> None:
        kind, colon, argument = name.lower().partition(":")
        self.kind = _SYNONYMS.get(kind, kind)
        self.of_tensorflow = argument == "tensorflow" and self.kind in _TENSORFLOW
        colon = "" if self.of_tensorflow else colon
        try:
            self.threshold = float(argument) if colon else 3.0  # of silut
        except ValueError:
            self.threshold = math.nan
        if not (self.kind == "silut" and abs(self.threshold) < 500) and (colon or self.kind not in _PLAIN):
            raise ValueError(f"unknown activation '{name}'; choose from {', '.join(_PLAIN)}, gelu_tf, silut[:h]")

    @property
    def is_smooth(self) -> bool:
        """Whether it has derivatives of every order, as interpolation needs."""
        return self.kind not in ("relu", "relu6", "silut")

    def __call__(self, x: Tensor) -> Tensor:
        if self.kind != "silut":
            return (_TENSORFLOW if self.of_tensorflow else _PLAIN)[self.kind](x)
        h = self.threshold
        sigmoid = 1 / (1 + math.exp(-h))
        slope = sigmoid * (1 + h * (1 - sigmoid))
        low = x < h
        s = torch.sigmoid(torch.where(low, x, 2 * slope * (x - h)))  # tanh y = 2 sigmoid(2 y) - 1: one exponential
        return torch.where(low, x * s, 2 * s + (h * sigmoid - 1))


def _checked(name: str) -> str:
    Activation(name)
    return name


ActivationName = Annotated[str, AfterValidator(_checked)]

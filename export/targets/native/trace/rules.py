"""What each operator of torch does to symbolic tensors."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..operations import Unsupported
from ..routine import Routine, Values
from .contractions import LARGE, largest, matrix_product, summed
from .indexing import Indices
from .symbolic import Symbolic, common_axes, elementwise, moved, symbolic

# Operators by name.
MOVES = (
    *("view", "_unsafe_view", "reshape", "permute", "transpose", "t", "unsqueeze", "squeeze", "expand", "repeat"),
    *("slice", "select", "alias", "clone", "flip", "roll", "diagonal", "lift_fresh_copy"),
)
SPLITS = "split", "split_with_sizes", "unbind"
FUNCTIONS = "exp", "log", "sqrt", "rsqrt", "reciprocal", "sin", "tanh", "sigmoid", "silu", "floor", "detach"
OF_SHAPE_ALONE = "new_zeros", "new_ones", "new_full", "zeros_like", "ones_like", "full_like"


class Rules:
    """Each public method is named after an operator, and takes its arguments."""

    def __init__(self, routine: Routine, indices: Indices) -> None:
        self._routine = routine
        self._indices = indices

    def __call__(self, operator: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        name = operator.overloadpacket.__name__
        x, *rest = arguments
        if name in MOVES or (name in ("index", "index_select") and not has_symbolic(rest)):
            return moved(x, lambda array: operator(array, *rest, **keywords))
        if name in SPLITS:
            count = len(operator(torch.empty(x.shape), *rest, **keywords))
            return [moved(x, lambda array, k=k: operator(array, *rest, **keywords)[k]) for k in range(count)]  # type: ignore[misc]
        if name in FUNCTIONS:
            return self._function(name, x)
        if (name.startswith("_") and name != "_softmax") or not hasattr(self, name.lstrip("_")):
            raise Unsupported(f"it uses torch's operator {name}")
        rule = getattr(self, name.lstrip("_"))
        try:
            inspect.signature(rule).bind(*arguments, **keywords)
        except TypeError:
            raise Unsupported(f"it uses torch's operator {name} with rare arguments") from None
        return rule(*arguments, **keywords)

    def _each(self, compute: Callable[..., Values], *operands: Any) -> Symbolic:
        return elementwise(self._routine, compute, *operands)

    def _function(self, name: str, x: Any, first: float = 0, second: float = 0) -> Symbolic:
        return self._each(lambda values: self._routine.function(name, values, (first, second)), x)

    # Arithmetic

    def add(self, x: Any, y: Any, alpha: float = 1) -> Symbolic:
        return self._each(lambda a, b: self._routine.add(a, b.times(alpha)), x, y)

    def sub(self, x: Any, y: Any, alpha: float = 1) -> Symbolic:
        return self.add(x, y, -alpha)

    def rsub(self, x: Any, y: Any, alpha: float = 1) -> Symbolic:
        return self.add(y, x, -alpha)

    def mul(self, x: Any, y: Any) -> Symbolic:
        return self._each(self._routine.multiply, x, y)

    def neg(self, x: Any) -> Symbolic:
        return self.mul(x, -1)

    def div(self, x: Any, y: Any, rounding_mode: str | None = None) -> Symbolic:
        if rounding_mode:
            raise Unsupported("it divides with rounding")
        if isinstance(y, Symbolic):
            return self.mul(x, self._function("reciprocal", y))
        return self.mul(x, 1 / torch.as_tensor(y, dtype=torch.float64))

    def pow(self, x: Any, exponent: Any) -> Symbolic:
        if not isinstance(exponent, int | float):
            raise Unsupported("it raises to a power that is a tensor")
        if exponent < 0:
            return self._function("reciprocal", self.pow(x, -exponent))
        if exponent != int(exponent):
            return self._function("exp", self.mul(self._function("log", x), exponent))
        if exponent < 2:
            return x if exponent else self.add(self.mul(x, 0), 1)
        half = self.pow(x, exponent // 2)
        return self.mul(self.mul(half, half), x if exponent % 2 else 1)

    # Functions

    def cos(self, x: Any) -> Symbolic:
        return self._function("sin", self.sub(math.pi / 2, x))

    def abs(self, x: Any) -> Symbolic:
        return self.add(self.relu(x), self.relu(self.neg(x)))

    def relu(self, x: Any) -> Symbolic:
        return self.hardtanh(x, 0, LARGE)

    def hardtanh(self, x: Any, low: float = -1, high: float = 1) -> Symbolic:
        return self._function("relu", x, low, high)

    def clamp(self, x: Any, min: Any = None, max: Any = None) -> Symbolic:
        low, high = -LARGE if min is None else min, LARGE if max is None else max
        if not isinstance(low, int | float) or not isinstance(high, int | float):
            raise Unsupported("it clamps to a tensor")
        return self._function("clamp", x, low, high)

    def gelu(self, x: Any, approximate: str = "none") -> Symbolic:
        if approximate != "tanh":
            raise Unsupported("it uses the exact gelu")
        return self._function("gelu", x)

    def softplus(self, x: Any, beta: float = 1, threshold: float = 20) -> Symbolic:
        return self.mul(self._function("softplus", self.mul(x, beta), threshold), 1 / beta)

    def silut(self, x: Any, threshold: float) -> Symbolic:
        return self._function("silut", x, threshold)

    # Comparisons give 0 or 1.

    def gt(self, x: Any, y: Any) -> Symbolic:
        return self._function("step", self.sub(x, y))

    def lt(self, x: Any, y: Any) -> Symbolic:
        return self.gt(y, x)

    def ge(self, x: Any, y: Any) -> Symbolic:
        return self.bitwise_not(self.lt(x, y))

    def le(self, x: Any, y: Any) -> Symbolic:
        return self.bitwise_not(self.gt(x, y))

    def ne(self, x: Any, y: Any) -> Symbolic:
        return self.add(self.gt(x, y), self.lt(x, y))

    def eq(self, x: Any, y: Any) -> Symbolic:
        return self.bitwise_not(self.ne(x, y))

    def bitwise_not(self, x: Any) -> Symbolic:
        return self.sub(1, x)

    def bitwise_and(self, x: Any, y: Any) -> Symbolic:
        return self.mul(x, y)

    def where(self, condition: Any, x: Any, y: Any) -> Symbolic:
        return self.add(self.mul(condition, x), self.mul(self.bitwise_not(condition), y))

    def maximum(self, x: Any, y: Any) -> Symbolic:
        return self.where(self.gt(x, y), x, y)

    def minimum(self, x: Any, y: Any) -> Symbolic:
        return self.where(self.lt(x, y), x, y)

    def cast(self, x: Symbolic, source: torch.dtype, target: torch.dtype) -> Symbolic:
        """A program has one precision, in which it holds integers too."""
        if target == torch.bool != source:
            return self.ne(x, 0)
        if source.is_floating_point and not target.is_floating_point:
            return self.sub(self._function("floor", self.relu(x)), self._function("floor", self.relu(self.neg(x))))
        return x

    # Reductions and products

    def sum(self, x: Symbolic, dims: Any = None, keepdim: bool = False, dtype: Any = None) -> Symbolic:
        dims = dims or list(range(len(x.shape)))
        return _squeezed(summed(self._routine, x, dims), dims, keepdim)

    def mean(self, x: Symbolic, dims: Any = None, keepdim: bool = False, dtype: Any = None) -> Symbolic:
        total = self.sum(x, dims, keepdim)
        if total.domain != x.domain:
            raise Unsupported("it takes a mean over slots, whose number depends on other centres")
        return self.mul(total, total.values.rows.size / x.values.rows.size)

    def amax(self, x: Symbolic, dims: Any, keepdim: bool = False) -> Symbolic:
        return _squeezed(largest(self._routine, x, dims), dims, keepdim)

    def softmax(self, x: Symbolic, dim: int, half_to_float: bool) -> Symbolic:
        shares = self._function("exp", self.sub(x, self.amax(self._function("detach", x), [dim], True)))
        return self.div(shares, self.sum(shares, [dim], True))

    def bmm(self, a: Any, b: Any) -> Symbolic:
        return matrix_product(self._routine, a, b)

    def mm(self, a: Any, b: Any) -> Symbolic:
        a, b = (moved(symbolic(x), lambda array: array[None]) for x in (a, b))
        return moved(self.bmm(a, b), lambda array: array[0])

    def mv(self, a: Any, b: Any) -> Symbolic:
        return moved(self.mm(a, moved(symbolic(b), lambda array: array[:, None])), lambda array: array[:, 0])

    def addmm(self, bias: Any, a: Any, b: Any) -> Symbolic:
        return self.add(bias, self.mm(a, b))

    # Joining and indexing

    def cat(self, parts: Sequence[Any], dim: int = 0) -> Symbolic:
        tensors = [symbolic(part) for part in parts]
        dim = dim % len(tensors[0].shape) - len(tensors[0].shape)
        values, axes = common_axes(self._routine, tensors)
        if any(axis.dim == dim for axis in axes):
            raise Unsupported("it joins arrays along their edges or slots")
        return Symbolic(Values(*(np.concatenate(arrays, dim) for arrays in zip(*values, strict=True))), axes)

    def stack(self, parts: Sequence[Any], dim: int = 0) -> Symbolic:
        return self.cat([moved(symbolic(part), lambda array: array.unsqueeze(dim)) for part in parts], dim)

    def index(self, source: Any, indices: list[Any]) -> Symbolic:
        return self._indices.index(source, indices)

    def index_select(self, source: Any, dim: int, index: Symbolic) -> Symbolic:
        return self.index(source, [None] * dim + [index])

    def index_add(self, target: Any, dim: int, index: Any, source: Any) -> Symbolic:
        if dim or not isinstance(index, Symbolic):
            raise Unsupported("it sums by a constant index, or along another axis than the first")
        return self._indices.reduce_into(target, index, source)

    def scatter_reduce(self, target: Any, dim: int, index: Any, source: Any, reduce: str) -> Symbolic:
        if dim or reduce not in ("sum", "amax") or not isinstance(index, Symbolic):
            raise Unsupported(f"it scatters with {reduce} along the axis {dim}")
        return self._indices.reduce_into(target, index, source, reduce == "amax")

    def halo(self, features: Symbolic, like: Tensor) -> Symbolic:
        self._routine.stage += 1
        return features


def has_symbolic(arguments: Any) -> bool:
    if isinstance(arguments, Symbolic):
        return True
    return isinstance(arguments, list | tuple) and any(map(has_symbolic, arguments))


def _squeezed(x: Symbolic, dims: Sequence[int], keepdim: bool) -> Symbolic:
    return x if keepdim else moved(x, lambda array: array.squeeze(tuple(dims)))

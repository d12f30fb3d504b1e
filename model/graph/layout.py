"""Moves items between a flat list and padded rows.

Each direction is a gather, and the other is its gradient. Scatters would need atomic additions, which are
slow on CPUs and not reproducible on GPUs.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor


def take(values: Tensor, index: Tensor) -> Tensor:
    """values[index], with a gradient that is faster than that of indexing, and reproducible."""
    return values.index_select(0, index.flatten()).view(*index.shape, *values.shape[1:])


def masked(values: Tensor, mask: Tensor) -> Tensor:
    """Zero where the mask, which covers the leading axes, is false."""
    return values * mask.to(values.dtype).view(*mask.shape, *[1] * (values.dim() - mask.dim()))


class Layout(NamedTuple):
    """n items in R rows of K places."""

    item: Tensor  # [R, K]; any valid item in spare places
    filled: Tensor  # [R, K]
    place: Tensor  # [n], counted along the rows

    def spread(self, values: Tensor) -> Tensor:
        """[n, ...] -> [R, K, ...], with zeros in spare places."""
        return _Spread.apply(values, self)

    def collect(self, rows: Tensor) -> Tensor:
        """[R, K, ...] -> [n, ...]"""
        return _Collect.apply(rows, self)


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, layout: Layout) -> Tensor:
        context.layout = layout
        return masked(take(values, layout.item), layout.filled)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.layout.collect(gradients[0]), None


class _Collect(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, layout: Layout) -> Tensor:
        context.layout = layout
        return rows.flatten(0, 1).index_select(0, layout.place)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.layout.spread(gradients[0]), None

"""The operator by which a message-passing model reads the features of atoms that are not its centres.

These definitions serve one domain, where every atom is a centre. Under MPI, the engine's bridge to libtorch
supplies the same two operators, and has the driver communicate.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad


def _in_one_domain(rows: Tensor, like: Tensor) -> Tensor:
    """`like` has a row for each row of the result, which compiled code takes to be contiguous."""
    return pad(rows.contiguous(), (0, 0, 0, len(like) - len(rows)))


_LIBRARY = torch.library.Library("dpaot", "FRAGMENT")
for _name in ("halo", "halo_reverse"):
    if not hasattr(torch.ops.dpaot, _name):  # LAMMPS, run from Python, may have loaded the bridge first
        _LIBRARY.define(f"{_name}(Tensor rows, Tensor like) -> Tensor")
    _LIBRARY.impl(_name, _in_one_domain, "CompositeExplicitAutograd")
    torch.library.register_fake(
        f"dpaot::{_name}", lambda rows, like: rows.new_empty(like.shape[0], rows.shape[1]), lib=_LIBRARY
    )


class _Exchange(torch.autograd.Function):
    """Each direction is the gradient of the other."""

    @staticmethod
    def forward(context: Any, rows: Tensor, source: Tensor, target: Tensor, outwards: bool) -> Tensor:
        context.back = target, source, not outwards
        return (torch.ops.dpaot.halo if outwards else torch.ops.dpaot.halo_reverse)(rows.contiguous(), target)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        return _Exchange.apply(gradients[0], *context.back), None, None, None


def halo(features: Tensor, center_types: Tensor, types: Tensor) -> Tensor:
    """[N, d] -> [A, d]"""
    return _Exchange.apply(features, center_types, types, True)

"""Factors of low rank for the layers of a fitting net, and a sketch that tells on which atoms they hold.

For a layer x W, let Q Q^T be the second moment of the energy's gradients at its output. Leaving out a part D of W
moves an atom's energy by about |(x - mean) D Q|: that is its misfit. The factors keep the leading singular
directions of (x - mean) W Q over typical atoms. Forces need the changes of x and of the gradients too.
"""

from dataclasses import dataclass

import torch
from scipy.linalg import qr
from torch import Tensor

from ....model.nn.activations import Activation
from .form import Dense
from .samples import STEP

SKETCH_ROWS = 12  # as in runtime/engine/ops/kernels.h
RANK_STEP = 6  # the engine computes so many outputs together
LENGTH = 0.1  # Angstrom: a change over this distance counts as much as a value
RIDGE = 1e-10  # of the gradients' mean square
FITTING_SHARE = 0.9  # of the held-out atoms, which the ranks must serve
MOST_COST = 0.85  # of a whole layer's


@dataclass(frozen=True)
class Factors:
    """x W + b is about [x left, x left mix] + bias, with its columns in `order`."""

    left: Tensor  # [inputs, rank]
    mix: Tensor  # [rank, outputs - rank]
    bias: Tensor  # [outputs]
    order: Tensor  # [outputs]
    sketch: Tensor  # [inputs, SKETCH_ROWS]: the misfit is about |x sketch - center|
    center: Tensor  # [SKETCH_ROWS]


def cost(layer: Dense, rank: int | None = None) -> float:
    """Multiply-adds, in the mean of the way there and the way back."""
    inputs, outputs = layer.matrix.shape
    return inputs * outputs if rank is None else rank * (inputs + outputs - rank) + inputs * SKETCH_ROWS / 2


class Spectrum:
    """Of one layer. `x` and `gradients` are [1 + moves, n, any], as from `net_inputs`."""

    def __init__(self, layer: Dense, x: Tensor, gradients: Tensor, held_out: Tensor) -> None:
        self._layer = layer
        self._mean = x[0].mean(0)
        rows = _with_changes(gradients[:, ~held_out], 0)
        moment = rows.T @ rows / int((~held_out).sum())
        moment.diagonal().add_(RIDGE * moment.diagonal().mean() + 1e-100)
        Q = torch.linalg.cholesky(moment)
        weighted = layer.matrix @ Q
        effects = torch.linalg.qr(_with_changes(x[:, ~held_out], self._mean) @ weighted, mode="r").R
        directions = torch.linalg.svd(effects).Vh.T
        # W = _into @ _out_of, exactly
        self._into = weighted @ directions
        self._out_of = torch.linalg.solve_triangular(Q.T, directions, upper=True).T
        squares = ((x[0, held_out] - self._mean) @ self._into) ** 2
        self._misfit_by_rank = squares.flip(1).cumsum(1).flip(1).quantile(FITTING_SHARE, dim=0).sqrt()

    def rank_for(self, misfit: float) -> int | None:
        """None if factors would save too little."""
        for rank in range(RANK_STEP, min(self._layer.matrix.shape), RANK_STEP):
            if self._misfit_by_rank[rank] <= misfit:
                return rank if cost(self._layer, rank) <= MOST_COST * cost(self._layer) else None
        return None

    def factors(self, rank: int) -> Factors:
        layer, into, out_of = self._layer, self._into[:, :rank], self._out_of[:rank]
        # Pivoting picks outputs from which the others follow with small weights, so rounding errors stay small.
        span = torch.linalg.qr(out_of.T).Q
        order = torch.as_tensor(qr(span.T.numpy(), mode="r", pivoting=True)[1]).long()
        mix = torch.linalg.solve(span[order[:rank]].T, span[order[rank:]].T)
        left = into @ out_of[:, order[:rank]]
        leading = self._mean @ left
        bias = (self._mean @ layer.matrix + layer.bias)[order] - torch.cat([leading, leading @ mix])

        # The next directions as they are, with a random mixture of all the later ones.
        left_out = self._into[:, rank:]
        random = torch.Generator().manual_seed(rank)
        mixture = torch.randn(left_out.shape[1], SKETCH_ROWS, generator=random, dtype=torch.float64) / SKETCH_ROWS**0.5
        mixture[:SKETCH_ROWS] = torch.eye(SKETCH_ROWS)[: len(mixture)]
        sketch = left_out @ mixture
        return Factors(left, mix, bias, order, sketch, self._mean @ sketch)


def spectra(layers: list[Dense], inputs: Tensor, held_out: Tensor) -> list[Spectrum]:
    """Of all layers but the last, which has one output."""
    with torch.enable_grad():
        values, sums = [inputs.detach().requires_grad_()], []
        for layer in layers:
            x, name = values[-1], f"silut:{layer.threshold}" if layer.activation == "silut" else layer.activation
            sums.append(x @ layer.matrix + layer.bias)
            y = layer.step * Activation(name)(sums[-1])
            values.append(y + x.tile(y.shape[2] // x.shape[2]) if layer.skip else y)
        gradients = torch.autograd.grad(values[-1].sum(), sums)
    return [Spectrum(layer, values[k].detach(), gradients[k], held_out) for k, layer in enumerate(layers[:-1])]


def _with_changes(samples: Tensor, mean: Tensor | float) -> Tensor:
    changes = (samples[1:] - samples[0]) * (LENGTH / STEP * (2 / len(samples[1:])) ** 0.5)
    return torch.cat([samples[0] - mean, *changes])

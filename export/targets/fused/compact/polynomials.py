"""DPA-4C's features as sums of products of two rows, starting from the sums that the engine takes over edges.

runtime/engine/ops/compact/compact.h has the order of those sums.
"""

from collections.abc import Iterable
from itertools import accumulate, product
from typing import cast

import numpy as np
import torch
from numpy.polynomial import Legendre
from numpy.typing import NDArray

from .....model.descriptors.dpa4c import DPA4C
from .....model.descriptors.dpa4c.harmonics import harmonics
from .....model.descriptors.dpa4c.invariants import Cubic, Gram
from .....model.nn.layers import Linear
from ..layout import WIDTH_STEP, Arrays, floats, integers

Rows = NDArray[np.int64]
Term = tuple[float, int, int]  # a factor, and two rows
Sum = list[Term]
SQUARES, INVERSES, UNITY = (0, 1), (2, 3), 4  # among the last WIDTH_STEP sums


class Polynomials:
    def __init__(self, descriptor: DPA4C) -> None:
        config, invariants = descriptor.config, descriptor.invariants
        self._widths = config.widths
        self._n_scalars = config.channels + -config.channels % WIDTH_STEP
        self._n_sums = self._n_scalars + (config.lmax + 1) ** 2 * WIDTH_STEP
        self._masses = masses = self._n_sums - WIDTH_STEP
        self._further: list[Sum] = []

        X, Z = {}, {}
        for ell in range(1, config.lmax + 1):
            alignment = np.eye(self._widths[ell])
            if ell <= 2:
                alignment = alignment + _matrix(invariants.alignments[ell - 1])
            X[ell] = Z[ell] = self._moments(ell, alignment)
            if isinstance(projection := invariants.projections[ell - 1], Linear):
                Z[ell] = self._mixed(X[ell], _matrix(projection))

        features: list[Sum] = [[(1, c, masses + INVERSES[0])] for c in range(config.channels)]
        for ell, gram in enumerate(invariants.grams, start=1):
            features += _gram(cast(Gram, gram), X[ell])
        for cubic in invariants.cubics:
            features += self._cubic(cast(Cubic, cubic), Z)
        features += self._quartic(invariants.to_matrix.view(5, 3, 3).numpy(), Z[1], Z[2])
        for square, inverse in zip(SQUARES, INVERSES, strict=True):
            features.append([(1, masses + square, masses + inverse)])
        # A mean is far larger than the spread around it, so in float32 it must go before the net's product.
        for terms, mean in zip(features, descriptor.mean.tolist(), strict=False):
            terms.append((-mean, masses + UNITY, masses + UNITY))
        self._features = [_without_zeros(terms) for terms in features]

    @property
    def n_features(self) -> int:
        """All of the descriptor's, but for the type embedding."""
        return len(self._features)

    def arrays(self) -> Arrays:
        results = self._further + self._features
        terms = [term for each in results for term in each]
        return {
            "n_features": integers(self.n_features),
            "terms.starts": integers([0, *accumulate(map(len, results))]),
            "terms.rows": integers([[int(left), int(right)] for _, left, right in terms]),
            "terms.factors": floats([factor for factor, _, _ in terms]),
        }

    def _row(self, terms: Iterable[Term]) -> int:
        """A further one, which holds their sum."""
        self._further.append(_without_zeros(terms))
        return self._n_sums + len(self._further) - 1

    def _moments(self, ell: int, alignment: np.ndarray) -> Rows:
        """[2 l + 1, C_l]: in the model's harmonics, divided by n1, and aligned."""
        inverse = self._masses + INVERSES[1]
        rows = np.zeros((2 * ell + 1, len(alignment)), dtype=np.int64)
        for m, (k, scale) in enumerate(_in_engine_harmonics(ell)):
            first = self._n_scalars + (ell**2 + k - 1) * WIDTH_STEP
            for c, column in enumerate(alignment.T):
                rows[m, c] = self._row((scale * factor, first + p, inverse) for p, factor in enumerate(column))
        return rows

    def _mixed(self, X: Rows, matrix: np.ndarray) -> Rows:
        """X @ matrix"""
        one = self._masses + UNITY
        return np.array([[self._row(zip(column, x, [one] * len(x), strict=True)) for column in matrix.T] for x in X])

    def _coupled(self, G: np.ndarray, left: Rows, right: Rows) -> list[int]:
        """For each i, the sum of G[i, j, k] left[j] right[k]."""
        return [self._row((g, int(left[j]), int(right[k])) for (j, k), g in np.ndenumerate(plane)) for plane in G]

    def _cubic(self, cubic: Cubic, Z: dict[int, Rows]) -> list[Sum]:
        Z1, Z2, Z3 = (Z[ell].T for ell in cubic.degrees)
        last_two = dict.fromkeys((b, c) for _, b, c in cubic.triples)
        coupled = {(b, c): self._coupled(cubic.G.numpy(), Z2[b], Z3[c]) for b, c in last_two}
        return [
            [(scale, first, rest) for first, rest in zip(Z1[a], coupled[b, c], strict=True)]
            for (a, b, c), scale in zip(cubic.triples, cubic.scale.tolist(), strict=True)
        ]

    def _quartic(self, matrices: np.ndarray, V: Rows, Q: Rows) -> list[Sum]:
        products = (self._coupled(matrices.transpose(1, 0, 2), q, v) for q, v in product(Q.T, V.T))
        return [[(1, row, row) for row in vector] for vector in products]


def _matrix(linear: torch.nn.Module) -> np.ndarray:
    return linear.get_parameter("matrix").detach().numpy()


def _without_zeros(terms: Iterable[Term]) -> Sum:
    return [term for term in terms if term[0]]


def _gram(gram: Gram, X: Rows) -> list[Sum]:
    return [
        [(scale, row[p], row[q]) for row in X] for (p, q), scale in zip(gram.pairs, gram.scale.tolist(), strict=True)
    ]


def _in_engine_harmonics(ell: int) -> list[tuple[int, float]]:
    """Each of the model's harmonics is a multiple of one of the engine's. This gives which, and the factor."""
    points = np.random.default_rng(0).normal(size=(50, 3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    x, y, z = points.T
    columns = [Legendre.basis(ell)(z)]
    for m in range(1, ell + 1):
        harmonic = Legendre.basis(ell).deriv(m)(z) * (x + 1j * y) ** m
        columns += [harmonic.real, harmonic.imag]
    wanted = harmonics(torch.from_numpy(points), ell)[ell - 1].numpy()
    factors = np.linalg.lstsq(np.stack(columns, axis=1), wanted, rcond=None)[0].T
    return [(int(k), float(row[k])) for row, k in zip(factors, abs(factors).argmax(1), strict=True)]

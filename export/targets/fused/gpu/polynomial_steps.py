"""DPA-4C's polynomials and their gradient, in groups of sums that a warp takes at once."""

from collections import defaultdict
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from .....runtime.triton.polynomials import LANES
from ..compact.polynomials import UNITY, Sum
from ..layout import WIDTH_STEP, Arrays, integers

LONGEST = 16  # terms. A longer sum is cut up, or its group would wait for one lane


class Steps(NamedTuple):
    """The last arguments of `polynomials`."""

    starts: Tensor
    operands: Tensor
    factors: Tensor
    picks: Tensor


class _Sums:
    """Numbers count from 0: the given ones, and then the sums as they are added."""

    def __init__(self, n_given: int, one: int) -> None:
        self._n_given, self._one = n_given, one
        self._terms: dict[int, Sum] = {}
        self._depth = [0] * n_given

    def add(self, terms: Sum) -> int:
        while len(terms) > LONGEST:
            terms = [(1, self.add(terms[k : k + LONGEST]), self._one) for k in range(0, len(terms), LONGEST)]
        self._terms[len(self._depth)] = terms
        self._depth.append(1 + max((self._depth[k] for _, *operands in terms for k in operands), default=0))
        return len(self._depth) - 1

    def groups(self) -> list[list[int]]:
        found = []
        for depth in range(1, max(self._depth) + 1):
            level = [number for number in self._terms if self._depth[number] == depth]
            level.sort(key=lambda number: len(self._terms[number]))
            found += [level[k : k + LANES] for k in range(0, len(level), LANES)]
        return found

    def places(self) -> dict[int, int]:
        """Where each number stands in the kernel's row."""
        places = {number: number for number in range(self._n_given)}
        for k, group in enumerate(self.groups()):
            places |= {number: self._n_given + k * LANES + lane for lane, number in enumerate(group)}
        return places

    def steps(self, picks: list[int], dtype: torch.dtype) -> Steps:
        groups, places = self.groups(), self.places()
        starts = [0, *accumulate(max(len(self._terms[number]) for number in group) for group in groups)]
        operands = [[[self._one] * LANES for _ in range(2)] for _ in range(starts[-1])]
        factors = [[0.0] * LANES for _ in range(starts[-1])]
        for start, group in zip(starts, groups, strict=False):
            for lane, number in enumerate(group):
                for k, (factor, left, right) in enumerate(self._terms[number], start):
                    operands[k][0][lane], operands[k][1][lane], factors[k][lane] = places[left], places[right], factor
        picked = integers([places[number] for number in picks])
        return Steps(integers(starts), integers(operands), torch.tensor(factors, dtype=dtype), picked)


def polynomial_steps(arrays: Arrays, n_sums: int, dtype: torch.dtype) -> tuple[Steps, Steps]:
    """From the sums over edges to the features; and from all those numbers and the features' gradients, back."""
    one = n_sums - WIDTH_STEP + UNITY
    all_terms = zip(arrays["terms.factors"].tolist(), *arrays["terms.rows"].T.tolist(), strict=True)
    listed: Sum = list(all_terms)
    results = [listed[start:end] for start, end in pairwise(arrays["terms.starts"].tolist())]
    n_rows = n_sums + len(results) - int(arrays["n_features"])

    forward, number_of = _Sums(n_sums, one), list(range(n_sums))
    for terms in results:
        number_of.append(forward.add([(factor, number_of[left], number_of[right]) for factor, left, right in terms]))
    places, n_numbers = forward.places(), n_sums + LANES * len(forward.groups())

    backward = _Sums(n_numbers + len(number_of) - n_rows, one)
    zero = backward.add([])
    uses: dict[int, Sum] = defaultdict(list)  # the terms of each row's gradient
    gradient_of = {}
    for row in reversed(range(len(number_of))):
        if row >= n_rows:
            gradient_of[row] = n_numbers + row - n_rows
        else:
            gradient_of[row] = backward.add(uses[row]) if uses[row] and row != one else zero
        for factor, left, right in results[row - n_sums] if row >= n_sums else ():
            uses[left].append((factor, gradient_of[row], places[number_of[right]]))
            uses[right].append((factor, gradient_of[row], places[number_of[left]]))
    return forward.steps(number_of[n_rows:], dtype), backward.steps([gradient_of[row] for row in range(n_sums)], dtype)

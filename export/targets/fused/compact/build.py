"""Builds DPA-4C's fused program with the coarsest table that is within a tolerance. Only the table approximates."""

import bisect
from functools import cache
from typing import cast

import torch
from torch import Tensor

from .....model.descriptors.dpa4c import DPA4C
from .....model.potential import Potential
from ....packing import Built
from ....verify.reference import Reference
from .. import layout
from ..build import GRID_SHARE, OutOfReach, opened, packed
from ..frames import FusedFrames
from ..layout import Arrays, floats, integers
from ..restated import RestatedNet
from ..tables import quintic_pieces
from .polynomials import Polynomials

PIECES = [round(16 * 2 ** (k / 4)) for k in range(37)]  # up to 8,192
BEND = 0.25  # of the cutoff. Pieces are uniform in r / (r + bend): short where the curves are sharp and count most
NEAR_ZERO = 1e-4  # Angstrom. A Bessel function is 0 / 0 at zero, so the first knot is the mean of two this near


class RestatedCompact(RestatedNet):
    @property
    def descriptor(self) -> DPA4C:
        return cast(DPA4C, self.net.descriptor)

    def restate_descriptor(self) -> Tensor:
        descriptor = self.descriptor
        n_types = descriptor.n_type_features
        of_type = (descriptor.type_vectors() - descriptor.mean[-n_types:]) / descriptor.stddev[-n_types:]
        return torch.nn.functional.pad(of_type, (descriptor.n_features - n_types, 0))


class CompactBuilder:
    def __init__(self, model: Potential, frames: FusedFrames, reference: Reference) -> None:
        self._whole, self._reach, self._reference = RestatedCompact(model), frames.reach, reference
        self._precision = model.info.precision
        self._polynomials = Polynomials(self._whole.descriptor)
        self._fixed = cache(self._fixed_arrays)
        self._error = cache(self._error_with)

    def build(self, tolerance: float) -> Built:
        first_good = bisect.bisect(PIECES, False, key=lambda pieces: self._error(pieces) <= GRID_SHARE * tolerance)
        if first_good == len(PIECES):
            raise OutOfReach(f"its table gets no closer than {self._error(PIECES[-1]):.1e} eV/A")
        return self._program(PIECES[first_good], self._precision)

    def _error_with(self, pieces: int) -> float:
        """In float64, so that rounding does not hide what the table costs."""
        backend = opened(self._whole.model, self._program(pieces, "float64"))
        return max(self._reference.errors(backend).values())

    def _program(self, pieces: int, precision: str) -> Built:
        dtype, descriptor = getattr(torch, precision), self._whole.descriptor
        cutoff = descriptor.config.rcut
        bend = BEND * cutoff

        def curves(position: Tensor) -> Tensor:
            share = position / pieces * cutoff / (cutoff + bend)
            r = (bend * share / (1 - share))[:, None]
            aside = NEAR_ZERO * (position == 0).double()[:, None]
            return (descriptor.radial(r + aside) + descriptor.radial(r - aside))[None] / 2

        table = {"curves": quintic_pieces(curves, pieces)[0].to(dtype), "bend": floats(bend)}
        return packed(self._fixed(dtype) | table, precision, {"reach": self._reach, "pieces": pieces})

    def _fixed_arrays(self, dtype: torch.dtype) -> Arrays:
        whole, descriptor = self._whole, self._whole.descriptor
        gamma, beta, U = descriptor.pair_net.of_all_pairs(descriptor.type_vectors())
        film = torch.stack([gamma, beta, *([] if U is None else U.unbind(-1))], dim=1)

        # With few types, one input for each is less work than their embedding.
        n_features, identity = self._polynomials.n_features, torch.eye(whole.n_types, dtype=torch.float64)
        type_inputs = of_type = whole.constants[:, n_features:]
        to_features = torch.eye(of_type.shape[1], dtype=torch.float64)
        if whole.n_types < of_type.shape[1]:
            type_inputs, to_features = identity, of_type
        scales = torch.diag(1 / descriptor.stddev[:n_features])
        net = whole.net_after(0, [scales, to_features], torch.zeros_like(descriptor.mean))
        return {
            "cutoff": floats(descriptor.config.rcut),
            "reach": floats(self._reach),
            "widths": integers(descriptor.config.widths),
            "film": film.unflatten(0, (whole.n_types, whole.n_types)).to(dtype),
            "deleted": integers(whole.deleted),
            "type_inputs": type_inputs,
            "offsets": whole.offset,
            "has_energy": integers(whole.model.has_output),
            **self._polynomials.arrays(),
            **layout.under("net.layer", layout.layer_arrays(net, dtype)),
            **layout.around_the_net(whole),
        }

"""Takes the rounding noise out of the tables of a graph that was compressed in float32.

DeePMD-kit fits each piece to values at its two ends. In float32 their rounding, divided by the short step, makes
the slope wiggle by far more than the tolerance, and no smooth table can follow that. The slopes and curvatures at the
knots have no such noise, so the values are found again by integrating those.
"""

import torch
from torch import Tensor

from ....model.nn.lookup import Lookup
from ....model.potential import Potential
from .tables import HERMITE

MAX_DRIFT = 1e-4  # of the largest value. Integration that strays further has met a step too long for it


def smoothed(model: Potential) -> Potential:
    """The model itself, unless it has tables that were made in float32."""
    tables = [each.coefficients for each in model.modules() if isinstance(each, Lookup)]
    if not tables or not torch.equal(tables[0].float().double(), tables[0]):
        return model
    copy = model.rebuilt(model.config)
    for lookup in (each for each in copy.modules() if isinstance(each, Lookup)):
        for k in range(lookup.n_nets):
            _smooth(lookup.of_net(k), lookup.step[k], lookup.first_row[k])
    return copy


def _smooth(table: Tensor, step: Tensor, first_row: Tensor) -> None:
    """In place. The first and the last row of `table` [6, rows, M] are tangents, and the last piece stays as it is."""
    knots = table[:3, 1:-1].clone()
    if knots.shape[1] < 2:
        return
    value, slope, curvature = knots[0], knots[1], 2 * knots[2]
    rows = torch.arange(1, len(value))
    h = torch.where(rows < first_row[2], step[1], step[2])[:, None]

    rise = h / 2 * (slope[:-1] + slope[1:]) + h**2 / 12 * (curvature[:-1] - curvature[1:])
    integral = torch.cat([torch.zeros_like(rise[:1]), rise.cumsum(0)])
    integral += (value - integral).median(0).values
    if (integral - value).abs().max() > MAX_DRIFT * value.abs().max():
        return
    ends = [integral[:-1], h * slope[:-1], h**2 * curvature[:-1], integral[1:], h * slope[1:], h**2 * curvature[1:]]
    in_steps = torch.einsum("pe,erm->prm", HERMITE, torch.stack(ends))
    table[:, 1:-2] = in_steps / h ** torch.arange(len(table))[:, None, None]

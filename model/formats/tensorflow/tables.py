"""The tables of a compressed graph, in the form of a `Lookup`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.polynomial import polynomial

from ...nn.lookup import TERMS
from .graph import Array, Damaged, FrozenGraph, Node
from .nets import Arrays, precision_of

ENDLESS = 1e30  # the step of the outer stretches, each of which is one piece


@dataclass(frozen=True)
class Table:
    coefficients: Array  # [TERMS, rows, M]
    start: tuple[float, ...]  # these three have an entry for each stretch
    step: tuple[float, ...]
    first_row: tuple[int, ...]

    @property
    def width(self) -> int:
        return self.coefficients.shape[2]


def _tangent(piece: Array, d: float) -> Array:
    """[TERMS, 1, M]: the straight line that touches a piece [TERMS, M] at d."""
    line = np.zeros_like(piece)
    line[0] = polynomial.polyval(d, piece)
    line[1] = polynomial.polyval(d, polynomial.polyder(piece))
    return line[:, None]


def read_table(graph: FrozenGraph, node: Node) -> Table:
    """Beyond its ends it goes on along the tangent, as in DeePMD-kit 3.2. Earlier releases jump to a constant."""
    data = graph.constant(graph.source(node, 0).name)
    info = graph.constant(graph.source(node, 1).name).ravel()
    width = node.attribute("last_layer_size").i
    if data.ndim != 2 or width < 1 or data.shape[1] != TERMS * width or len(info) < 5:
        raise Damaged(f"the table of {node.name} has the shape {list(data.shape)}")
    low, up, top, fine, coarse = (float(str(value)) for value in info[:5])  # 0.01, even if it is stored in float32
    if not (-1e9 < low < up <= top < 1e9 and 1e-9 < fine < 1e9 and 1e-9 < coarse < 1e9):
        raise Damaged(f"the table of {node.name} has the range {info[:5].tolist()}")
    n_before = int((low + top) / coarse) if node.op == "TabulateFusionSeT" else 0  # its x may be negative too
    if not 0 <= n_before < len(data):
        raise Damaged(f"the table of {node.name} has {len(data)} rows, too few for its range")
    before, data = data[:n_before], data[n_before:]
    bottom = -top
    n_fine = int((up - low) / fine)
    if not 0 < n_fine <= len(data):
        raise Damaged(f"the table of {node.name} has {len(data)} rows, too few for its range")
    n_coarse = min(math.ceil((top - up) / coarse - 1e-9), len(data) - n_fine)
    top = min(top, up + n_coarse * coarse)

    pieces = np.vstack([before, data[: n_fine + n_coarse]]).reshape(-1, width, TERMS).transpose(2, 0, 1)
    last_knot = up + (n_coarse - 1) * coarse if n_coarse else low + (n_fine - 1) * fine
    below, above = _tangent(pieces[:, 0], 0.0), _tangent(pieces[:, -1], top - last_knot)
    stretches = [(low, fine, n_fine), (up, coarse, n_coarse)]  # where each starts, its step, and its rows
    if node.op == "TabulateFusionSeT":
        stretches.insert(0, (bottom, coarse, n_before))
    starts, steps, rows = zip(*stretches, strict=True)
    return Table(
        np.concatenate([below, pieces, above], axis=1),
        start=(starts[0], *starts, top),
        step=(ENDLESS, *steps, ENDLESS),
        first_row=(0, *accumulate(rows, initial=1)),
    )


def joined(tables: Sequence[Table | None], stated: dict[str, Any]) -> tuple[dict[str, Any], list[int], Arrays]:
    """The keys of the descriptor's section, the rows of each table, and the state of a `Lookup`.

    A table that the graph lacks, as its result is not used, gets zeros.
    """
    sample = next(table for table in tables if table)
    n = len(sample.start)
    zeros = Table(np.zeros_like(sample.coefficients[:, :1]), (0.0,) * n, (ENDLESS,) * n, (0,) * n)
    every = [table or zeros for table in tables]
    if any(table.width != sample.width for table in every):
        raise Damaged("its tables differ in width")
    arrays = {name: np.array([getattr(table, name) for table in every]) for name in ("start", "step", "first_row")}
    arrays["coefficients"] = np.concatenate([table.coefficients for table in every], axis=1)

    # The nets are gone, so what the script says of them only serves to recognise their training input.
    keys = {key: stated[key] for key in ("neuron", "activation_function", "resnet_dt") if stated.get(key)}
    keys["neuron"] = [*keys.get("neuron", [0])[:-1], sample.width]
    keys["precision"] = "float32" if stated.get("precision") == "float32" else precision_of(sample.coefficients)
    return keys, [table.coefficients.shape[1] for table in every], arrays

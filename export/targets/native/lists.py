"""The lists of a model and of its parts, in one row, as the engine numbers them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ....model.graph.prepare import Prepare
from ....model.potential import Potential
from .operations import Unsupported

MOST_LISTS = 16  # as in the engine's plan.h


class EngineList(NamedTuple):
    prefix: str  # of the arrays of its part; empty for the model's own
    prepare: Prepare  # of that part
    types: Tensor  # [T]: the part's own number for each type
    further: Any  # None for the list of all the part's edges
    parent: int  # the list from which it takes its edges
    reach: float
    cutoff: float

    def rule(self, array: Callable[[Any], str], model_cutoff: float) -> dict[str, Any]:
        """Its entry in a plan."""
        if self.further is not None:
            cap, total, key = [self.further.cap] * bool(self.further.cap), self.further.cap, self.further.cap_key
        elif self.prefix:
            by_type = self.prepare.cap[self.types] if len(self.prepare.cap) > 1 else self.prepare.cap
            cap, total, key = by_type.tolist(), self.prepare.total_cap, self.prepare.cap_key
        else:  # the driver has applied it
            cap, total, key = [], 0, ""
        excluded = self.prepare.deleted if self.further is None else self.further.excluded
        return {
            "parent": self.parent,
            "reach": min(self.reach, 2 * model_cutoff),
            "cap": cap,
            "total_cap": total,
            "cap_key": key,
            "excluded": array(excluded[self.types][:, self.types].numpy()),
        }


def engine_lists(model: Potential) -> list[EngineList]:
    whole = EngineList("", model.prepare, torch.arange(len(model.type_map)), None, 0, torch.inf, model.cutoff)
    lists = list(_with_inner_lists(whole, 0))
    if len(lists) > MOST_LISTS:
        raise Unsupported(f"its parts have more than {MOST_LISTS} lists of neighbours")
    return lists


def _with_inner_lists(edges: EngineList, number: int) -> Iterator[EngineList]:
    """`number` is that of `edges`."""
    yield edges
    for each in edges.prepare.further:
        yield edges._replace(further=each, parent=number, reach=each.reach, cutoff=min(each.reach, edges.cutoff))
    count = 1 + len(edges.prepare.further)
    for part in edges.prepare.parts:
        prefix, types, cutoff = f"{edges.prefix}{part.name}.", part.types[edges.types], min(part.reach, edges.cutoff)
        own = EngineList(prefix, part.prepare, types, None, number, part.reach, cutoff)
        inner = list(_with_inner_lists(own, number + count))
        yield from inner
        count += len(inner)

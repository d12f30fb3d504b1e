"""The descriptor of a graph: what all kinds share."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...foreign import common_row, with_vector_columns
from ...potential_config import MAX_TYPES
from .graph import Damaged, FrozenGraph, Node
from .nets import Arrays, read_embedding_net, shape_of, stacked, under
from .refusals import RADIAL_OPS

ELECTRON_INPUTS = 118


@dataclass
class Part:
    """A section of the config, and its weights under our names."""

    section: dict[str, Any] = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)

    @property
    def type_width(self) -> int:
        """C, or 0 without a type embedding."""
        return self.section["type_embedding"]["neuron"][-1] if "type_embedding" in self.section else 0


class Site(NamedTuple):
    """Where a descriptor, or a part of a hybrid, is in its graph."""

    environment: Node
    stated: dict[str, Any]  # its section of the script; empty without one
    ending: str = ""  # of the names of its scopes

    @property
    def is_radial(self) -> bool:
        return self.environment.op in RADIAL_OPS

    @property
    def slots(self) -> list[int]:
        return list(self.environment.attribute("sel" if self.is_radial else "sel_a").list.i)

    @property
    def exclusions(self) -> list[list[int]]:
        return self.stated.get("exclude_types") or []


def count_types(graph: FrozenGraph) -> int:
    n_types = int(graph.constant("descrpt_attr/ntypes").item())
    if not 0 < n_types <= MAX_TYPES:
        raise ValueError(f"it has {n_types} types, and the limit is {MAX_TYPES}")
    return n_types


def trained_slots(graph: FrozenGraph, site: Site) -> int:
    """S in the moments. It differs from the number of slots if sel was changed after training."""
    return int(graph.constant_or(f"descrpt_attr{site.ending}/original_sel", site.slots).sum())


def mask_op(graph: FrozenGraph, environment: Node) -> str | None:
    """The op by which excluded pairs are masked out of the environment matrix, since 2.2."""
    return next((node.op for node in graph.users(environment) if node.op in ("Mul", "Select", "SelectV2")), None)


def _radii(site: Site) -> dict[str, float]:
    """The ops hold both in float32, and the newer ones round the width of the switch too."""
    environment, key = site.environment, "rcut" if site.is_radial else "rcut_r"
    outer, inner = environment.attribute(key).f, environment.attribute(f"{key}_smth").f
    if inner >= outer:  # no switch at all; no number lies between these two
        return {"rcut": outer, "rcut_smth": math.nextafter(outer, 0)}
    if environment.op.startswith("ProdEnvMat"):
        outer = inner + float(np.float32(outer - inner))
    return {"rcut": outer, "rcut_smth": inner}


def _statistics(graph: FrozenGraph, site: Site, n_types: int) -> Arrays:
    n_slots, width, found = sum(site.slots), 1 if site.is_radial else 4, {}
    for ours, position in (("mean", 5), ("std", 6)):
        name = graph.source(site.environment, position).name
        values = graph.constant(name)
        if n_slots < 1 or values.shape != (n_types, width * n_slots):
            raise Damaged(f"{name} has the shape {list(values.shape)}, not [{n_types}, {width * n_slots}]")
        slots = values.reshape(n_types, n_slots, width)
        if not np.isfinite(slots).all() or (ours == "std" and not (slots > 0).all()):
            raise ValueError(f"its statistics ({name}) are zero or not finite, so it gives no finite result")
        found[ours] = common_row(slots, name, is_mean=ours == "mean")
    if site.is_radial:
        return {"mean": np.pad(found["mean"], ((0, 0), (0, 3))), "std": with_vector_columns(**found)}
    return found


def common_part(graph: FrozenGraph, site: Site, environment_name: str) -> Part:
    """The cutoffs, the statistics, and the type embedding if there is one."""
    n_types = count_types(graph)
    statistics = _statistics(graph, site, n_types)
    part = Part(_radii(site), under(environment_name, statistics))
    part.section["set_davg_zero"] = not statistics["mean"].any()
    if net := read_embedding_net(graph, "type_embed_net", needs_bias=False):
        stated = graph.settings("type_embedding")
        part.section["type_embedding"] = shape_of(graph, [net], stated)
        by_electrons = len(net[0].matrix) == ELECTRON_INPUTS and stated.get(
            "use_econf_tebd", n_types != ELECTRON_INPUTS
        )
        part.section["type_embedding"]["use_econf_tebd"] = by_electrons
        part.arrays |= under("type_embedding.net", stacked([net]))
    return part

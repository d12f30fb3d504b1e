"""Traces a model for one centre, and replays the trace on symbolic tensors."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from .....model.compile.tracing import without_warnings_or_collections
from .....model.graph.graph import Graph, Groups
from .....model.graph.layout import Layout, take
from .....model.potential import Potential
from .....runtime.forces import sum_into
from .....runtime.torch_private import trace_with_fixed_sizes
from ....lower import CannotBuild
from ..operations import CENTERS, ONE, Unsupported, edges_in
from ..routine import Routine, Values
from .indexing import VEC_COLUMNS, Indices, Meaning
from .rules import OF_SHAPE_ALONE, Rules, has_symbolic
from .stand_ins import with_stand_ins
from .symbolic import SLOTS, SlotAxis, Symbolic, in_all_slots


class _EachInItsOwnRow(Layout):
    def spread(self, values: Tensor) -> Tensor:
        return values[:, None]

    def collect(self, rows: Tensor) -> Tensor:
        return rows[:, 0]


class _OneCenter(Graph):
    """It has no spare slots, and `types` lists the types: the rules take an atom's index there for its type."""

    def __init__(self, inputs: dict[str, Tensor], model: Potential) -> None:
        types = torch.arange(len(model.type_map))
        super().__init__(inputs | {"types": types}, model.halo_width)
        if n_counts := model.lists[0].n_counts:
            pools = torch.eye(len(types), n_counts) if n_counts > 1 else torch.ones(len(types), 1)
            self.inputs["neighbor_counts"] = sum_into(take(pools.long(), self.neighbor), self.center, 1)
        for grouping in model.prepare.groupings:
            self.inputs[f"{grouping.name}.net"] = grouping.nets_of(self.center_types, types, self.center, self.neighbor)

    def halo(self, features: Tensor) -> Tensor:
        return torch.ops.dpaot.halo(features, self.center_types)

    def vectors_in(self, name: str, spare_length: float) -> Tensor:
        return self[f"{name}.vec"]

    def groups(self, name: str) -> Groups | None:
        net = self.inputs.get(f"{name}.net")
        return None if net is None else Groups(_EachInItsOwnRow(net, net, net), net)


def _arguments(model: Potential, routine: Routine, indices: Indices) -> dict[str, Symbolic]:
    """The arrays of model/graph/prepare.py."""

    def for_edges(values: Values, number: int, shape: Sequence[int]) -> Symbolic:
        """`shape` ends with the axis of the edges."""
        return in_all_slots(values.reshaped(*shape, *values.shape), (SlotAxis(-1 - len(values.shape), 1, number),))

    def index(target: Any, number: int, *shape: int) -> Symbolic:
        return for_edges(Values.of(np.array(indices.row(Meaning(target, number)))), number, shape)

    def vectors(number: int, *shape: int) -> Symbolic:
        return for_edges(Values.of(routine.input(VEC_COLUMNS, edges_in(number))), number, shape)

    n_parameters = sum(each.width for each in model.config.inputs)
    found = {
        "center": index("center", 0, 1),
        "neighbor": index("neighbor", 0, 1),
        "vec": vectors(0, 1),
        "parameters": Symbolic(Values.of(routine.input(range(1, 1 + n_parameters), CENTERS)[None])),
        "center_types": Symbolic(Values.of(np.array([indices.center_type]))),
        "slots.item": index("edge", 0, 1, 1),
        "slots.filled": for_edges(Values.constant(1), 0, (1, 1)),
        "slots.place": index("edge", 0, 1),
    }
    for number, declared in enumerate(model.lists[1:], 1):
        name = declared.name
        if declared.form == "slots":
            found[f"{name}.edge"] = index("edge", number, 1, 1)
            found[f"{name}.neighbor"] = index("neighbor", number, 1, 1)
            found[f"{name}.filled"] = for_edges(Values.constant(1), number, (1, 1))
            found[f"{name}.vec"] = vectors(number, 1, 1)
            continue
        found[f"{name}.edge"] = index("edge", number, 1)
        found[f"{name}.center"] = index("center", number, 1)
        is_member = routine.move("relist", Values.of(np.array([ONE])), edges_in(number), edges_in(0))
        found[f"{name}.has"] = for_edges(is_member.at(0), 0, [1])
        pairs = SlotAxis(-1, SLOTS, number), SlotAxis(-1, 1, number)
        for part, target in (("first", "edge"), ("second", "second edge")):
            row = indices.row(Meaning(target, number))  # type: ignore[arg-type]
            found[f"{name}.{part}"] = in_all_slots(Values.of(np.array([row])), pairs)
    return found


def _example(name: str, x: Symbolic) -> Tensor:
    kind = name.rpartition(".")[2]
    if kind in ("vec", "parameters"):
        return torch.zeros(x.shape, dtype=torch.float64)
    return torch.zeros(x.shape, dtype=torch.bool if kind in ("has", "filled") else torch.int64)


def _replayed(graph: fx.GraphModule, arguments: Sequence[Symbolic], rules: Rules) -> Any:
    """What depends on the weights alone is computed by torch."""
    results: dict[fx.Node, Any] = dict(zip(graph.graph.find_nodes(op="placeholder"), arguments, strict=True))
    for node in graph.graph.nodes:
        if node.op == "get_attr":
            results[node] = operator.attrgetter(node.target)(graph)
        if node.op != "call_function":
            continue
        given, keywords = fx.node.map_arg((node.args, node.kwargs), results.__getitem__)
        name = getattr(node.target, "overloadpacket", node.target).__name__
        if node.target is operator.getitem or not (has_symbolic(given) or name == "halo"):
            results[node] = node.target(*given, **keywords)
        elif name in OF_SHAPE_ALONE:
            like = torch.zeros(given[0].shape, dtype=node.args[0].meta["val"].dtype)
            results[node] = node.target(like, *given[1:], **keywords)
        elif name == "_to_copy":
            results[node] = rules.cast(given[0], node.args[0].meta["val"].dtype, node.meta["val"].dtype)
        else:
            results[node] = rules(node.target, given, keywords)
    return fx.node.map_arg(graph.graph.output_node().args[0], results.__getitem__)


def traced(model: Potential, names: Sequence[str]) -> tuple[Routine, list[Values]]:
    """The operations of the model's `forward`, and the values [width] of the outputs with these names."""
    model = with_stand_ins(model)
    routine = Routine()
    indices = Indices(routine)
    arguments = _arguments(model, routine, indices)

    def forward(*values: Tensor) -> list[Tensor]:
        found = model(_OneCenter(dict(zip(arguments, values, strict=True)), model))
        return [found[name] for name in names]

    with without_warnings_or_collections(), torch.no_grad():
        try:
            graph = trace_with_fixed_sizes(forward, [_example(*each) for each in arguments.items()])
        except (RuntimeError, IndexError) as error:
            raise CannotBuild.after(error, "tracing the model", "Its code must not depend on the data") from error
        graph.graph.eliminate_dead_code()
        results = _replayed(graph, list(arguments.values()), Rules(routine, indices))
    if any(not isinstance(each, Symbolic) or each.axes for each in results):
        raise Unsupported("an output does not depend on the atoms, or has a row for each edge")
    return routine, [each.values.at(0) for each in results]

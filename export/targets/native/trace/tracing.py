"""Traces a model for one centre, and replays the trace on symbolic tensors."""

import operator
from collections.abc import Sequence
from typing import Any, Self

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
from ..lists import EngineList, engine_lists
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

    def with_vectors(self, vec: Tensor) -> Self:
        """The other lists then get theirs from these."""
        inputs = {name: value for name, value in self.inputs.items() if not name.endswith(".vec")}
        return type(self)(inputs | {"vec": vec}, self._halo_width)

    def vectors_of_part(self, name: str) -> Tensor:
        return self.vectors_in(name, 0)

    def halo(self, features: Tensor) -> Tensor:
        return torch.ops.dpaot.halo(features, self.center_types)

    def vectors_in(self, name: str, spare_length: float) -> Tensor:
        own = self.inputs.get(f"{name}.vec")
        return take(self.vec, self[f"{name}.edge"]) if own is None else own

    def groups(self, name: str) -> Groups | None:
        net = self.inputs.get(f"{name}.net")
        return None if net is None else Groups(_EachInItsOwnRow(net, net, net), net)


def _add_derived(inputs: dict[str, Tensor], edges: EngineList) -> None:
    """The counts and groupings of a model or of a part, which are computed from the other arrays."""
    prefix, types = edges.prefix, edges.types
    own = {name.removeprefix(prefix): value for name, value in inputs.items() if name.startswith(prefix)}
    own |= {"types": types, "center_types": take(types, inputs["center_types"]) if prefix else inputs["center_types"]}
    if n_counts := edges.prepare.n_counts:
        pools = torch.eye(n_counts)[types] if n_counts > 1 else torch.ones(len(types), 1)
        inputs[f"{prefix}neighbor_counts"] = sum_into(take(pools.long(), own["neighbor"]), own["center"], 1)
    for grouping in edges.prepare.groupings:
        inputs[f"{prefix}{grouping.name}.net"] = grouping.nets_of(own)


def _arguments(model: Potential, lists: list[EngineList], routine: Routine, indices: Indices) -> dict[str, Symbolic]:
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
        "parameters": Symbolic(Values.of(routine.input(range(1, 1 + n_parameters), CENTERS)[None])),
        "center_types": Symbolic(Values.of(np.array([indices.center_type]))),
    }
    for number, each in enumerate(lists):
        if each.further is None:
            found[f"{each.prefix}center"] = index("center", number, 1)
            found[f"{each.prefix}neighbor"] = index("neighbor", number, 1)
            found[f"{each.prefix}edge"] = index("edge", number, 1)
            found[f"{each.prefix}vec"] = vectors(number, 1)
            found[f"{each.prefix}slots.item"] = index("edge", number, 1, 1)
            found[f"{each.prefix}slots.filled"] = for_edges(Values.constant(1), number, (1, 1))
            found[f"{each.prefix}slots.place"] = index("edge", number, 1)
            continue
        name = each.prefix + each.further.name
        if each.further.form == "slots":
            found[f"{name}.edge"] = index("edge", number, 1, 1)
            found[f"{name}.neighbor"] = index("neighbor", number, 1, 1)
            found[f"{name}.filled"] = for_edges(Values.constant(1), number, (1, 1))
            found[f"{name}.vec"] = vectors(number, 1, 1)
            continue
        found[f"{name}.edge"] = index("edge", number, 1)
        found[f"{name}.center"] = index("center", number, 1)
        is_member = routine.move("relist", Values.of(np.array([ONE])), edges_in(number), edges_in(each.parent))
        found[f"{name}.has"] = for_edges(is_member.at(0), each.parent, [1])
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
    lists = engine_lists(model)
    indices = Indices(routine, [number if each.further is None else each.parent for number, each in enumerate(lists)])
    arguments = _arguments(model, lists, routine, indices)

    def forward(*values: Tensor) -> list[Tensor]:
        inputs = dict(zip(arguments, values, strict=True)) | {"types": lists[0].types}
        for each in lists:
            if each.further is None:
                _add_derived(inputs, each)
        found = model(_OneCenter(inputs, model.halo_width))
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

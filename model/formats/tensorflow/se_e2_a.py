"""The se_e2_a descriptor of a graph, with or without a type embedding."""

import re
from itertools import product

from .descriptor import Part, common_part, count_types, mask_op, slots_of, stated_exclusions, trained_slots
from .graph import Damaged, FrozenGraph, Node
from .nets import Net, precision_of, read_embedding_net, shape_of, stacked, under
from .refusals import not_implemented
from .tables import Table, joined, read_table

ALL = -1  # the centre's type of a one-sided net
Pair = tuple[int, int]  # the types of centre and neighbour


def read_se_e2_a(graph: FrozenGraph, environment: Node) -> Part:
    part, sel = common_part(graph, environment, "environment"), slots_of(environment)
    if len(sel) != count_types(graph) or min(sel) < 0:
        raise Damaged(f"its sel is {sel[:20]} for {count_types(graph)} types")
    divisor = trained_slots(graph, environment)
    part.section |= {"type": "se_e2_a", "sel": sel, "tensorflow": {"divisor": divisor if divisor != sum(sel) else None}}
    if part.type_width:
        _add_typed_net(graph, environment, part)
    else:
        _add_pairs(graph, sel, part)
    return part


def _add_typed_net(graph: FrozenGraph, environment: Node, part: Part) -> None:
    if not (net := read_embedding_net(graph, "filter_type_all")):
        raise not_implemented("an unknown variant of se_e2_a with a type embedding")
    part.section |= shape_of(graph, [net], graph.settings("descriptor"))
    part.section["precision"] = precision_of(net[0].matrix)
    part.section["type_one_side"] = len(net[0].matrix) == 1 + part.type_width
    part.section["exclude_types"] = stated_exclusions(graph) if mask_op(graph, environment) else []
    part.arrays |= under("embedding", stacked([net]))


def _add_pairs(graph: FrozenGraph, sel: list[int], part: Part) -> None:
    """A net or a table for each pair of types, or for each type of neighbour."""
    types, stated = range(len(sel)), graph.settings("descriptor")
    tables, nets = _tables(graph, sel), _nets(graph)
    if bool(tables) == bool(nets):
        raise not_implemented("an unknown variant of the embedding nets of se_e2_a")
    present = tables.keys() | nets.keys()
    one_side = any(t == ALL for t, _ in present)
    order = [(t, u) for u, t in product(types, [ALL] if one_side else types)]
    if present - set(order):
        raise Damaged("it has embedding nets for types that it lacks")

    if one_side:
        excluded = {pair for a, b in stated_exclusions(graph) for pair in ((a, b), (b, a))}
    else:
        absent = {(t, u) for t, u in order if (t, u) not in present}
        excluded = {(t, u) for t, u in absent if (u, t) in absent and (sel[t] or sel[u])}
    for t, u in product(types, types):
        if sel[u] and (t, u) not in excluded and (ALL if one_side else t, u) not in present:
            raise Damaged(f"it lacks the embedding net for types {t} and {u}")
    part.section |= {"type_one_side": one_side, "exclude_types": sorted((t, u) for t, u in excluded if t <= u)}

    if tables:
        keys, rows, arrays = joined([tables.get(pair) for pair in order], stated)
        part.section["tensorflow"]["table_rows"] = rows
    else:
        arrays = stacked([nets.get(pair, []) for pair in order])
        keys = shape_of(graph, list(nets.values()), stated) | {"precision": precision_of(arrays["layers.0.matrix"])}
    part.section |= keys
    part.arrays |= under("embedding", arrays)


def _center_of(scope: str) -> int:
    return ALL if scope == "all" else int(scope)


def _nets(graph: FrozenGraph) -> dict[Pair, Net]:
    first_layers = (re.fullmatch(r"filter_type_(all|\d+)/matrix_1_(\d+)", node.name) for node in graph.nodes)
    return {
        (_center_of(scope), int(u)): read_embedding_net(graph, f"filter_type_{scope}", f"_{u}")
        for scope, u in (match.groups() for match in first_layers if match)
    }


def _tables(graph: FrozenGraph, sel: list[int]) -> dict[Pair, Table]:
    """The neighbour's type shows in the slice of the environment matrix that a table is given."""
    type_at = {4 * sum(sel[:u]): u for u in range(len(sel)) if sel[u]}
    tables: dict[Pair, Table] = {}
    for node in graph.with_op("TabulateFusionSeA", "TabulateFusion"):
        scope, block = re.match(r"filter_type_(all|\d+)", node.name), graph.source(node, 3)
        if not scope or block.op != "Slice":
            raise not_implemented(f"an unknown variant of the table {node.name}")
        first, size = (int(graph.constant(graph.source(block, k).name)[1]) for k in (1, 2))
        if size == 0:
            continue
        if first not in type_at:
            raise Damaged(f"the table {node.name} does not fit its sel")
        if (pair := (_center_of(scope[1]), type_at[first])) not in tables:  # 2.1 repeats one-sided tables
            tables[pair] = read_table(graph, node)
    return tables

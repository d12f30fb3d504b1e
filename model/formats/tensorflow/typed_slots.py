"""The descriptors of a graph that have slots by type: se_e2_a, se_e2_r and se_e3."""

import re
from collections.abc import Sequence
from itertools import combinations_with_replacement, product

from .descriptor import Part, Site, common_part, count_types, mask_op, trained_slots
from .graph import Damaged, FrozenGraph, Node
from .nets import Net, precision_of, read_embedding_net, shape_of, stacked, under
from .refusals import not_implemented
from .tables import Table, joined, read_table

ALL = -1  # the centre's type of a one-sided net
Pair = tuple[int, int]  # the types of centre and neighbour


def read_typed_slots(graph: FrozenGraph, site: Site) -> Part:
    part, sel = common_part(graph, site, "environment"), site.slots
    if len(sel) != count_types(graph) or min(sel) < 0:
        raise Damaged(f"its sel is {sel[:20]} for {count_types(graph)} types")
    divisor = trained_slots(graph, site)
    kind = "se_e2_r" if site.is_radial else "se_e3" if _has_angles(graph, site) else "se_e2_a"
    part.section |= {"type": kind, "sel": sel, "tensorflow": {"divisor": divisor if divisor != sum(sel) else None}}
    if part.type_width and (site.ending or kind != "se_e2_a"):
        raise not_implemented(f"{'a hybrid' if site.ending else kind} with a type embedding")
    if part.type_width:
        _add_typed_net(graph, site, part)
    elif kind == "se_e3":
        _add_angles(graph, site, part)
    else:
        _add_pairs(graph, site, part)
    if site.is_radial and part.section["type_one_side"]:
        part.section["tensorflow"]["masked"] = mask_op(graph, site.environment) is not None
    return part


def _add_typed_net(graph: FrozenGraph, site: Site, part: Part) -> None:
    if not (net := read_embedding_net(graph, "filter_type_all")):
        raise not_implemented("an unknown variant of se_e2_a with a type embedding")
    part.section |= shape_of(graph, [net], site.stated)
    part.section["precision"] = precision_of(net[0].matrix)
    part.section["type_one_side"] = len(net[0].matrix) == 1 + part.type_width
    part.section["exclude_types"] = site.exclusions if mask_op(graph, site.environment) else []
    part.arrays |= under("embedding", stacked([net]))


def _add_pairs(graph: FrozenGraph, site: Site, part: Part) -> None:
    """A net or a table for each pair of types, or for each type of neighbour."""
    sel, types = site.slots, range(len(site.slots))
    tables, nets = _tables(graph, site), _nets(graph, site)
    if bool(tables) == bool(nets):
        raise not_implemented(f"an unknown variant of the embedding nets of {part.section['type']}")
    present = tables.keys() | nets.keys()
    one_side = any(t == ALL for t, _ in present)
    order = [(t, u) for u, t in product(types, [ALL] if one_side else types)]
    if present - set(order):
        raise Damaged("it has embedding nets for types that it lacks")

    if one_side:
        excluded = {pair for a, b in site.exclusions for pair in ((a, b), (b, a))}
    else:
        absent = {(t, u) for t, u in order if (t, u) not in present}
        excluded = {(t, u) for t, u in absent if (u, t) in absent and (sel[t] or sel[u])}
    for t, u in product(types, types):
        if sel[u] and (t, u) not in excluded and (ALL if one_side else t, u) not in present:
            raise Damaged(f"it lacks the embedding net for types {t} and {u}")
    part.section |= {"type_one_side": one_side, "exclude_types": sorted((t, u) for t, u in excluded if t <= u)}
    _add_weights(graph, site, part, [tables.get(pair) for pair in order], [nets.get(pair, []) for pair in order])


def _has_angles(graph: FrozenGraph, site: Site) -> bool:
    return f"filter_type_all{site.ending}/matrix_1_0_0" in graph or bool(_table_nodes(graph, site, "TabulateFusionSeT"))


def _add_angles(graph: FrozenGraph, site: Site, part: Part) -> None:
    """A net or a table for each two types of neighbours, u <= v. The others are never used."""
    types = range(len(site.slots))
    used = list(combinations_with_replacement(types, 2))
    nodes = _table_nodes(graph, site, "TabulateFusionSeT")
    nodes.sort(key=lambda node: (len(node.name), node.name))  # by their running numbers
    nets = {(u, v): read_embedding_net(graph, f"filter_type_all{site.ending}", f"_{u}_{v}") for u, v in used}
    if (len(nodes), sum(map(bool, nets.values()))) not in ((len(used), 0), (0, len(used))):
        raise not_implemented("an unknown variant of the embedding nets of se_e3")
    tables = {pair: read_table(graph, node) for pair, node in zip(used, nodes, strict=False)}
    order = [(u, v) for v, u in product(types, types)]
    _add_weights(graph, site, part, [tables.get(pair) for pair in order], [nets.get(pair, []) for pair in order])


def _add_weights(
    graph: FrozenGraph, site: Site, part: Part, tables: Sequence[Table | None], nets: Sequence[Net]
) -> None:
    """One of the two has entries, in the order of our nets."""
    if any(tables):
        keys, rows, arrays = joined(tables, site.stated)
        part.section["tensorflow"]["table_rows"] = rows
    else:
        arrays = stacked(nets)
        keys = shape_of(graph, list(filter(None, nets)), site.stated)
        keys["precision"] = precision_of(arrays["layers.0.matrix"])
    part.section |= keys
    part.arrays |= under("embedding", arrays)


def _center_of(scope: str) -> int:
    return ALL if scope == "all" else int(scope)


def _nets(graph: FrozenGraph, site: Site) -> dict[Pair, Net]:
    pattern = re.compile(rf"filter_type_(all|\d+){site.ending}/matrix_1_(\d+)")
    first_layers = (pattern.fullmatch(node.name) for node in graph.nodes)
    return {
        (_center_of(scope), int(u)): read_embedding_net(graph, f"filter_type_{scope}{site.ending}", f"_{u}")
        for scope, u in (match.groups() for match in first_layers if match)
    }


def _table_nodes(graph: FrozenGraph, site: Site, *ops: str) -> list[Node]:
    """Those of this part of a hybrid; otherwise all."""
    pattern = rf"filter_type_(all|\d+){site.ending}(_\d+)?/" if site.ending else ""
    return [node for node in graph.with_op(*ops) if re.match(pattern, node.name)]


def _tables(graph: FrozenGraph, site: Site) -> dict[Pair, Table]:
    """The neighbour's type shows in the slice of the environment matrix that a table is given."""
    sel, columns, position = site.slots, 4, 3
    ops = ["TabulateFusionSeA", "TabulateFusion"]
    if site.is_radial:
        columns, position, ops = 1, 2, ["TabulateFusionSeR"]
    type_at = {columns * sum(sel[:u]): u for u in range(len(sel)) if sel[u]}
    tables: dict[Pair, Table] = {}
    for node in _table_nodes(graph, site, *ops):
        scope, block = re.match(r"filter_type_(all|\d+)", node.name), graph.source(node, position)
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

"""Shrinks a traced graph. Every later stage takes time in proportion to the number of nodes."""

import operator
from typing import Any

import torch
from torch import Tensor, fx

from ...runtime.torch_private import schema_of

aten = torch.ops.aten
_RESHAPES = (aten.view.default, aten.reshape.default, aten.unsqueeze.default, aten.squeeze.dims, aten.squeeze.dim)
_IDLE_IF_ALIKE = (
    *_RESHAPES,
    aten.expand.default,
    aten.slice.Tensor,
    aten.alias.default,
    aten.clone.default,
    aten._to_copy.default,
    aten.lift_fresh_copy.default,
)


def _form(node: Any) -> tuple[Any, ...] | None:
    value = node.meta.get("val") if isinstance(node, fx.Node) else None
    return (value.dtype, value.device, *map(str, value.shape)) if isinstance(value, Tensor) else None


def _equivalent(node: fx.Node) -> Any:
    """An earlier node with the same value, if the operation does nothing; else None."""
    source: Any = node.args[0] if node.args else None
    if node.target is aten.permute.default:
        axes: Any = node.args[1]
        return source if list(axes) == list(range(len(axes))) else None
    if node.target is aten.cat.default:
        return source[0] if len(source) == 1 else None
    if node.target is operator.getitem and source.target is aten.split_with_sizes.default:
        return source.args[0] if len(source.args[1]) == 1 else None
    return source if node.target in _IDLE_IF_ALIKE and _form(node) and _form(node) == _form(source) else None


def _touched_by_writes(graph: fx.Graph) -> set[fx.Node]:
    """Some gradient formulas write in place. These nodes share memory with a tensor that is written."""
    memory: dict[fx.Node, fx.Node] = {}
    written = set()
    for node in graph.nodes:
        schema = schema_of(node.target)
        aliases = node.target is operator.getitem or (schema and any(each.alias_info for each in schema.returns))
        memory[node] = memory[node.all_input_nodes[0]] if aliases else node
        if schema and schema.is_mutable:
            written.add(memory[node.all_input_nodes[0]])
    return {node for node, owner in memory.items() if owner in written}


def simplify(graph: fx.GraphModule) -> None:
    """Drops idle and repeated operations, and joins chains of reshapes."""
    seen: dict[str, fx.Node] = {}
    returned = set(graph.graph.output_node().all_input_nodes)  # these must stay tensors of their own
    changing = _touched_by_writes(graph.graph)
    for node in graph.graph.nodes:
        if node.op != "call_function" or changing.intersection([node, *node.all_input_nodes]):
            continue
        if node.target is aten.view.default:
            node.target = aten.reshape.default  # which needs no clone before it
            while getattr(node.args[0], "target", None) in _RESHAPES:
                node.update_arg(0, node.args[0].args[0])
        if node not in returned:
            same = _equivalent(node) or seen.setdefault(f"{node.target}{node.args}{node.kwargs}", node)
            if same is not node:
                node.replace_all_uses_with(same)
    graph.graph.eliminate_dead_code()
    graph.recompile()

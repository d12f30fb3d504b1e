"""Rewrites of a traced graph whose weights are constants."""

import itertools
import operator
from typing import Any

import torch
from torch import Tensor, fx

from ..model.compile.tracing import known_size
from ..model.nn.products import suits_onednn
from ..runtime.torch_private import onednn_linear

aten = torch.ops.aten
LONGEST_INLINED = 32  # of the two shorter sides of a product
SMALLEST_PRODUCT = 512  # entries of a matrix; below it, oneDNN's set-up outweighs its speed
WIDEST_REPEATED = 64  # inputs of a product that costs little to repeat
FAR = 150  # nodes, over which it pays not to hold a result
_FREE = aten.reshape.default, aten.slice.Tensor, aten.unsqueeze.default, aten.sigmoid.default, aten.alias.default


def _value(graph: fx.GraphModule, node: fx.Node) -> Tensor:
    return operator.attrgetter(str(node.target))(graph)


def _constant(graph: fx.GraphModule, value: Tensor, before: fx.Node, number: int | str = "") -> fx.Node:
    name = f"constant{number}_for_{before.name}"
    graph.register_buffer(name, value.detach().clone(memory_format=torch.contiguous_format))
    with graph.graph.inserting_before(before):
        return graph.graph.get_attr(name)


def _tidy(graph: fx.GraphModule) -> None:
    graph.graph.eliminate_dead_code()
    used = {node.target for node in graph.graph.find_nodes(op="get_attr")}
    for name, _ in [*graph.named_buffers(recurse=False), *graph.named_parameters(recurse=False)]:
        if name not in used:
            delattr(graph, name)
    graph.recompile()


def fold_constants(graph: fx.GraphModule) -> None:
    """Computes now whatever depends on the weights alone, such as tables over types."""
    known: dict[fx.Node, Any] = {}
    for node in graph.graph.nodes:
        if node.op == "get_attr":
            known[node] = _value(graph, node)
        elif node.op == "call_function" and known.keys() >= set(node.all_input_nodes):
            arguments, keywords = fx.node.map_arg((node.args, node.kwargs), known.__getitem__)
            known[node] = node.target(*arguments, **keywords)
    for node, value in known.items():
        if node.op != "get_attr" and isinstance(value, Tensor) and not known.keys() >= set(node.users):
            node.replace_all_uses_with(_constant(graph, value, node))
    _tidy(graph)


def inline_small_products(graph: fx.GraphModule) -> None:
    """A small matrix product for each edge becomes a sum that Inductor joins with the gathers around it,
    so that their results are never stored.
    """
    for node in graph.graph.find_nodes(op="call_function", target=aten.bmm.default):
        (count, rows, inner), columns = node.args[0].meta["val"].shape, node.meta["val"].shape[2]
        sizes = [known_size(size) for size in (rows, inner, columns)]
        if known_size(count) or not all(sizes) or sorted(sizes)[1] > LONGEST_INLINED:
            continue
        with graph.graph.inserting_before(node):
            add = graph.graph.call_function
            terms = add(
                aten.mul.Tensor,
                tuple(add(aten.unsqueeze.default, pair) for pair in zip(node.args, (3, 1), strict=True)),
            )
        node.target, node.args = aten.sum.dim_IntList, (terms, [2])
    _tidy(graph)


def repeat_expansions(graph: fx.GraphModule) -> None:
    """A cheap product that is much larger than its input is computed again for the gradient, not kept for it."""
    place = {node: k for k, node in enumerate(graph.graph.nodes)}
    for product in graph.graph.find_nodes(op="call_function", target=aten.mm.default):
        matrices = [(side, each) for side, each in enumerate(product.args) if each.op == "get_attr"]
        if len(matrices) != 1:
            continue
        ((side, matrix),) = matrices
        n_in, n_out = _value(graph, matrix).shape[:: 1 if side else -1]
        if n_in > WIDEST_REPEATED or n_out < 3 * n_in:
            continue
        chain = [product]  # with what follows from it alone, at no cost in memory
        for node in chain:
            chain += [user for user in node.users if user.target in _FREE and place[user] < place[product] + FAR]
        late = {user for node in chain for user in node.users if place.get(user, 0) >= place[product] + FAR}
        copies: dict[fx.Node, fx.Node] = {}
        if late:
            with graph.graph.inserting_before(min(late, key=place.__getitem__)):
                for node in chain:
                    copies[node] = graph.graph.node_copy(node)
                    for source in copies.keys() & node.all_input_nodes:
                        copies[node].replace_input_with(source, copies[source])
        for user, node in itertools.product(late, chain):
            user.replace_input_with(node, copies[node])
    _tidy(graph)


def in_one_domain(graph: fx.GraphModule) -> None:
    """Replaces the halo by what it does without MPI, so that no operator of ours is left."""
    for outwards, target in ((True, torch.ops.dpaot.halo.default), (False, torch.ops.dpaot.halo_reverse.default)):
        for node in graph.graph.find_nodes(op="call_function", target=target):
            (rows, like), add = node.args, graph.graph.call_function
            with graph.graph.inserting_before(node):
                have, wanted = (add(aten.sym_size.int, (each, 0)) for each in (rows, like))
                if outwards:
                    shape: Any = [add(operator.sub, (wanted, have)), int(node.meta["val"].shape[1])]
                    node.target, node.args = aten.cat.default, ([rows, add(aten.new_zeros.default, (rows, shape))],)
                else:
                    node.target, node.args = aten.slice.Tensor, (rows, 0, 0, wanted)
    graph.recompile()


def keep_scalars_in_float64(graph: fx.GraphModule) -> None:
    """The ONNX exporter rounds Python's numbers to float32, and leaves tensors alone."""
    for node in graph.graph.nodes:
        inexact = [value for value in node.args if isinstance(value, float) and torch.tensor(value).item() != value]
        values = [each.meta.get("val") for each in (node, *node.all_input_nodes)] if inexact else []
        if not any(getattr(value, "dtype", None) == torch.float64 for value in values):
            continue
        packet = node.target.overloadpacket
        arguments = [
            _constant(graph, torch.tensor(value, dtype=torch.float64), node, k) if isinstance(value, float) else value
            for k, value in enumerate(node.args)
        ]
        if packet in (aten.full, aten.scalar_tensor):
            shape = arguments[0] if packet is aten.full else []
            node.target, node.args, node.kwargs = aten.expand.default, (arguments[-1], shape), {}
        elif hasattr(packet, "Tensor"):
            node.target, node.args = packet.Tensor, tuple(arguments)
    _tidy(graph)


def place_on(graph: fx.GraphModule, device: torch.device | fx.Node) -> None:
    """Has the graph create its tensors there. Its constants move with `to`."""
    for node in graph.graph.nodes:
        if "device" in node.kwargs:
            node.update_kwarg("device", device)
    graph.recompile()


def use_onednn(graph: fx.GraphModule) -> None:
    for node in graph.graph.find_nodes(op="call_function", target=aten.mm.default):
        rows, weights = node.args
        matrix = _value(graph, weights) if weights.op == "get_attr" else None
        if matrix is not None and suits_onednn(matrix) and matrix.numel() >= SMALLEST_PRODUCT:
            node.target = onednn_linear()
            node.args = rows, _constant(graph, matrix.T, node), None, "none", [], ""
    _tidy(graph)

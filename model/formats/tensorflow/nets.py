"""Finds the layers of a net in a graph, and stacks nets of one shape as `MLP` holds them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from ...nn.activations import Activation
from ...nn.mlp import MAX_WEIGHTS
from .graph import Array, Damaged, FrozenGraph
from .refusals import not_implemented

ADDITIONS = ("Add", "AddV2", "BiasAdd")
# By the ops that use a layer's sum; the first match counts.
_ACTIVATIONS = (
    ({"Pow"}, "gelu:tensorflow"),
    ({"Gelu"}, "gelu"),
    ({"GeluCustom"}, "gelu"),
    ({"Sigmoid", "Mul"}, "silu"),
    ({"Sigmoid"}, "sigmoid"),
    ({"Tanh"}, "tanh"),
    ({"Relu"}, "relu"),
    ({"Relu6"}, "relu6"),
    ({"Softplus"}, "softplus:tensorflow"),
)

Arrays = dict[str, Array]


@dataclass(frozen=True)
class Layer:
    name: str  # of the matrix
    weights: Arrays  # matrix [n_in, n_out], bias [n_out] and perhaps idt [n_out]
    has_bias: bool

    @property
    def matrix(self) -> Array:
        return self.weights["matrix"]


Net = list[Layer]


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": value for name, value in arrays.items()}


def read_layer(graph: FrozenGraph, pattern: str, needs_bias: bool = True) -> Layer:
    """`pattern` is the name of its nodes, with {} for matrix, bias or idt."""
    names = {part: pattern.replace("{}", part) for part in ("matrix", "bias", "idt")}
    matrix = graph.constant(names["matrix"])
    if matrix.ndim != 2 or not matrix.size:
        raise Damaged(f"{names['matrix']} has the shape {list(matrix.shape)}")
    has_bias = needs_bias or names["bias"] in graph
    bias = graph.constant(names["bias"]).ravel() if has_bias else np.zeros(matrix.shape[1])
    weights = {"matrix": matrix, "bias": bias}
    if names["idt"] in graph:
        weights["idt"] = graph.constant(names["idt"]).ravel()
    return Layer(names["matrix"], weights, has_bias)


def read_layers(graph: FrozenGraph, pattern_of: Callable[[int], str], needs_bias: bool = True) -> Net:
    """Layers 0, 1, ... for as long as the graph has them."""
    layers: Net = []
    for k in count():
        if pattern_of(k).replace("{}", "matrix") not in graph:
            break
        layers.append(read_layer(graph, pattern_of(k), needs_bias))
    return layers


def read_embedding_net(graph: FrozenGraph, scope: str, ending: str = "", needs_bias: bool = True) -> Net:
    """Empty if the graph has no such net."""
    return read_layers(graph, lambda k: f"{scope}/{{}}_{k + 1}{ending}", needs_bias)


def uses_of(graph: FrozenGraph, layer: Layer) -> list[Any]:
    return [node for node in graph.users(graph[layer.name]) if node.op == "MatMul"]


def _activation_of(graph: FrozenGraph, layer: Layer) -> str:
    sums = uses_of(graph, layer)[:1]
    if sums and layer.has_bias:
        sums = [node for node in graph.users(sums[0]) if node.op in ADDITIONS]
    if not sums:
        raise not_implemented(f"an unknown variant of the layer {layer.name}")
    ops = {node.op for node in graph.users(sums[0])}
    return next((name for signs, name in _ACTIVATIONS if signs <= ops), "linear")


def activation_of(graph: FrozenGraph, layers: Sequence[Layer], stated: Any) -> str:
    """That of all these hidden layers. `stated` is what the script says, if anything."""
    stated = str(stated).lower()
    if stated.startswith(("silut", "custom_silu")):  # too intricate to recognise
        return stated
    found = {_activation_of(graph, layer) for layer in layers} or {"tanh"}
    if len(found) > 1:
        raise not_implemented(f"layers with different activations ({', '.join(sorted(found))})")
    # An activation that dpaot does not know looks like none at all.
    if found == {"linear"} and not (graph.script and Activation(stated).kind == "linear"):
        raise not_implemented(f"an unknown activation after {layers[0].name}")
    return found.pop()


def shape_of(graph: FrozenGraph, hidden_layers: Sequence[Net], stated: dict[str, Any]) -> dict[str, Any]:
    """The keys of a config section, from the hidden layers of all its nets."""
    layers = [layer for net in hidden_layers for layer in net]
    return {
        "neuron": [layer.matrix.shape[1] for layer in hidden_layers[0]],
        "resnet_dt": any("idt" in layer.weights for layer in layers),
        "activation_function": activation_of(graph, layers, stated.get("activation_function")),
    }


def precision_of(weights: Array) -> str:
    return "float32" if weights.dtype == np.float32 else "float64"


def stacked(nets: Sequence[Net]) -> Arrays:
    """The state of an `MLP`. A net that the graph lacks, as its result is not used, gets zeros."""
    sample = next(net for net in nets if net)
    if len(nets) * sum(layer.matrix.size for layer in sample) > MAX_WEIGHTS:
        raise ValueError(f"its nets would have more than {MAX_WEIGHTS:,} weights, which is above the limit")

    def shapes(net: Net) -> list[dict[str, tuple[int, ...]]]:
        return [{part: value.shape for part, value in layer.weights.items()} for layer in net]

    for net in filter(None, nets):
        if shapes(net) != shapes(sample):
            raise Damaged(f"the nets of {net[0].name} and {sample[0].name} differ in shape")
    return {
        f"layers.{k}.{part}": np.stack([net[k].weights[part] if net else np.zeros_like(value) for net in nets])
        for k, layer in enumerate(sample)
        for part, value in layer.weights.items()
    }

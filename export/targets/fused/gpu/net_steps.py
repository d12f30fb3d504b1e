"""The fitting nets of a fused program, as steps for the kernel in runtime/triton/net.py."""

import math
from dataclasses import dataclass, field, fields, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .....runtime.triton.net import ACTIVATED, ALIGNED, BACKWARD, LINEAR, Step
from ..factors import Factors
from ..form import Dense
from ..layout import ACTIVATION_CODES, Arrays, integers


@dataclass(frozen=True)
class Net:
    """In float64."""

    layers: list[Dense]
    factors: dict[int, Factors] = field(default_factory=dict)  # by the number of their layer
    most_misfit: float = math.inf  # its square
    subtracts_vacuum: bool = False

    def with_unused_inputs(self, at: int, count: int) -> "Net":
        def wider(matrix: Tensor) -> Tensor:
            return torch.cat([pad(matrix[:at], (0, 0, 0, count)), matrix[at:]])

        first, *rest = self.layers
        factors = dict(self.factors)
        if own := factors.get(0):
            factors[0] = replace(own, left=wider(own.left), sketch=wider(own.sketch))
        return replace(self, layers=[replace(first, matrix=wider(first.matrix)), *rest], factors=factors)

    def with_constant_inputs(self, at: int, values: Tensor) -> "Net":
        """For a net without factors."""
        first, *rest = self.layers
        before, constant, after = first.matrix.tensor_split([at, at + len(values)])
        first = replace(first, matrix=torch.cat([before, after]), bias=first.bias + values @ constant)
        return replace(self, layers=[first, *rest])


def read_layers(arrays: Arrays, prefix: str) -> list[Dense]:
    layers: list[Dense] = []
    while f"{(name := f'{prefix}.{len(layers)}')}.matrix" in arrays:
        matrix, bias, step = (arrays[f"{name}.{part}"].double() for part in ("matrix", "bias", "step"))
        activation, threshold = ACTIVATION_CODES[arrays[f"{name}.activation"]], float(arrays[f"{name}.threshold"])
        layers.append(Dense(matrix, bias, step, activation, threshold, bool(arrays[f"{name}.skip"])))
    return layers


def read_net(arrays: Arrays, prefix: str, subtracts_vacuum: bool) -> Net:
    layers = read_layers(arrays, f"{prefix}.layer")
    factors = {
        k: Factors(*(arrays[f"{prefix}.factors.{k}.{each.name}"] for each in fields(Factors)))
        for k in range(len(layers))
        if f"{prefix}.factors.{k}.left" in arrays
    }
    return Net(layers, factors, float(arrays.get(f"{prefix}.most_misfit", math.inf)), subtracts_vacuum)


def _aligned(size: int) -> int:
    return size + -size % ALIGNED


class NetSteps:
    """Its public members are arguments of `net`."""

    def __init__(self, nets: list[Net], n_features: int, dtype: torch.dtype) -> None:
        self._n_features, self._dtype = n_features, dtype
        self._steps: list[Step] = []
        self._weights: dict[bytes, tuple[int, Tensor]] = {}  # types that share a net store it once
        self._n_weights = self._free = self.line = 0

        self.whole = self._of_types([replace(net, factors={}) for net in nets])
        self.factored = self._of_types(nets) if any(net.factors for net in nets) else None
        self.steps = integers(self._steps)
        self.doubles = any(step.second_end for step in self._steps)
        self.weights = torch.cat([values for _, values in self._weights.values()])

        layers = [layer for net in nets for layer in net.layers if layer.activation != "linear"]
        ((activation, threshold),) = {(layer.activation, layer.threshold) for layer in layers} or {("linear", 0.0)}
        self.activation = ACTIVATION_CODES.index(activation)
        self.constants = torch.tensor([[threshold, net.most_misfit] for net in nets], dtype=dtype)

    def _of_types(self, nets: list[Net]) -> Tensor:
        starts = [len(self._steps)]
        for net in nets:
            self._add(net)
            starts.append(len(self._steps))
        return integers(starts)

    def _add(self, net: Net) -> None:
        self._free = 0
        inputs, output = self._columns(len(net.layers[0].matrix)), self._columns(1)
        widest = max(layer.matrix.shape[1] for layer in net.layers)
        turns = self._columns(widest), self._columns(widest)  # only slopes are needed on the way back
        slopes = [self._columns(layer.matrix.shape[1]) for layer in net.layers]
        n_layers = len(net.layers)
        places = [inputs, *(turns[k % 2] for k in range(n_layers - 1)), output]  # of each layer's input

        for k, layer in enumerate(net.layers):
            self._forward(layer, net.factors.get(k), places[k], places[k + 1], slopes=slopes[k])
        if net.subtracts_vacuum:
            self._subtract_vacuum(net.layers, places)
        for k in reversed(range(n_layers)):
            earlier_slopes = slopes[k - 1] if k else -1
            self._backward(net.layers[k], net.factors.get(k), slopes[k], places[k + 1], places[k], earlier_slopes)

    def _subtract_vacuum(self, layers: list[Dense], places: list[int]) -> None:
        """The net's output for the parameters alone."""
        matrix = layers[0].matrix.clone()
        matrix[: self._n_features] = 0
        *hidden, last = replace(layers[0], matrix=matrix), *layers[1:]
        for k, layer in enumerate(hidden):
            self._forward(layer, None, places[k], places[k + 1])
        self._forward(replace(last, step=-last.step), None, places[-2], places[-1], skip=places[-1], skip_end=1)

    def _forward(self, layer: Dense, factors: Factors | None, source: int, target: int, **options: Any) -> None:
        (n_in, n_out), matrix, bias = layer.matrix.shape, layer.matrix, layer.bias
        if layer.skip:
            options |= {"skip": source, "skip_end": n_in}
        if layer.skip and n_out > n_in:
            options |= {"second": source - n_in, "second_start": n_in, "second_end": n_out}
        if factors:
            rank, both = factors.left.shape[1], torch.cat([factors.left, factors.sketch], dim=1)
            middle = self._columns(both.shape[1])
            self._step(LINEAR, source, middle, both, pad(-factors.center, (rank, 0)), sketch_from=rank)
            source, (matrix, bias) = middle, _second_factor(factors)
        kind = LINEAR if layer.activation == "linear" else ACTIVATED
        self._step(kind, source, target, matrix, bias, layer.step, **options)

    def _backward(
        self, layer: Dense, factors: Factors | None, d_sums: int, d_output: int, target: int, earlier_slopes: int
    ) -> None:
        """The slopes of a layer have become `d_sums`; those of the last one are that from the start."""
        (n_in, n_out), matrix = layer.matrix.shape, layer.matrix
        options: dict[str, Any] = {"slopes": earlier_slopes}
        if layer.skip:
            options |= {"skip": d_output, "skip_end": n_in}
        if layer.skip and n_out > n_in:
            options |= {"second": d_output + n_in, "second_end": n_in}
        if factors:
            middle = self._columns(factors.left.shape[1])
            self._step(BACKWARD, d_sums, middle, _second_factor(factors)[0].T)
            d_sums, matrix = middle, factors.left
        self._step(BACKWARD, d_sums, target, matrix.T, **options)

    def _step(
        self,
        kind: int,
        source: int,
        target: int,
        matrix: Tensor,
        bias: Tensor | None = None,
        scale: Tensor | None = None,
        **options: Any,
    ) -> None:
        n_in, n_out = matrix.shape
        bias = matrix.new_zeros(n_out) if bias is None else bias
        scale = matrix.new_ones(n_out) if scale is None else scale
        at_matrix = self._stored(pad(matrix.T, (0, -n_in % ALIGNED, 0, -n_out % ALIGNED)))
        at_vectors = self._stored(pad(torch.stack([bias, scale]), (0, -n_out % ALIGNED)))
        self._steps.append(
            Step(kind, source, _aligned(n_in), target, _aligned(n_out), at_matrix, at_vectors, **options)
        )

    def _columns(self, count: int) -> int:
        """Reserves them in the line, and returns the first."""
        first = self._free
        self._free += _aligned(count)
        self.line = max(self.line, self._free)
        return first

    def _stored(self, values: Tensor) -> int:
        flat = values.to(self._dtype).flatten()
        key = flat.numpy().tobytes()
        if key not in self._weights:
            self._weights[key] = self._n_weights, flat
            self._n_weights += len(flat)
        return self._weights[key][0]


def _second_factor(factors: Factors) -> tuple[Tensor, Tensor]:
    """The matrix [rank, outputs] and the bias, with the outputs in their own order."""
    back = factors.order.argsort()
    matrix = torch.cat([torch.eye(len(factors.mix), dtype=torch.float64), factors.mix], dim=1)
    return matrix[:, back], factors.bias[back]

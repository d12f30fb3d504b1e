"""Each operation of the engine against torch, in every precision and instruction set that this machine can run."""

import math

import numpy as np
import pytest
import torch
from formulas import CUTOFF, Edges, formula
from support import assert_close, instruction_sets, quietly, random_frame
from torch.nn import functional

from dpaot.export.packing import write
from dpaot.export.targets.native.build import build_native
from dpaot.model.graph.layout import take
from dpaot.model.nn.activations import Activation
from dpaot.model.nn.products import grouped_product
from dpaot.runtime import Runtime
from dpaot.runtime.forces import sum_into

pytestmark = pytest.mark.slow
in_both_precisions = pytest.mark.parametrize("precision", ["float32", "float64"])
FRAME = random_frame(0, n=37, side=8)  # its last block is not full, and its centres differ in their numbers of edges
ROUNDING = {"float32": 2**-23, "float64": 2**-52}


def weights(*shape, like):
    random = np.random.default_rng(shape)
    return like.new_tensor((random.normal(size=shape) / math.sqrt(shape[-2] if shape[1:] else 1)).tolist())


def results_by_instruction_set(model, path, monkeypatch, *frame, **inputs):
    write(path, model, [build_native(model)])
    for name in instruction_sets():
        monkeypatch.setenv("DPAOT_ISA", name)
        yield name, quietly(Runtime(path, "cpu").evaluate, *frame, atomic=True, **inputs)


WIDE = np.concatenate([np.linspace(-30, 30, 401), np.geomspace(1e-8, 1, 50), -np.geomspace(1e-8, 1, 50), [-80, 80]])
POSITIVE = np.geomspace(1e-12, 1e12, 500)
# Each with its arguments, and the size below which its errors count as absolute.
HUGE = np.concatenate([WIDE, 10.0 ** np.arange(2, 10), -(10.0 ** np.arange(2, 10))])  # as where atoms collapse
FUNCTIONS = {
    "exp": (torch.exp, WIDE, 0),
    "log": (torch.log, np.append(POSITIVE, np.linspace(0.5, 1.5, 101)), 0),
    "sqrt": (torch.sqrt, POSITIVE, 0),
    "rsqrt": (torch.rsqrt, POSITIVE, 0),
    "reciprocal": (torch.reciprocal, np.append(POSITIVE, -POSITIVE), 0),
    "sin": (torch.sin, 10 * WIDE, 1),
    "tanh": (torch.tanh, HUGE, 1),
    "sigmoid": (torch.sigmoid, HUGE, 1),
    "silu": (functional.silu, np.append(HUGE, [1e18, -1e18]), 10),
    "silut": (Activation("silut:3"), HUGE, 10),
    "gelu": (Activation("gelu"), HUGE, 10),
    "softplus": (functional.softplus, HUGE, 1),
    "relu6": (functional.relu6, np.append(WIDE, [0, 6]), 1),
    "clamp": (lambda x: x.clamp(-1, 6), np.append(WIDE, [-1, 6]), 1),
    "floor": (lambda x: x.floor() * x, np.append(WIDE, [-3, 4, 2.0**23 + 1, -(2.0**52) - 1]), 1),
    "step": (lambda x: torch.where(x > 0, x, -2 * x), np.append(WIDE, 0), 1),
    "integer part": (lambda x: x.long() * x, WIDE, 1),
}


@in_both_precisions
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_and_its_slope(tmp_path, monkeypatch, name, precision):
    """On a centre and on its one edge, which take different kernels."""
    function, x, floor = FUNCTIONS[name]
    x = x.astype(precision).astype(float).repeat(2)

    def energy(graph, given, dtype):
        own = graph.parameters.to(dtype)
        has_edge = Edges(graph, dtype).r.detach() > 0
        on_edges = sum_into(given(take(own, graph.center) * has_edge), graph.center, own.shape[0])
        return given(own).double() + on_edges.double() + 0 * Edges(graph, dtype).total(graph.vec[:, :1])

    coords = np.column_stack([np.arange(len(x)) // 2 * 2 * CUTOFF, np.arange(len(x)) % 2, np.zeros(len(x))])
    frame, inputs = (coords, np.zeros(len(x), int)), {"x": x[:, None]}
    expected = Runtime(formula(energy, "float64", function)).evaluate(*frame, atomic=True, **inputs)
    model = formula(energy, precision, function)
    for isa, found in results_by_instruction_set(model, tmp_path / "model", monkeypatch, *frame, **inputs):
        for key in ("atom_energy", "minus_slope"):
            scale = np.maximum(abs(getattr(expected, key)), floor or 1e-300)
            error = (getattr(found, key) - getattr(expected, key)) / scale
            assert_close(error, 0, atol=8 * ROUNDING[precision], err_msg=f"{key} with {isa}")


def linear_maps(edges):
    """Of edges and centres, with widths that fill no panel, addends, and several groups."""
    x = edges.features(13)
    own = edges.total(x) @ weights(13, 29, like=x)
    y = torch.tanh(x @ weights(13, 29, like=x) + take(own, edges.graph.center) + weights(29, like=x))
    return torch.tanh(edges.total(y[:, :28].unflatten(1, (4, 7)) @ weights(7, 5, like=x))).flatten(1)


def complex_map(edges):
    x = edges.features(64)
    U, V = weights(32, 64, like=x).chunk(2, dim=1)
    return edges.total(torch.tanh(x @ torch.cat([torch.cat([U, V], 1), torch.cat([-V, U], 1)])))


def nets_by_type(edges):
    graph, x = edges.graph, edges.features(9)
    y = grouped_product(x[:, None], weights(2, 9, 11, like=x), graph.types[graph.neighbor])[:, 0]
    return grouped_product(edges.total(y.tanh())[:, None], weights(2, 11, 7, like=x), graph.center_types)[:, 0].tanh()


def products_within_a_lane(edges):
    """Edges by edges, their sums over a centre, centres by edges, and centres by centres."""
    x = edges.features(35)
    y = x.unflatten(1, (5, 7)) @ x.cos().unflatten(1, (7, 5))
    moments = edges.graph.summed_products(y.flatten(1)[:, :9], x[:, :14]) / 10
    z = (take(moments, edges.graph.center) @ x[:, 14:28, None])[..., 0]
    return torch.cat([edges.total(z.tanh()), (moments @ moments.mT).flatten(1).tanh()], 1)


def lookups(edges):
    graph, x = edges.graph, edges.features(19)
    piece = (3 * edges.r.detach()).long()[:, 0]
    by_types = weights(2, 2, 19, like=x)[graph.types[graph.center], graph.types[graph.neighbor]]
    return edges.total(x * take(weights(20, 19, like=x), piece) * by_types)


def softmax_over_edges(edges):
    graph, x = edges.graph, 10 * edges.features(3)
    start = x.new_zeros(graph.center_types.shape[0], 3)
    top = start.scatter_reduce(0, graph.center[:, None].expand_as(x), x.detach(), "amax")
    shares = (x - take(top, graph.center)).exp()
    return edges.total(shares * x) / ((-top).exp() + edges.total(shares))


def messages(edges):
    """Two exchanges, with a state of the edges that outlasts both."""
    graph, x = edges.graph, edges.features(21)
    state = edges.total(x).tanh()
    for _ in range(2):
        x = (x + take(graph.halo(state) @ weights(21, 21, like=x), graph.neighbor)).tanh()
        state = state + edges.total(x) / 10
    return state


def pairs_of_a_shorter_list(edges):
    graph, x = edges.graph, edges.features(6)
    near, first, second = take(x, graph["near.edge"]), graph["near.first"], graph["near.second"]
    y = (take(near, first) * take(near, second) + take(near @ weights(6, 6, like=x), second)).tanh()
    back = sum_into(y, first, near.shape[0]) * sum_into(y.square(), second, near.shape[0]) / 10
    return edges.total((sum_into(back, graph["near.edge"], x.shape[0]) + graph["near.has"][:, None] * x).sin())


def attention(edges):
    slots = edges.graph.layout("slots")
    query, key, value = slots.spread(edges.features(66)).unflatten(2, (3, 2, 11)).permute(2, 0, 3, 1, 4)
    logits = torch.where(slots.filled[:, None, None], query @ key.mT, -1e30)
    return ((logits.softmax(-1) @ value) * query).sum(2).flatten(1)


TERMS = (
    linear_maps,
    complex_map,
    nets_by_type,
    products_within_a_lane,
    lookups,
    softmax_over_edges,
    messages,
    pairs_of_a_shorter_list,
    attention,
)


@in_both_precisions
@pytest.mark.parametrize("term", TERMS)
def test_operation_and_its_gradient(tmp_path, monkeypatch, term, precision):
    def energy(graph, _, dtype):
        rows = term(Edges(graph, dtype))
        return (rows * weights(rows.shape[1], like=rows)).sum(1, keepdim=True).double()

    expected = Runtime(formula(energy, "float64")).evaluate(*FRAME, atomic=True)
    for isa, found in results_by_instruction_set(formula(energy, precision), tmp_path / "model", monkeypatch, *FRAME):
        for key in ("atom_energy", "forces"):
            tolerance = 200 * ROUNDING[precision] * abs(getattr(expected, key)).max()
            assert_close(getattr(found, key), getattr(expected, key), atol=tolerance, err_msg=f"{key} with {isa}")

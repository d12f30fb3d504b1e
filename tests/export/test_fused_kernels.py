"""The kernels of `fused` for a GPU, through the traced program that a CUDA package is compiled from, and its backend.

They run on the GPU if there is one, and else under Triton's interpreter.
"""

import functools

import numpy as np
import pytest
import torch
from kernel_support import model_named, star
from support import DEVICE, assert_close, quietly, random_frame

from dpaot.export.passes import place_on
from dpaot.export.programs import Builder
from dpaot.export.targets.fused.factors import Factors
from dpaot.export.targets.fused.form import Dense
from dpaot.export.targets.fused.gpu.net_steps import Net, NetSteps
from dpaot.export.targets.fused.layout import ACTIVATION_CODES
from dpaot.model.nn.activations import Activation
from dpaot.runtime import Runtime
from dpaot.runtime.backends.device_steps import atom_rows
from dpaot.runtime.backends.list_backend import ListBackend
from dpaot.runtime.backends.torch_programs import open_eager
from dpaot.runtime.torch_private import load_script, scripted
from dpaot.runtime.triton import net

pytestmark = [pytest.mark.gpu, pytest.mark.compiles]
full = functools.partial(pytest.param, marks=pytest.mark.full)


@functools.cache
def traced(name):
    model = model_named(name)
    builder = Builder(model, None, None)
    lowered, companion = builder.fused_with_kernels(90)
    place_on(graph := lowered.graph(), torch.device(DEVICE))
    return model, graph.to(DEVICE), scripted(companion), builder.build("fused", "cpu").entry.details


def opened(name):
    """The model, its backend, and a list that gets the flags of each run of the package."""
    (model, graph, companion, _), device, flags = traced(name), torch.device(DEVICE), []

    def package(inputs):
        outputs = graph(*inputs)
        flags.append(outputs[-1].tolist())
        return outputs

    return model, ListBackend(model.info, load_script(companion, device), package, device, 1), flags


def compare(name, edges, tolerance):
    """With the eager model. Returns the flags of the centres, and the warnings."""
    model, backend, flags = opened(name)
    found, warning = backend.run([each.to(DEVICE) for each in edges])
    expected = atom_rows(
        open_eager(model.in_precision("float64"), "cpu", 1).run(list(edges))[0], len(edges[0]), True, 0
    )
    expected["energy"] = expected["atom_energy"].sum()
    for key, values in expected.items():  # torch's comparison, as some of the arrays are meant to be empty
        summed = max(len(edges[1]), 1) ** 0.5 if "virial" in key or key == "energy" else 1
        torch.testing.assert_close(found[key].cpu(), values, rtol=0, atol=summed * tolerance, msg=lambda m: key + m)  # noqa: B023
    return flags[0], warning


@pytest.mark.parametrize("counts", [[], [0], [1], [3, 0, 1, 33], full([1100, 2])], ids=str)
@pytest.mark.parametrize(("name", "tolerance"), [("se_e2_a", 1e-6), ("float32", 1e-4), ("dpa4c with a core", 1e-6)])
def test_any_number_of_neighbours(name, tolerance, counts):
    assert compare(name, star(traced(name)[0], counts), tolerance) == ([0] * len(counts), "")


@pytest.mark.parametrize(
    "name",
    [
        "se_e2_a_one_side_excluded",
        "table in a core",
        "sum with DPA-4C",
        *map(full, ("dpa1_v2_strip", "se_e2_a_fparam_aparam", "one element", "vacuum", "widening", "core")),
        *map(full, ("srtab with exclusions", "sum with other types", "dpa4c of degree 4")),
        full("dpa4c with angular widths"),
    ],
)
def test_options_and_pair_terms(name):
    model, *_ = traced(name)
    flags, _ = compare(name, star(model, [5, 0, 7, 3, 1, 4], closest=0.8), 1e-6)
    assert flags.count(0) >= 5


@pytest.mark.parametrize("name", ["se_e2_a", "dpa4c with a core", full("se_e2_a_fparam_aparam")])
def test_close_pairs_go_to_the_exact_model(name):
    model, *_ = traced(name)
    flags, warning = compare(name, star(model, [3, 2, 4, 1, 2, 5], closest=0.2), 1e-6)
    assert 0 < flags.count(0) < 6
    assert ("closer than anything in the training data" in warning) == (not model.core)


@pytest.mark.parametrize(
    ("types", "is_flagged"),
    [([0] * 3 + [1] * 20, False), ([0] * 4, True), ([1] * 21, True)],
    ids=["full", "too many O", "too many H"],
)
def test_centres_beyond_a_cap_go_to_the_exact_model(types, is_flagged):
    _, center, _, vec, parameters = star(traced("deleted")[0], [0, len(types)], 1.0)
    edges = torch.tensor([1, 0, *types]), center, 2 + torch.arange(len(types)), vec, parameters
    flags, warning = compare("deleted", edges, 1e-6)
    assert flags == [0, 2 * is_flagged]
    assert ("more neighbours than sel" in warning) == is_flagged


@pytest.mark.full
def test_factors_of_a_real_export_on_several_blocks():
    model, _, _, details = traced("factored")
    assert any(map(any, details["net_ranks"]))
    compare("factored", star(model, [1, 0, 9, 0, 2] * 28), 1e-4)


def on_kernel(nets, x):
    """Row k of x goes through net k % len(nets)."""
    steps, types = NetSteps(nets, x.shape[1], x.dtype), range(len(nets))
    groups = [torch.arange(t, len(x), len(nets)) for t in types]
    padded = [torch.nn.functional.pad(group, (0, -len(group) % net.ROWS)) for group in groups]
    starts = torch.tensor([sum(map(len, padded[:t])) for t in types])
    of_blocks = torch.cat([torch.full([len(padded[t]) // net.ROWS], t) for t in types])
    blocks = torch.cat(padded), starts, starts + torch.tensor(list(map(len, groups))), of_blocks
    given = (
        x,
        *(each.int() for each in blocks),
        steps.whole,
        steps.factored,
        steps.steps,
        steps.weights,
        steps.constants,
    )
    on_device = [None if each is None else each.to(DEVICE) for each in given]
    options = steps.line, steps.activation, steps.doubles, False, 2
    return [each.cpu() for each in net.net(*on_device, x.shape[1], *options)]


def in_torch(layers, x):
    y = x = x.clone().requires_grad_()
    for layer in layers:
        name = f"silut:{layer.threshold}" if layer.activation == "silut" else layer.activation
        z = layer.step * Activation(name)(y @ layer.matrix + layer.bias)
        y = z + y.tile(z.shape[1] // y.shape[1]) if layer.skip else z
    return [y.detach()[:, 0], torch.autograd.grad(y.sum(), x)[0]]


def normal(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed + sum(shape)))


def layer(n_in, n_out, activation="linear", skip=False, seed=0):
    matrix, bias, step = normal(n_in, n_out, seed=seed), normal(n_out, seed=seed), normal(n_out, seed=seed + 1)
    return Dense(matrix / n_in**0.5, bias, step, activation, 0.7 * (activation == "silut"), skip)


@pytest.mark.parametrize("activation", ACTIVATION_CODES)
def test_every_activation_with_both_kinds_of_skip(activation):
    layers = [layer(5, 20, activation), layer(20, 40, activation, True), layer(40, 40, activation, True), layer(40, 1)]
    x = 4 * normal(9, 5)
    torch.testing.assert_close(on_kernel([Net(layers)], x), in_torch(layers, x), rtol=0, atol=1e-12)


def test_each_centre_takes_the_factors_if_they_fit_it(monkeypatch):
    """The factors are another function here, so the way that a centre went shows in its result."""
    monkeypatch.setattr(net, "MOST_PROGRAMS", 2)
    whole, x = [layer(7, 20, "tanh"), layer(20, 1)], normal(300, 7)
    order = torch.randperm(20, generator=torch.Generator().manual_seed(0))
    factors = Factors(normal(7, 6), normal(6, 14), normal(20, seed=5), order, normal(7, 12), normal(12))
    matrix = torch.cat([factors.left, factors.left @ factors.mix], dim=1)[:, order.argsort()]
    factored = [Dense(matrix, factors.bias[order.argsort()], whole[0].step, "tanh"), whole[1]]
    misfit = (x @ factors.sketch - factors.center).square().sum(1)
    most = float(misfit.quantile(0.4))

    energy, gradient = on_kernel([Net(whole, {0: factors}, most), Net(whole)], x)
    fits = (misfit <= most) & (torch.arange(300) % 2 == 0)
    for rows, layers in ((fits, factored), (~fits, whole)):
        torch.testing.assert_close([energy[rows], gradient[rows]], in_torch(layers, x[rows]), rtol=0, atol=1e-12)


def as_runtime(name):
    model, backend, _ = opened(name)
    runtime = Runtime(model, DEVICE)
    runtime._opened = backend
    return runtime, Runtime(model, "cpu")


@pytest.mark.parametrize("closest", [0.9, 0.3])
def test_runtime_keeps_its_list_through_moves_and_changes_of_type(closest):
    (runtime, eager), (coords, types, box) = as_runtime("se_e2_a"), random_frame(0, n=6, side=6)
    coords[1] = coords[0] + [closest, 0, 0]
    tensors = [torch.tensor(each, device=DEVICE) for each in (coords, types)]
    for step, atomic in enumerate((False, True, False)):
        tensors[0][2:] += 0.1
        tensors[1][5] = -1 if step == 2 else 1
        arrays = [each.cpu().numpy() for each in tensors]
        found, expected = (
            quietly(runtime.evaluate, *tensors, box, atomic=atomic),
            quietly(eager.evaluate, *arrays, box, atomic=True),
        )
        for name in ("energy", "forces", "stress", *["atom_energy", "atom_virial"] * atomic):
            assert_close(getattr(found, name).cpu(), getattr(expected, name), atol=1e-5, err_msg=name)


def test_runtime_with_arrays_joined_frames_and_faults():
    runtime, eager = as_runtime("se_e2_a")
    frames = [random_frame(seed, n=3, side=6) for seed in range(2)]
    expected = eager.evaluate_batch(frames)
    for found, wanted in zip(
        [*runtime.evaluate_batch(frames), runtime.evaluate(*frames[0])], expected * 2, strict=False
    ):
        for name in ("energy", "forces", "virial"):
            assert_close(getattr(found, name), getattr(wanted, name), atol=1e-5, err_msg=name)
    with np.errstate(all="ignore"), pytest.raises(ValueError, match="atoms 0 and 2 are coincident"):
        runtime.evaluate([[0, 0, 0], [1, 0, 0], [0, 0, 0]], [0, 1, 1])
    with pytest.warns(RuntimeWarning) as caught:
        runtime.evaluate([[0, 0, 0], [1, 0, 0], [0, 0.1, 0]], [0, 1, 1])
    assert any("implausibly close (0.1 A)" in str(each.message) for each in caught)

"""Schedules, losses, optimizers, sampling and statistics, against their formulas."""

import collections
import math

import numpy as np
import pytest
import torch
from data_support import NAMES, labelled, system_frames, tree_of, write_tree, write_xyz
from support import assert_close, new_model

from dpaot.model.data import Request, open_systems
from dpaot.model.data.graphs import GraphBuilder
from dpaot.model.data.survey import every_sample
from dpaot.model.descriptors.parts.stencil import TOLERANCE
from dpaot.model.nn.products import grouped_product
from dpaot.model.schema import by_type
from dpaot.model.training.inputs.config import DataConfig
from dpaot.model.training.run.figures import figures_of
from dpaot.model.training.sampler import Dataset, Sampler
from dpaot.model.training.statistics import Statistics
from dpaot.model.training.step.loss import LOSSES
from dpaot.model.training.step.muon import orthogonalize
from dpaot.model.training.step.objective import Objective
from dpaot.model.training.step.optimizers import OPTIMIZERS
from dpaot.model.training.step.schedules import SCHEDULES
from dpaot.model.training.step.stepper import Stepper
from dpaot.runtime import Runtime
from dpaot.runtime.declarations import ENERGY_OUTPUTS

GRAPHS = GraphBuilder("vesin", 4.0, torch.device("cpu"))


@pytest.mark.parametrize(
    ("section", "rates"),
    [
        ({"decay_steps": 250}, {0: 1, 249: 1, 250: 0.1, 999: 1e-3}),
        ({"decay_steps": 250, "smooth": True}, {125: 10**-0.5}),
        ({}, {10: 1, 11: 1e-4 ** (11 / 1000)}),  # 5,000 steps do not fit, and become 11
        ({"decay_steps": 10, "decay_rate": 0.5}, {20: 0.25, 900: 1e-4}),
        ({"warmup_steps": 200, "warmup_start_factor": 0.2, "decay_steps": 200}, {0: 0.2, 100: 0.6, 200: 1, 400: 0.1}),
        ({"type": "cosine", "warmup_ratio": 0.2}, {50: 0.25, 200: 1, 600: 0.50005}),
        ({"type": "wsd"}, {900: 1, 950: 2 / 10001}),
        ({"type": "wsd", "decay_type": "linear", "decay_phase_ratio": 0.5}, {500: 1, 750: 0.50005}),
        ({"type": "wsd", "decay_type": "cosine"}, {925: 1e-4 + 0.9999 * (1 + math.sqrt(0.5)) / 2}),
    ],
)
def test_schedules(section, rates):
    schedule = by_type({"start_lr": 1.0, "stop_lr_ratio": 1e-4, **section}, SCHEDULES, "exp")
    assert {step: schedule.rate(step, 1000) for step in rates} == pytest.approx(rates)


def huber(x, delta):
    return np.where(np.abs(x) <= delta, x**2 / 2, delta * (np.abs(x) - delta / 2))


def norm(x):
    return np.linalg.norm(x, axis=1, keepdims=True)


# Options, and the terms from dE [F], dF [N, 3], dV [F, 9], n [F, 1] and the force label.
LOSS_FORMS = [
    ({}, lambda e, f, v, n, _: (e**2 / n, f**2, v**2 / n)),
    ({"intensive_ener_virial": True}, lambda e, f, v, n, _: ((e / n) ** 2, f**2, (v / n) ** 2)),
    ({"relative_f": 0.5}, lambda e, f, v, n, label: (e**2 / n, (f / (norm(label) + 0.5)) ** 2, v**2 / n)),
    ({"loss_func": "mae"}, lambda e, f, v, n, _: (abs(e) / n, abs(f), abs(v) / n)),
    ({"loss_func": "mae", "f_use_norm": True}, lambda e, f, v, n, _: (abs(e) / n, norm(f), abs(v) / n)),
    (
        {"use_huber": True, "huber_delta": [1.0, 0.1, 0.2]},
        lambda e, f, v, n, _: (huber(e / n, 1.0), huber(f, 0.1), huber(v / n, 0.2)),
    ),
    (
        {"use_huber": True, "f_use_norm": True, "huber_delta": 0.3},
        lambda e, f, v, n, _: (huber(e / n, 0.3), huber(norm(f), 0.3), huber(v / n, 0.3)),
    ),
]


@pytest.mark.parametrize(("options", "form"), LOSS_FORMS)
def test_energy_loss_counts_only_labels_that_exist(tmp_path, options, form):
    frames = [labelled(k, n) for k, n in enumerate((5, 9, 3, 7))]
    del frames[0]["energy"], frames[1]["force"], frames[2]["virial"], frames[3]["virial"]
    request = Request(NAMES, 4.0, ("energy", "force", "virial"))
    samples = list(every_sample(open_systems([write_xyz(tmp_path / "a.xyz", frames)], request)))
    model = new_model(atom_exclude_types=[1])
    loss = by_type({"start_pref_v": 3, "limit_pref_v": 1, **options}, LOSSES, "ener")
    objective = Objective(model, loss, loss.terms(ENERGY_OUTPUTS))
    example = objective.example(samples, GRAPHS(samples))
    sums, gradients = objective.gradients(example, torch.ones(3))
    assert all(gradient.isfinite().all() for gradient in gradients)

    entries = [], [], []
    for frame in frames:
        out, kept = Runtime(model).evaluate(frame["coord"], frame["types"], frame["box"]), frame["types"] == 0
        force = frame.get("force", out.forces)[kept]
        errors = out.energy - frame.get("energy", 0), out.forces[kept] - force, out.virial - frame.get("virial", 0)
        for found, name, value in zip(entries, request.labels, form(*errors, kept.sum(), force), strict=True):
            found += np.ravel(value).tolist() if name in frame else []
    means = [np.mean(found) for found in entries]
    assert_close(sums[:, 0] / example.counts, means, rtol=1e-10)
    shown = figures_of(objective.terms, sums.tolist(), example.counts.tolist(), 0.5)
    assert shown["rmse"] == pytest.approx(math.sqrt(np.dot([0.51, 500.5, 2], means)))


def test_atomic_energy_weighted_force_and_tensor_terms(tmp_path):
    random = np.random.default_rng(0)
    shapes = {"atom_ener": (8, 1), "atom_pref": (8, 1), "atomic_weight": (8, 1), "dipole": 3, "atomic_dipole": (8, 3)}
    frame = labelled(0) | {name: random.random(shape) for name, shape in shapes.items()}
    samples = list(
        every_sample(open_systems([write_tree(tmp_path, tree_of([frame]))], Request(NAMES, 4, ["force", *shapes])))
    )

    def figures(model, section):
        loss = by_type(section, LOSSES)
        objective = Objective(model, loss, loss.terms(model.config.outputs))
        example = objective.example(samples, GRAPHS(samples))
        found = figures_of(
            objective.terms, objective(example.inputs, example.targets).tolist(), example.counts.tolist(), 1
        )
        return found, Runtime(model).evaluate(frame["coord"], frame["types"], frame["box"], atomic=True)

    on = {f"{end}_pref_{key}": key in ("ae", "pf") for end in ("start", "limit") for key in ("e", "f", "ae", "pf")}
    found, out = figures(new_model(), {"type": "ener", **{key: float(value) for key, value in on.items()}})
    assert found["rmse_ae"] ** 2 == pytest.approx(np.mean((out.atom_energy - frame["atom_ener"][:, 0]) ** 2))
    assert found["rmse_pf"] ** 2 == pytest.approx(np.mean(frame["atom_pref"] * (out.forces - frame["force"]) ** 2))

    section = {"type": "tensor", "pref": 2, "pref_atomic": 3, "enable_atomic_weight": True}
    found, out = figures(new_model(fitting_net={"type": "dipole"}), section)
    total = np.mean((out.tensor - frame["dipole"]) ** 2)
    local = np.mean((frame["atomic_weight"] * (out.atom_tensor - frame["atomic_dipole"])) ** 2)
    expected = {"rmse": 2 * total + 3 * local, "rmse_global_dipole": total / 64, "rmse_local_dipole": local}
    assert {name: value**2 for name, value in found.items()} == pytest.approx(expected)


@pytest.mark.parametrize("one_side", [True, False])
def test_tabulated_gradients_match_the_exact_ones(tmp_path, one_side):
    frames = [labelled(k, n) for k, n in enumerate((12, 1, 7))]
    request = Request(NAMES, 4.0, ("energy", "force"))
    samples = list(every_sample(open_systems([write_xyz(tmp_path / "a.xyz", frames)], request)))
    model, loss = new_model({"type_one_side": one_side, "exclude_types": [[1, 1]]}), by_type({}, LOSSES, "ener")
    objective = Objective(model, loss, loss.terms(ENERGY_OUTPUTS))

    def gradient(stepper):
        example, differentiate = stepper.prepare(samples)
        return torch.cat([g.flatten() for g in differentiate(example, torch.ones(2))[1]])

    exact, tabulated = gradient(Stepper(objective, GRAPHS, None)), Stepper(objective, GRAPHS, 1.2)
    assert 0 < (gradient(tabulated) - exact).abs().max() < TOLERANCE[torch.float64] * exact.abs().max()
    assert torch.equal(gradient(Stepper(objective, GRAPHS, 2.5)), exact)  # closer pairs than the tables hold

    assert tabulated.check_tables()
    model.descriptor.embedding.layers[0].matrix.data *= 300
    assert not tabulated.check_tables()
    assert torch.equal(gradient(tabulated), gradient(Stepper(objective, GRAPHS, None)))


class Weights(torch.nn.Module):
    def __init__(self):
        super().__init__()
        shapes = {"w": (4, 6), "b": (4, 6), "some_bias": (4, 6), "adam_w": (4, 6), "adamw_v": (5,)}
        shapes |= {"adamw_z_bias": (5,), "thin": (1, 6), "stack": (3, 4, 6)}
        self.named = torch.nn.ParameterDict(
            {name: torch.ones(shape, dtype=torch.float64) for name, shape in shapes.items()}
        )
        self.model = new_model({"resnet_dt": True})


def test_weight_decay_shows_the_routing_of_hybrid_muon():
    module = Weights()
    before = {name: value.clone() for name, value in module.named_parameters()}
    optimizer = by_type({"type": "HybridMuon", "weight_decay": 0.5}, OPTIMIZERS).build(module)
    for parameter in module.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step(0.1)
    decayed = {name for name, value in module.named_parameters() if not torch.equal(value, before[name])}
    # The first embedding matrix and the last fitting one are vectors, as are the idt of every net.
    matrices = ["descriptor.embedding.layers.1", "head.net.layers.0", "head.net.layers.1"]
    assert decayed == {"named.w", "named.adamw_v", "named.stack", *(f"model.{name}.matrix" for name in matrices)}
    assert all(torch.allclose(module.get_parameter(name), 0.95 * before[name]) for name in decayed)


@pytest.mark.parametrize(("mode", "shape"), [("slice", (3, 4, 6)), ("flat", (1, 12, 6)), ("2d", None)])
def test_muon_step(mode, shape):
    module = Weights()
    optimizer = by_type({"type": "HybridMuon", "muon_mode": mode, "weight_decay": 0}, OPTIMIZERS).build(module)
    weight = module.named["stack"]
    weight.grad = torch.randn(3, 4, 6, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    optimizer.step(0.1)
    if shape is None:
        expected = weight.grad.sign()
    else:  # the first momentum is parallel to the gradient, so the score moves from 0.5 to 0.55
        direction = orthogonalize((1 - 0.95**2) * weight.grad.view(shape), True).reshape(3, 4, 6)
        expected = 0.18 * math.sqrt(max(shape[1:])) * (0.1 + 0.9 * 0.55) * direction
    torch.testing.assert_close(1 - weight.detach(), 0.1 * expected)
    assert torch.equal(module.named["w"], torch.ones(4, 6, dtype=torch.float64))  # it had no gradient


@pytest.mark.parametrize(("polar_express", "error"), [(False, 1e-3), (True, 0.15)])
@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_orthogonalization(polar_express, error, shape):
    matrix = torch.randn(2, *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    assert (orthogonalize(matrix, polar_express) - left @ right).abs().max() < error


@pytest.mark.parametrize(("kind", "moved"), [("Adam", 0.1), ("AdamW", 0.05)])
def test_adam_couples_its_decay_and_adamw_does_not(kind, moved):
    module = Weights()
    optimizer = by_type({"type": kind, "weight_decay": 0.5}, OPTIMIZERS).build(module)
    module.named["w"].grad = torch.zeros(4, 6, dtype=torch.float64)
    optimizer.step(0.1)
    assert module.named["w"][0, 0].item() == pytest.approx(1 - moved)


@pytest.fixture(scope="module")
def systems(tmp_path_factory):
    """12 frames of 4 atoms, 5 of 10, and 3 of 40."""
    folder = tmp_path_factory.mktemp("systems")
    for k, (count, n) in enumerate([(12, 4), (5, 10), (3, 40)]):
        write_tree(folder / str(k), tree_of(system_frames(count, n)))
    return open_systems([folder], Request(NAMES, 4.0, ("energy",)))


def dataset(systems, **options):
    return Dataset(systems, DataConfig(systems=["unused"], **options), "data")


@pytest.mark.parametrize(
    ("options", "sizes", "weights"),
    [
        ({}, [8, 4, 1], [2, 2, 3]),
        ({"batch_size": "auto:11"}, [3, 2, 1], [4, 3, 3]),
        ({"batch_size": "max:21"}, [5, 2, 1], [3, 3, 3]),
        ({"batch_size": "filter:21"}, [5, 2], [3, 3]),
        ({"batch_size": "mixed:4"}, [1, 1, 1], [12, 5, 3]),
        ({"batch_size": [1, 2, 3], "auto_prob": "prob_uniform"}, [1, 2, 3], [1, 1, 1]),
        ({"batch_size": 1, "auto_prob": "prob_sys_size; 0:1:0.5; 1:3:2"}, [1, 1, 1], [0.5, 1.25, 0.75]),
        ({"batch_size": 1, "auto_prob": "prob_sys_size;1:2:1"}, [1, 1, 1], [0, 1, 0]),
        ({"batch_size": 1, "sys_probs": [-1, 0.25, -1]}, [1, 1, 1], [0.6, 0.25, 0.15]),
    ],
)
def test_batch_sizes_and_probabilities(systems, options, sizes, weights):
    data = dataset(systems, **options)
    assert data.batch_sizes == sizes
    sampler = Sampler(data, [0])
    draws = [sampler.draw() for _ in range(3000)]
    drawn = collections.Counter(draw[0][0] for draw in draws)
    assert_close(data.probabilities, np.divide(weights, sum(weights)), rtol=1e-7)
    assert_close([drawn[s] / 3000 for s in range(len(sizes))], data.probabilities, atol=0.03)
    assert any(len({s for s, _ in draw}) > 1 for draw in draws) == (options.get("batch_size") == "mixed:4")


def test_each_pass_takes_every_frame_once_in_a_new_order(systems):
    sampler = Sampler(dataset(systems[:1], batch_size=5), [0])
    batches = [[k for _, k in sampler.draw()] for _ in range(6)]
    assert list(map(len, batches)) == [5, 5, 2] * 2
    first, second = np.concatenate(batches).reshape(2, 12).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(12))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": [1, 2]}, "2 entries for 3 systems"),
        ({"batch_size": "filter:2"}, "leaves no frame"),
        ({"auto_prob": "prob_sys_size;0:9:1"}, "there are 3"),
        ({"auto_prob": "by_size"}, "must be prob_uniform"),
        ({"sys_probs": [0, 0, 0]}, "probability of 0"),
    ],
)
def test_bad_sampling_rules(systems, options, message):
    with pytest.raises(ValueError, match=message):
        dataset(systems, **options)


def test_statistics(systems):
    model = new_model(type_map=[*NAMES, "C"], preset_out_bias={"energy": [None, -1.25, None]})
    statistics = Statistics(model, dataset(systems, batch_size=2), GRAPHS, n_batches=100, seed=0)
    model.fit_statistics(statistics)
    statistics.fit_bias(residual=False)

    samples = list(every_sample(systems))
    batch = GRAPHS(samples)
    vec = batch.edges.vec[batch.edges.types[batch.edges.center] == 0].numpy()
    r = norm(vec)
    z = np.clip((r - 0.5) / 3.5, 0, 1)
    s = (1 - 10 * z**3 + 15 * z**4 - 6 * z**5) / r
    slots = 60 * int((batch.edges.types == 0).sum())
    m = s.sum() / slots
    expected = [math.sqrt((s**2).sum() / slots - m**2), math.sqrt((s**2).sum() / 3 / slots)]
    environment = model.descriptor.environment
    assert_close(environment.mean[0], [m, 0, 0, 0], rtol=1e-7)
    assert_close(environment.std[0], np.repeat(expected, [1, 3]), rtol=1e-4)  # the mean vector is near 0
    assert (environment.mean[2].tolist(), environment.std[2].tolist()) == ([0] * 4, [0.1] * 4)

    counts = np.array([np.bincount(sample.frame.types) for sample in samples])
    rest = np.ravel([sample.labels["energy"] for sample in samples]) + 1.25 * counts[:, 1]
    assert_close(model.head.out_bias[:, 0], [rest @ counts[:, 0] / (counts[:, 0] ** 2).sum(), -1.25, 0], rtol=1e-7)


def test_large_products_have_the_gradients_of_plain_ones():
    random = torch.Generator().manual_seed(0)
    x, matrices = (torch.randn(shape, generator=random).requires_grad_() for shape in ((3, 8, 200), (4, 200, 110)))
    net, results = torch.tensor([0, 0, 3]), []
    for y in (grouped_product(x, matrices, net), x @ matrices[net]):
        (slope,) = torch.autograd.grad((y / 20).tanh().sum(), x, create_graph=True)
        results.append([y, *torch.autograd.grad(slope.square().sum() + y.sum(), (x, matrices))])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_rare_composition_in_a_structure_file_is_sampled(tmp_path):
    frames = [labelled(k, 4, types=[0] * 4) for k in range(40)] + [labelled(0, 4, types=[0, 1, 1, 1])]
    data = dataset(
        open_systems([write_xyz(tmp_path / "a.xyz", frames)], Request(NAMES, 4.0, ("energy",))), batch_size=1
    )
    assert [(0, 40)] in data.for_statistics(n_batches=2, seed=0)

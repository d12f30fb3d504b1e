"""DPA-4C beyond its reference cases: sizes, statistics, charge states, and the interpolation that training uses."""

import numpy as np
import pytest
import torch
from ase.build import bulk
from compact_support import ANGULAR, COMPACT, compact_model, graph_of
from data_support import NAMES, labelled, write_xyz
from scipy.spatial.transform import Rotation
from support import assert_close, model_file, random_frame

from dpaot.model.data import Request, open_systems
from dpaot.model.data.graphs import GraphBuilder
from dpaot.model.data.survey import every_sample
from dpaot.model.descriptors.dpa4c.harmonics import TRIPLES, coupling
from dpaot.model.descriptors.parts.stencil import TOLERANCE
from dpaot.model.potentials import build, parse_model
from dpaot.model.schema import by_type
from dpaot.model.training.step.loss import LOSSES
from dpaot.model.training.step.objective import Objective
from dpaot.model.training.step.optimizers import OPTIMIZERS
from dpaot.model.training.step.stepper import Stepper
from dpaot.runtime import Runtime
from dpaot.runtime.declarations import ENERGY_OUTPUTS

CHARGED = {"add_chg_spin_ebd": True, "default_chg_spin": [-1, 2]}


def from_preset(name, **section):
    return build(parse_model({"preset": name, **section}, "test"))


@pytest.mark.parametrize(
    ("size", "n_features", "with_two", "with_all"),
    [
        ("nano", 70, 28_881, 29_809),
        ("mini", 144, 141_801, 145_513),
        ("neo", 208, 334_665, 342_089),
        ("air", 219, 426_249, 433_673),
        ("plus", 541, 1_442_113, 1_456_961),
    ],
)
def test_named_sizes(size, n_features, with_two, with_all):
    name = f"dpa4c-{size}-v20260901"
    for model, expected in ((from_preset(name, type_map=["O", "H"]), with_two), (from_preset(name), with_all)):
        assert model.descriptor.n_features == n_features
        assert sum(weight.numel() for weight in model.parameters()) == expected
        assert model.precisions == {"float32"}


def test_keys_beside_a_preset_win():
    model = from_preset("dpa4c-nano-v20260911", descriptor={"rcut": 5.0}, fitting_net={"neuron": [7]})
    assert (model.cutoff, model.config.descriptor.channels) == (5.0, 8)
    assert (model.config.fitting_net.neuron, model.config.fitting_net.activation_function) == ([7], "silu")
    assert model.type_map[::117] == ["H", "Og"]
    assert not model.descriptor.radial.omega.requires_grad


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"descriptor": COMPACT | {"sel": 100}}, "has no 'sel'"),
        ({"descriptor": COMPACT | {"rcut": [4.0, 6.0]}}, "a list for 'rcut'"),
        ({"descriptor": COMPACT | {"n_blocks": 2}}, "'n_blocks' changes the result"),
        ({"descriptor": COMPACT | {"use_spin": [True, False]}}, "'use_spin' changes the result"),
        ({"descriptor": COMPACT | {"channels": 24}}, "descriptor.channels"),
        ({"descriptor": COMPACT | {"angular_channels": [4, 4, 2]}}, "each degree from 1 to lmax, so 2 of them"),
        ({"descriptor": COMPACT | {"angular_channels": [4, 6]}}, "must not rise with the degree"),
        ({"descriptor": COMPACT | {"angular_channels": [9, 4]}}, "must start at 8 or less"),
        ({"descriptor": COMPACT | {"channels": 32, "angular_channels": [17, 4]}}, "must start at 16 or less"),
        ({"descriptor": COMPACT | {"angular_probes": [4, 5]}}, r"the channels of each degree, \[4, 4\]"),
        ({"descriptor": COMPACT | {"precision": "bfloat16"}}, "descriptor.precision"),
        ({"descriptor": {"type": "hybrid", "list": [COMPACT]}}, "the type 'dpa4c' is not implemented"),
        ({"fitting_net": {"type": "dipole"}}, "a dipole head on the dpa4c descriptor"),
        ({"fitting_net": {"type": "dpa4_ener"}}, "dpa4_ener"),
        ({"use_srtab": "table.txt", "sw_rmin": 1, "sw_rmax": 2}, "'use_srtab' with the dpa4c"),
        ({"bridging_method": "zbl"}, "'bridging_method'"),
        ({"preset": "dpa4c-mini-duo-v20260911"}, "the preset 'dpa4c-mini-duo-v20260911' is not implemented"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        parse_model({"type_map": NAMES, "descriptor": COMPACT} | changes, "test")


def test_couplings_are_those_of_the_file():
    state = torch.load(model_file("dpa4c_modes"), weights_only=True)["model"]
    stored = state["model.Default.atomic_model.descriptor.readout.bispectrum_coupling"]
    assert_close(np.concatenate([coupling(triple).ravel() for triple in TRIPLES]), stored, atol=1e-14)


def test_wider_angular_features_are_invariant_and_all_differ():
    model = compact_model(ANGULAR)
    graph = graph_of(model, *random_frame(0))
    turn = -torch.from_numpy(Rotation.from_rotvec([0.3, -1.1, 0.7]).as_matrix())
    with torch.no_grad():
        features, _ = model.descriptor(graph)
        turned, _ = model.descriptor(graph.with_vectors(graph.vec @ turn))
    assert_close(turned, features, atol=1e-10)
    of_geometry = features[:, :-16].T
    assert torch.pdist(of_geometry).min() > 1e-6


def test_statistics_give_every_feature_the_size_of_the_embedding():
    model = compact_model({"lmax": 3})
    with torch.no_grad():
        features, _ = model.descriptor(graph_of(model, *random_frame(0)))
        tau = model.type_vectors().square().mean().sqrt()
    assert_close(features[:, :-8].square().mean(0).sqrt(), tau, rtol=1e-9)
    assert_close(features[:, -10:-8].mean(0), 0, atol=1e-12)
    assert not model.descriptor.mean[:-10].any()


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("lattice_constant", [3.6, 30])
def test_statistics_of_perfect_crystals_stay_usable(precision, lattice_constant):
    """Most features vanish there by symmetry, or all for want of neighbours."""
    model, crystal = compact_model({"precision": precision}), bulk("Cu", a=lattice_constant, cubic=True).repeat(2)
    types = np.zeros(len(crystal), dtype=np.int32)
    model.fit_statistics([graph_of(model, crystal.positions, types, crystal.cell.array)])
    crystal.rattle(0.05, seed=0)
    with torch.no_grad():
        features, _ = model.descriptor(graph_of(model, crystal.positions, types, crystal.cell.array))
    assert features.abs().max() < 100


def test_each_frame_has_its_own_charge_state():
    runtime, frame = Runtime(compact_model(CHARGED)), random_frame(0)
    by_default, given, other = (runtime.evaluate(*frame, charge_spin=each) for each in (None, (-1, 2), (0, 1)))
    assert by_default.energy == given.energy
    assert abs(other.forces - given.forces).max() > 1e-8
    batch = runtime.evaluate_batch([frame, frame], charge_spin=[(0, 1), (-1, 2)])
    for found, expected in zip(batch, (other, given), strict=True):
        assert_close(found.forces, expected.forces, atol=1e-12)


@pytest.mark.parametrize(
    "descriptor",
    [{}, {"lmax": 4, "radial_modes": 2, "basis_type": "gaussian", "exclude_types": [[1, 1]]}, CHARGED],
    ids=["plain", "modes", "charged"],
)
def test_interpolated_gradients_match_the_exact_ones(tmp_path, descriptor):
    model, loss = compact_model(descriptor), by_type({}, LOSSES, "ener")
    frames = [labelled(k, n) for k, n in enumerate((12, 1, 7))]
    request = Request.of(model.config, ("energy", "force", "virial"))
    samples = list(every_sample(open_systems([write_xyz(tmp_path / "a.xyz", frames)], request)))
    objective = Objective(model, loss, loss.terms(ENERGY_OUTPUTS))
    graphs = GraphBuilder("vesin", 4.0, torch.device("cpu"))

    def gradients(stepper, samples):
        example, differentiate = stepper.prepare(samples)
        return differentiate(example, torch.ones_like(example.counts))[1]

    exact, tabulated = Stepper(objective, graphs, None), Stepper(objective, graphs, 0.8)
    for found, expected in zip(gradients(tabulated, samples), gradients(exact, samples), strict=True):
        assert_close(found, expected, atol=TOLERANCE[torch.float64] * float(expected.abs().max()))
    assert not torch.equal(gradients(tabulated, samples)[1], gradients(exact, samples)[1])
    for found, expected in zip(gradients(tabulated, samples[1:2]), gradients(exact, samples[1:2]), strict=True):
        assert_close(found, expected, atol=1e-12)  # without any edge

    assert tabulated.check_tables()
    model.descriptor.radial.layers[0].matrix.data *= 3000
    assert not tabulated.check_tables()


def test_muon_takes_the_matrices_and_adam_the_tables():
    model = compact_model(CHARGED)
    adam, _ = by_type({"type": "HybridMuon"}, OPTIMIZERS).build(model).parts
    of_adam = set(adam.param_groups[0]["params"])
    names = {name for name, weight in model.descriptor.named_parameters() if weight in of_adam}
    assert names == {"embedding", "radial.omega", "charge_state.charge", "charge_state.multiplicity"}

"""What is particular to DPA-4. Its reference cases and physics are rows of cases.py, and test_dpa.py trains it."""

import numpy as np
import pytest
import torch
from ase.data import chemical_symbols
from data_support import crystals_and_clusters, curve, reported_dpa4_input, train, with_changes
from lammps_support import single_point
from support import assert_close, model_file, new_model, random_frame, reference_frame

from dpaot.model import load
from dpaot.model.descriptors.dpa4.angular import Wigner, edge_frames, harmonics
from dpaot.model.potentials import build, parse_model
from dpaot.model.training.step import compiled
from dpaot.model.training.step.optimizers import HybridMuonConfig
from dpaot.runtime import Runtime

NARROW = {
    "type": "dpa4",
    "rcut": 4.0,
    "channels": 4,
    "lmax": 2,
    "n_blocks": 2,
    "ffn_neurons": 4,
    "precision": "float64",
}


def built(**section):
    return build(parse_model({"type_map": ["O", "H"], **section}, "test"))


@pytest.mark.parametrize(("degree", "order"), [(0, 0), (3, 0), (3, 1), (4, 2), (4, 4)])
def test_wigner_rows_rotate_the_harmonics(degree, order):
    random = torch.Generator().manual_seed(0)
    u, v = (torch.randn(3, 9, dtype=torch.float64, generator=random) for _ in range(2))
    u[:, :6] = torch.cat([torch.eye(3), -torch.eye(3)], dim=1)  # where a careless frame is singular
    u, v = u / u.norm(dim=0), v / v.norm(dim=0)
    R = edge_frames(u)
    assert_close(torch.linalg.det(R.permute(2, 0, 1)), 1, rtol=1e-7)
    D = Wigner(degree, order, torch.float64)(R)
    for ell in range(degree + 1):
        m = min(ell, order)
        found = torch.einsum("mne,en->em", D[order - m : order + m + 1, ell**2 : (ell + 1) ** 2], harmonics(ell, v.T))
        rotated = harmonics(ell, torch.einsum("abe,be->ea", R, v))
        assert_close(found, rotated[:, ell - m : ell + m + 1], atol=1e-13)


@pytest.mark.parametrize("backend", ["eager", pytest.param("aoti", marks=pytest.mark.compiles)])
def test_a_left_handed_cell_is_not_a_mirror_image(runtime, backend):
    coords, types, box = random_frame(0)
    evaluate = runtime("dpa4_mini", backend).evaluate
    plain = evaluate(coords, types, box)
    for same_lattice in (box[[1, 0, 2]], -box):
        assert_close(evaluate(coords, types, same_lattice).forces, plain.forces, atol=1e-12)
    assert abs(evaluate(-coords, types, -box).energy - plain.energy) > 1e-7


@pytest.mark.parametrize("backend", ["eager", pytest.param("aoti", marks=pytest.mark.compiles)])
def test_an_edge_s_virial_is_shared_by_its_atoms(runtime, backend):
    inputs, expected = reference_frame("dpa4_mini", "triclinic")
    found = runtime("dpa4_mini", backend).evaluate(**inputs, atomic=True)
    assert_close(found.atom_virial, expected["atom_virial"], atol=1e-10)


@pytest.mark.compiles
def test_lammps_shares_them_too(artefact, tmp_path):
    inputs, expected = reference_frame("dpa4_mini", "triclinic")
    pair = [f"pair_style deepmd {artefact('dpa4_mini', 'aoti')}", "pair_coeff * *"]
    found = single_point(tmp_path, (inputs["coords"], inputs["types"], inputs["box"]), pair, ranks=2)
    assert_close(found["atom_virial"], expected["atom_virial"], atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"lmax": 0, "kmax": 0},
        {"mmax": 0, "mixing_layers": 1, "radial_mlp": []},
        {"mmax": None, "radial_so2_mode": "none", "n_focus": 2, "edge_norm": False},
        {"l_schedule": [3, 0], "m_schedule": [3, 0], "so3_readout": "mlp", "message_node_so3": True, "grid_mlp": True},
    ],
    ids=str,
)
def test_options_without_a_reference_case_keep_the_symmetry(options):
    coords, types, box = random_frame(0)
    R = np.array([[0.6, 0.8, 0], [0, 0, 1], [0.8, -0.6, 0]])
    before, after = (Runtime(new_model(NARROW | options)).evaluate(coords @ M, types, box @ M) for M in (np.eye(3), R))
    assert np.abs(before.forces).max() > 1e-5
    assert_close(after.forces, before.forces @ R, atol=1e-12)


def test_size_of_the_default_model():
    model = built(type_map=chemical_symbols[1:119], descriptor={"type": "dpa4"}, fitting_net={"neuron": [240] * 3})
    assert sum(weight.numel() for weight in model.parameters()) == 2_869_734


def test_ways_to_select_the_model():
    for name in ("dpa4", "DPA4", "SeZM", "sezm"):
        config = built(type=name, descriptor={"channels": 4}).config
        assert (config.type, config.descriptor.type, config.fitting_net.type) == ("dpa4", "dpa4", "dpa4_ener")
    assert built(descriptor=NARROW | {"type": "SeZM"}).config.fitting_net.type == "ener"
    assert (
        built(type="dpa4", descriptor=NARROW, fitting_net={"type": "sezm_ener", "neuron": []}).config.kind == "energy"
    )
    assert load(model_file("dpa4_default")).capped
    assert not load(model_file("dpa4_mini")).capped


def test_a_new_model_has_no_forces():
    assert not Runtime(built(type="dpa4", descriptor=NARROW)).evaluate(*random_frame(0)).forces.any()


def test_muon_treats_weights_by_their_names_in_deepmd():
    """Without a gradient only decay moves a weight, and it spares those named adam_ and the biases."""
    model = new_model(NARROW | {"n_focus": 2})
    before = {name: weight.detach().clone() for name, weight in model.descriptor.named_parameters()}
    optimizer = HybridMuonConfig(type="HybridMuon", weight_decay=0.5).build(model)
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
    optimizer.step(0.1)
    moved = {name for name, weight in model.descriptor.named_parameters() if not torch.equal(weight, before[name])}
    spared = {name.rpartition(".")[2] for name in before.keys() - moved}
    assert spared == {
        "embedding",
        "omega",
        "gain",
        "bias",
        "zeta",
        "log_scale",
        "log_shift",
        "basis",
    }  # the last has one row
    assert {"w_logit", "w_focus", "W0", "W_1"} <= {name.rpartition(".")[2] for name in moved}


@pytest.mark.full
@pytest.mark.compiles
def test_compiled_training_on_crystals_and_clusters(here, capsys, monkeypatch):
    """A narrow version of the job in bench/test_training_agreement.py."""
    compile_package, packages = compiled.compile_package, []
    monkeypatch.setattr(compiled, "compile_package", lambda program: packages.append(1) or compile_package(program))
    narrow = {"channels": 4, "lmax": 1, "n_blocks": 1, "so2_layers": 2, "ffn_neurons": 4}
    changes = {f"model.descriptor.{key}": value for key, value in narrow.items()} | {"model.fitting_net.neuron": [8]}
    document = with_changes(reported_dpa4_input(crystals_and_clusters("data", 1000)), changes)
    assert train(document, "--skip-neighbor-stat") == 0
    assert "eagerly" not in capsys.readouterr().err
    assert len(packages) == 1
    found = curve()
    assert train(with_changes(document, {"model.use_compile": False}), "--skip-neighbor-stat") == 0
    for name in ("mae_e_trn", "mae_f_trn"):
        assert_close(found[name], curve()[name], rtol=0.01, atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"descriptor.basis_type": "gaussian"}, "'basis_type' changes the result"),
        ({"descriptor.sandwich_norm": [True] * 4}, "'sandwich_norm' changes the result"),
        ({"descriptor.exclude_types": [[0, 1]]}, "'exclude_types' changes the result"),
        ({"descriptor.radial_so2_mode": "degree"}, "radial_so2_mode"),
        ({"descriptor.radial_so2_rank": 0}, "radial_so2_rank 0"),
        ({"descriptor.n_atten_head": 0}, "n_atten_head"),
        ({"descriptor.n_atten_head": 3}, "must divide"),
        ({"descriptor.so2_layers": 0}, "mixing_layers"),
        ({"descriptor.l_schedule": []}, "l_schedule"),
        ({"descriptor.l_schedule": [1, 2]}, "must not increase"),
        ({"descriptor.m_schedule": [3, 1]}, "must not exceed"),
        ({"descriptor.kmax": 3}, "kmax"),
        ({"descriptor.precision": "bfloat16"}, "precision"),
        ({"fitting_net.numb_fparam": 1}, "'numb_fparam' changes the result"),
        ({"fitting_net.type": "property", "fitting_net.property_name": "gap"}, "a property head on the dpa4"),
        ({"fitting_net.type": "dipole"}, "a dipole head on the dpa4 descriptor"),
        ({"lora": {"rank": 0}}, "lora.rank"),
        ({"type": "standard", "lora": {"rank": 1}}, "'lora' is only for the model type dpa4"),
        ({"preset": "mini"}, "'preset' changes the result"),
        ({"descriptor.edge_norm": [True, False, True]}, "edge_norm: a list"),
        ({"bridging_method": "nlh"}, "bridging_method: input should be 'ZBL'"),
        ({"bridging_method": "zbl", "fitting_net.type": "ener"}, "needs the fitting net dpa4_ener"),
        ({"pair_exclude_types": [[0, 1]]}, "'pair_exclude_types' with the dpa4"),
        ({"type": "pairwise_dprc"}, "'pairwise_dprc' is not implemented"),
        ({"descriptor": {"type": "se_e2_a", "sel": [4, 4]}}, "need the dpa4 descriptor"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(changes, message):
    with pytest.raises(ValueError, match=message):
        built(**with_changes({"type": "dpa4", "descriptor": NARROW}, changes))


@pytest.mark.parametrize("version", [None, 1.0])
def test_checkpoints_with_older_equations_are_refused(tmp_path, version):
    contents = torch.load(model_file("dpa4_mini"), weights_only=True)
    state, key = contents.get("model", contents), "model.Default.atomic_model.descriptor.version_tensor"
    del state[key]
    state.update({} if version is None else {key: torch.tensor(version)})
    torch.save(contents, tmp_path / "old.pt")
    with pytest.raises(ValueError, match=r"older than version 1\.1"):
        load(tmp_path / "old.pt")

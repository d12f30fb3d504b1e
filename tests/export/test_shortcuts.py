"""The series and the factors of `fused`: the tolerance holds with them, also far from the frames of their tuning."""

import numpy as np
import pytest
import safetensors.numpy
from ase import Atoms
from ase.build import molecule
from filelock import FileLock
from mutations import members_of
from scipy.spatial.transform import Rotation
from shortcut_support import export_with_shortcuts
from support import ROOT, assert_close, instruction_sets, new_model, quietly, random_frame

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime import Runtime
from dpaot.runtime.artefact import Artefact, write_artefact

pytestmark = pytest.mark.slow
WATER = ROOT / "bench" / "models" / "water_trained.pt"
TOLERANCES = {"float32": 1e-4, "float64": 1e-6}
PRECISIONS = ["float32", pytest.param("float64", marks=pytest.mark.full)]


def liquid(seed, stretch=1.0, shake=0.03):
    """64 molecules of water, turned at random on a grid."""
    random, atoms = np.random.default_rng(seed), Atoms()
    for place in np.ndindex(4, 4, 4):
        one = molecule("H2O")
        one.positions = Rotation.random(rng=random).apply(one.positions) + 3.1 * stretch * np.array(place)
        atoms += one
    coords = atoms.positions + random.normal(0, shake, (len(atoms), 3))
    return coords, (atoms.numbers == 1).astype(int), 12.4 * stretch * np.eye(3)


def far_frames():
    coords, types, box = liquid(0)
    yield from (liquid(1, stretch) for stretch in (0.9, 1.15, 1.4, 3))
    yield from (liquid(2, shake=shake) for shake in (0.06, 0.1, 0.15))
    yield coords, types, None
    yield coords, 1 - types, box
    yield coords[types == 0], types[types == 0], box
    yield coords[types == 1], types[types == 1], box
    yield coords[:-1], types[:-1], box
    yield random_frame(3, n=100, side=10, closest=1.0)


@pytest.fixture(scope="module")
def water(common):
    def exported(precision):
        path = common / f"water-{precision}.dpaot"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                export(load(WATER), path, programs=["fused"], precision=precision, device="cpu")
        return path

    return exported


@pytest.fixture(scope="module")
def far_results():
    eager = Runtime(load(WATER).in_precision("float64"), "cpu")
    return [(frame, quietly(eager.evaluate, *frame, atomic=True)) for frame in far_frames()]


def largest_error(path, results):
    runtime, errors = Runtime(path, "cpu"), []
    for frame, expected in results:
        found = quietly(runtime.evaluate, *frame, atomic=True)
        errors += [abs(found.forces - expected.forces).max(), abs(found.atom_energy - expected.atom_energy).max()]
    return np.max(errors)


def with_misfit(source, target, most):
    """A copy that trusts its factors up to that misfit, or that has none."""
    artefact = Artefact(source)
    (name,) = artefact.programs[0].members.values()
    arrays = safetensors.numpy.load(members_of(source)[name])
    if most is None:
        arrays = {key: value for key, value in arrays.items() if "factors" not in key and "misfit" not in key}
    arrays |= {key: np.array(most, float) for key in arrays if key.endswith("most_misfit")}
    write_artefact(target, artefact.info, artefact.programs, {name: safetensors.numpy.save(arrays)}, {})
    return target


@pytest.mark.parametrize("precision", PRECISIONS)
def test_trained_model_is_reduced(water, precision):
    (program,) = Artefact(water(precision)).programs
    assert program.error["forces"] <= TOLERANCES[precision]
    assert max(program.details["net_inputs"]) < 800  # of 1,600
    assert program.details["series_from"] < 4  # of 6
    assert all(ranks[0] < 200 for ranks in program.details["net_ranks"])  # of 240


@pytest.mark.parametrize("isa", instruction_sets())
@pytest.mark.parametrize("precision", PRECISIONS)
def test_tolerance_holds_far_from_the_tuning_frames(water, far_results, monkeypatch, precision, isa):
    path = water(precision)
    monkeypatch.setenv("DPAOT_ISA", isa)
    assert largest_error(path, far_results) <= TOLERANCES[precision]


def test_it_would_not_hold_if_the_factors_served_every_atom(water, far_results, tmp_path):
    assert largest_error(with_misfit(water("float32"), tmp_path / "trusting", 1e30), far_results) > 1e-3


def test_factors_serve_typical_atoms_alone(water, tmp_path):
    paths = water("float32"), with_misfit(water("float32"), tmp_path / "whole", None)

    def share_served(frame):
        found, whole = (quietly(Runtime(path, "cpu").evaluate, *frame, atomic=True).atom_energy for path in paths)
        return np.mean(found != whole)

    assert share_served(liquid(4)) > 0.3
    assert share_served(liquid(4, stretch=3)) == 0


def test_an_atom_does_not_feel_the_rest_of_its_block(water):
    """The vapour's atoms need the whole net, and share blocks with those of the drop."""
    runtime, (drop, types, _), (vapour, _, _) = Runtime(water("float32"), "cpu"), liquid(5), liquid(6, stretch=3)
    both = np.stack([drop, vapour + 30], axis=1).reshape(-1, 3), types.repeat(2)
    alone, together = (quietly(runtime.evaluate, *frame, atomic=True) for frame in ((drop, types), both))
    assert_close(together.atom_energy[::2], alone.atom_energy, atol=2e-6)
    one, three = (quietly(Runtime(water("float32"), "cpu", threads=n).evaluate, *both).forces for n in (1, 3))
    assert np.array_equal(one, three)


DPA1 = {"type": "se_atten_v2", "attn_layer": 0, "sel": 40}
OPTIONS = {
    "parameters": ({"rcut_smth": 3.8, "env_protection": 0.2}, {"numb_fparam": 1, "numb_aparam": 2}, False),
    "DPA-1": (DPA1 | {"exclude_types": [[1, 1]]}, {"atom_ener": [0.0], "activation_function": "gelu"}, False),
    "cap and doubling": ({"sel": [9, 9]}, {"neuron": [24, 48], "activation_function": "silut:0.4"}, True),
}


@pytest.mark.parametrize("name", OPTIONS)
def test_model_options(tmp_path, name):
    descriptor, fitting_net, capped = OPTIONS[name]
    model = new_model(descriptor, {"neuron": [24, 24]} | fitting_net, capped)
    fused, eager = Runtime(export_with_shortcuts(model, tmp_path / "model", 1e-3), "cpu"), Runtime(model, "cpu")
    head = model.config.fitting_net
    parameters = {
        "fparam": [0.4] * head.numb_fparam,
        "aparam": np.cos(np.arange(40 * head.numb_aparam)).reshape(40, -1),
    }
    for side in (7, 9, 14):
        frame = random_frame(side, n=40, side=side)
        found, expected = (quietly(each.evaluate, *frame, atomic=True, **parameters) for each in (fused, eager))
        assert_close(found.forces, expected.forces, atol=1e-3)
        assert_close(found.atom_energy, expected.atom_energy, atol=1e-3)

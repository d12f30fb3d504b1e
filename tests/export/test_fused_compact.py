"""DPA-4C's fused program against the eager model, over the options of the model and the builds of the engine."""

import warnings

import numpy as np
import pytest
from ase.data import chemical_symbols
from compact_support import ANGULAR, compact_model
from composite_support import composite_model
from support import assert_same, instruction_sets, parameters_for, random_frame

from dpaot.export import export
from dpaot.model.kept_frames import bare_frame
from dpaot.runtime import Runtime
from dpaot.runtime.artefact import Artefact

pytestmark = pytest.mark.slow
SINGLE = {"precision": "float32"}
# The keywords of `compact_model`.
OPTIONS = {
    "widest": {"descriptor": {"channels": 128, "lmax": 3, "radial_modes": 4}},
    "float32": {"descriptor": SINGLE | {"channels": 32}, "fitting_net": SINGLE},
    "angular widths": {"descriptor": ANGULAR},
    "exclusions": {"descriptor": {"exclude_types": [[0, 0]]}, "atom_exclude_types": [1]},
}
FURTHER_OPTIONS = {
    "most modes": {"descriptor": SINGLE | {"channels": 16, "lmax": 4, "radial_modes": 16}, "fitting_net": SINGLE},
    "five chunks and more": {"descriptor": SINGLE | {"channels": 64, "radial_modes": 1}, "fitting_net": SINGLE},
    "skip in the first layer": {"fitting_net": {"neuron": [73, 5], "numb_fparam": 1, "numb_aparam": 2}},
    "vacuum": {"fitting_net": {"atom_ener": [None, 0.0], "dim_case_embd": 1}},
    "no hidden layer": {"fitting_net": {"neuron": []}},
    "everything excluded": {"pair_exclude_types": [[0, 0], [0, 1], [1, 1]]},
}


def fused_of(model, tmp_path):
    return export(model, tmp_path / "model", programs=["fused"])


@pytest.mark.filterwarnings("ignore:float32 rounding alone")
@pytest.mark.parametrize("name", [*OPTIONS, *(pytest.param(name, marks=pytest.mark.full) for name in FURTHER_OPTIONS)])
def test_options_with_every_instruction_set(name, tmp_path, monkeypatch):
    model = compact_model(**(OPTIONS | FURTHER_OPTIONS)[name])
    model.head.case_embedding += 0.7
    path, eager = fused_of(model, tmp_path), Runtime(model.in_precision("float64"))
    tolerance = 1e-4 if "float32" in model.precisions else 1e-6
    for isa in instruction_sets():
        monkeypatch.setenv("DPAOT_ISA", isa)
        fused = Runtime(path)
        for n in (1, 2, 33, 70):  # around the sizes of blocks
            frame = random_frame(n, n=n, side=max(5, 2.4 * n ** (1 / 3)))
            assert_same(fused, eager, frame, tolerance, **parameters_for(fused, frame[1]))


@pytest.mark.parametrize(("distance", "warns"), [(3.9, False), (0.9, True)])
def test_rounding_is_warned_of_only_if_real_frames_show_it(distance, warns, tmp_path):
    model = compact_model(SINGLE, SINGLE)
    model.head.net.layers[-1].matrix.detach().mul_(256)
    model.frames = [bare_frame(np.array([[0, 0, 0], [distance, 0, 0]]), np.array([0, 1]), None, (False,) * 3)]
    with warnings.catch_warnings(record=True, action="always") as caught:
        (program,) = Artefact(fused_of(model, tmp_path)).programs
    assert program.error["forces"] > 1e-4
    assert any("rounding alone" in str(each.message) for each in caught) == warns


def test_any_number_of_neighbours_at_any_distance(tmp_path):
    model = compact_model()
    fused, eager = Runtime(fused_of(model, tmp_path)), Runtime(model)
    assert_same(fused, eager, random_frame(0, n=12, side=2.2, closest=0.7), 1e-5)  # about 300 each
    with pytest.warns(RuntimeWarning, match="closer than anything in the training data"):
        Runtime(tmp_path / "model").evaluate([[0, 0, 0], [0.6, 0, 0]], [0, 1])
    for distance in (0.3, 0.01, 4 - 1e-9, 4):
        assert_same(fused, eager, ([[0, 0, 0], [distance, 0, 0]], [0, 1], None), 1e-6)


def test_core_and_tables(tmp_path):
    for model in (compact_model().with_core(1.2), composite_model("sum with DPA-4C").with_core(1.2)):
        frame = random_frame(0, n=30, n_types=len(model.type_map), closest=0.6)
        assert_same(Runtime(fused_of(model, tmp_path)), Runtime(model), frame, 1e-6)


def test_threads_give_the_same_bits(artefact):
    frame, path = random_frame(0, n=700, side=21), artefact("dpa4c", "fused")
    one, many = (Runtime(path, threads=n).evaluate(*frame, atomic=True) for n in (1, 5))
    for name in ("energy", "forces", "virial", "atom_virial"):
        assert np.array_equal(getattr(one, name), getattr(many, name))


@pytest.mark.full
def test_118_elements_share_one_table(tmp_path):
    model = compact_model(type_map=chemical_symbols[1:119])
    path = fused_of(model, tmp_path)
    assert_same(Runtime(path), Runtime(model), random_frame(0, n=118, n_types=118, side=11), 1e-6)
    assert Artefact(path).programs[0].details["pieces"] < 500


def test_charge_states_have_no_fused_program(tmp_path):
    with pytest.raises(ValueError, match="its edges depend on the charge and the spin"):
        fused_of(compact_model({"add_chg_spin_ebd": True}), tmp_path)

"""The C++ engine against the eager model, over the options of the model and the builds of the engine."""

import sys

import numpy as np
import pytest
from ase.data import chemical_symbols
from support import assert_close, assert_same, instruction_sets, model_file, new_model, random_frame, spawn

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime import Runtime

SMOOTH = ["gelu", "softplus", "sigmoid", "silu", "linear"]
DPA1 = {"attn_layer": 0, "sel": 40}
OPTIONS = {
    **{name: ({"activation_function": name}, {"activation_function": name}) for name in SMOOTH},
    **{name: ({}, {"activation_function": name}) for name in ("relu", "relu6", "silut:0.4")},
    "embedding skips": ({"neuron": [2, 2, 4, 7], "resnet_dt": True}, {}),
    "skip in the first fitting layer": ({}, {"neuron": [32, 64, 5]}),
    "doubling first fitting layer": ({}, {"neuron": [68], "numb_fparam": 1, "dim_case_embd": 1}),
    "no hidden layer": ({}, {"neuron": []}),
    "wide": ({"neuron": [20, 40, 80], "axis_neuron": 20}, {"resnet_dt": False}),
    "late switch": ({"rcut_smth": 3.8, "env_protection": 0.2}, {}),
    "vacuum": ({}, {"atom_ener": [None, 0.0], "numb_fparam": 1, "numb_aparam": 2}),
    "aparam as mask": ({}, {"numb_fparam": 1, "numb_aparam": 2, "use_aparam_as_mask": True}),
    "DPA-1 concat": ({**DPA1, "type": "se_atten"}, {"atom_ener": [0.0]}),
    "DPA-1 concat with a skip": (
        {**DPA1, "type": "se_atten", "tebd_dim": 3, "type_one_side": True},
        {"numb_aparam": 1},
    ),
    "DPA-1 strip": ({**DPA1, "type": "se_atten", "tebd_input_mode": "strip", "concat_output_tebd": False}, {}),
    "DPA-1 v2": ({**DPA1, "type": "se_atten_v2", "exclude_types": [[1, 1]]}, {"dim_case_embd": 2}),
    "type embedding": ({"type_embedding": {"neuron": [3]}}, {"atom_ener": [0.0]}),
    "type embedding with a skip": (
        {"type_embedding": {"neuron": [2, 3]}, "type_one_side": True, "exclude_types": [[0, 1]]},
        {"atom_ener": [0.0], "numb_fparam": 1},
    ),
    "constant vacuum": ({}, {"atom_ener": [None, 0.0], "dim_case_embd": 1}),
    "everything excluded": ({"exclude_types": [[0, 0], [0, 1]]}, {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIONS)
def test_model_options(name, tmp_path):
    model = new_model(*OPTIONS[name])
    model.head.case_embedding += 0.7
    fused = Runtime(export(model, tmp_path / "model", programs=["fused"]))
    head = model.config.fitting_net
    parameters = {
        "fparam": [0.4] * head.numb_fparam,
        "aparam": np.cos(np.arange(20 * head.numb_aparam)).reshape(20, -1),
    }
    coords, types, box = random_frame(0)
    assert_same(fused, Runtime(model), (coords, types, box), 1e-6, **parameters)
    coords[0] = coords[1] + [0.3, 0, 0]  # these two take the exact path
    assert_same(fused, Runtime(model), (coords, types, box), 1e-6, **parameters)


@pytest.mark.parametrize("isa", ["portable", "avx2", "avx512"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-6), ("float32", 1e-4)])
def test_every_instruction_set(artefact, runtime, monkeypatch, isa, precision, tolerance):
    if isa not in instruction_sets():
        pytest.skip(f"this processor has no {isa}")
    monkeypatch.setenv("DPAOT_ISA", isa)
    fused = Runtime(artefact("se_e2_a", "fused", precision))
    for n in (1, 2, 17, 33, 64, 129, 150):  # around the sizes of vectors and blocks
        coords, types, box = random_frame(n, n=n, side=max(5, 2.4 * n ** (1 / 3)))
        coords[: n // 16] = coords[n - n // 16 :] + 0.3
        assert_same(fused, runtime("se_e2_a", "eager"), (coords, types, box), tolerance)


def test_unknown_instruction_set(artefact, monkeypatch):
    monkeypatch.setenv("DPAOT_ISA", "mmx")
    with pytest.raises(RuntimeError, match=r"DPAOT_ISA is mmx.*portable"):
        Runtime(artefact("se_e2_a", "fused"))


@pytest.mark.parametrize("distance", [0.69, 0.3, 0.01])
def test_pairs_closer_than_the_tables_are_exact(artefact, runtime, distance):
    frame = [[0, 0, 0], [distance, 0, 0]], [0, 1], None
    with pytest.warns(RuntimeWarning, match="closer than anything in the training data"):
        found = Runtime(artefact("se_e2_a", "fused")).evaluate(*frame)
    expected = runtime("se_e2_a", "eager").evaluate(*frame)
    assert found.energy == pytest.approx(expected.energy, abs=1e-12)
    assert_close(found.forces, expected.forces, rtol=1e-8, atol=1e-12)


def test_no_limit_on_neighbours(tmp_path):
    model = new_model({"sel": [600, 600]})
    fused = Runtime(export(model, tmp_path / "model", programs=["fused"]))
    assert_same(fused, Runtime(model), random_frame(0, n=8, side=1.2, closest=0.45), 1e-6)  # about 1,200 each


def test_threads_give_the_same_bits(artefact):
    frame = random_frame(0, n=700, side=21)
    one, many = (Runtime(artefact("se_e2_a", "fused"), threads=n).evaluate(*frame, atomic=True) for n in (1, 5))
    for name in ("energy", "forces", "virial", "atom_virial"):
        assert np.array_equal(getattr(one, name), getattr(many, name))
    frame[0][650] = frame[0][3]
    with pytest.raises(ValueError, match="coincident"):
        Runtime(artefact("se_e2_a", "fused"), threads=5).evaluate(*frame)


@pytest.mark.slow
def test_memory_grows_with_the_neighbour_list_alone(artefact):
    script = f"""
import resource, numpy as np
from dpaot.runtime import Runtime
rt = Runtime({str(artefact("se_e2_a", "fused"))!r}, threads=2)
for side in (10, 50):
    coords = 2.9 * np.indices((side,) * 3).reshape(3, -1).T
    rt.evaluate(coords, np.arange(side**3) % 2, 2.9 * side * np.eye(3))
    print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    small, large = map(int, spawn(sys.executable, "-c", script).stdout.split())
    # 32 listed neighbours of 4 bytes, twice while the list grows, and the arrays of atoms and ghosts.
    # The vectors and gradients of the edges alone would add 860 bytes.
    assert (large - small) * 1024 / 50**3 < 650


@pytest.mark.slow
def test_subset_of_elements_keeps_the_function(tmp_path):
    for case, names in [("se_e2_a_one_side_excluded", ["C", "O"]), ("se_e2_a_overflow", ["H"])]:
        path = export(model_file(case), tmp_path / case, programs=["fused"], elements=names)
        coords, types, box = random_frame(0, n=30, n_types=len(names))
        frame = coords, np.array(names)[types], box
        assert Runtime(path).type_map == names
        assert_same(Runtime(path), Runtime(load(model_file(case))), frame, 1e-6)
        assert_same(Runtime(load(path)), Runtime(load(model_file(case))), frame, 1e-12)


def test_cap_of_dpa1_pools_all_types(tmp_path):
    model = new_model({**DPA1, "type": "se_atten_v2", "sel": 12}, capped=True, pair_exclude_types=[[0, 0]])
    path, messages = export(model, tmp_path / "model", programs=["fused"]), []
    for source in (path, model):
        with pytest.warns(RuntimeWarning, match=r"than sel \[12\] holds") as caught:
            Runtime(source).evaluate(*random_frame(0))
        messages.append(str(caught[0].message))
    assert messages[0] == messages[1]
    assert_same(Runtime(path), Runtime(model), random_frame(0), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("by_electrons", [False, True])
def test_few_of_118_elements(tmp_path, by_electrons):
    descriptor = {**DPA1, "type": "se_atten_v2", "use_econf_tebd": by_electrons}
    model = new_model(descriptor, type_map=chemical_symbols[1:119])
    with pytest.raises(ValueError, match=r"118 elements would be too large.*--elements"):
        export(model, tmp_path / "model", programs=["fused"])
    names = ["Og", "H", "Cu", "O"]  # with four types, the type embedding gains a skip connection
    fused = Runtime(export(model, tmp_path / "model", programs=["fused"], elements=names))
    coords, types, box = random_frame(0, n_types=4)
    assert_same(fused, Runtime(model), (coords, np.array(names)[types], box), 1e-6)

"""The forms that `Runtime` takes and returns, and what it refuses."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import assert_close, model_file, quietly, random_frame, reference_frame, spawn, with_manifest

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime import Runtime

both = pytest.mark.parametrize("backend", ["eager", "fused"])
COORDS, TYPES, BOX = random_frame(0)


@pytest.fixture
def rt(runtime, backend):
    return runtime("se_e2_a", backend)


@both
def test_forms_of_input(rt):
    assert (rt.type_map, rt.cutoff) == (["O", "H"], 5.0)
    one = rt.evaluate(COORDS, TYPES, BOX)
    assert (one.energy.shape, one.forces.shape, one.stress.shape, one.atom_energy) == ((), (20, 3), (3, 3), None)
    names = [rt.type_map[t] for t in TYPES]
    assert rt.evaluate(COORDS.tolist(), names, BOX.ravel()).energy == pytest.approx(one.energy, abs=1e-11)
    assert rt.evaluate(np.asfortranarray(COORDS), TYPES, BOX.T.copy().T).energy == pytest.approx(one.energy, abs=1e-11)

    other = rt.evaluate(1.01 * COORDS, TYPES, 1.01 * BOX)
    coords, boxes = np.stack([COORDS, 1.01 * COORDS]), np.stack([BOX, 1.01 * BOX])
    for stacked in (rt.evaluate(coords, TYPES, boxes), rt.evaluate(coords.reshape(2, -1), TYPES, boxes.reshape(2, 9))):
        assert_close(stacked.forces, [one.forces, other.forces], atol=1e-11)
        assert_close(stacked.stress, [one.stress, other.stress], atol=1e-11)
    assert rt.evaluate(COORDS, TYPES, None).stress is None


@both
def test_tensors_in_give_tensors_out(rt):
    with torch.inference_mode():
        result = rt.evaluate(torch.tensor(COORDS), torch.tensor(TYPES), torch.tensor(BOX))
    assert isinstance(result.energy, torch.Tensor)
    assert_close(result.forces, rt.evaluate(COORDS, TYPES, BOX).forces, atol=1e-11)


@both
@pytest.mark.parametrize("pbc", [(True, True, False), (False, True, False), (False, False, False)])
def test_open_directions_ignore_their_vectors(rt, pbc):
    roomy = rt.evaluate(COORDS, TYPES, BOX * np.where(pbc, 1, 30)[:, None])
    for box in (BOX, BOX * np.array(pbc)[:, None]):
        assert_close(rt.evaluate(COORDS, TYPES, box, pbc=pbc).forces, roomy.forces, atol=1e-11)


@both
def test_padding_does_not_count_against_a_small_cell(rt):
    box, coords = 2.5 * np.eye(3), np.zeros((30_000, 3))
    padded = rt.evaluate(coords, [0] + [-1] * (len(coords) - 1), box)
    assert padded.energy == pytest.approx(rt.evaluate(coords[:1], [0], box).energy, abs=1e-11)


@both
def test_kept_neighbour_list_never_goes_stale(rt, artefact, backend):
    source = load(model_file("se_e2_a")) if backend == "eager" else artefact("se_e2_a", "fused")
    random = np.random.default_rng(0)
    coords, types, box, pbc = COORDS.copy(), TYPES.copy(), BOX.copy(), [True] * 3
    for step in range(60):
        strain = np.eye(3) + (step % 20 > 9) * (random.normal(0, 0.004, (3, 3)) - 0.006 * np.eye(3))
        coords, box = (coords + random.normal(0, 0.03, coords.shape)) @ strain, box @ strain
        if step % 7 == 3:
            coords[step % 20] += box[step % 3]
        if step % 11 == 5:
            types[step % 20] = random.choice([-1, 0, 1])
        pbc[2] = step % 25 < 22
        found, fresh = (quietly(r.evaluate, coords, types, box, pbc=pbc) for r in (rt, Runtime(source)))
        assert_close(found.forces, fresh.forces, atol=1e-10, err_msg=f"step {step}")


@both
def test_threads_may_share_a_runtime(rt):
    frames = [random_frame(seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda frame: rt.evaluate(*frame).energy, frames * 3))
    assert_close(found, [rt.evaluate(*frame).energy for frame in frames] * 3, atol=1e-10)


def changed(array, index, value):
    array = np.array(array, dtype=np.result_type(array, np.asarray(value)))
    array[index] = value
    return array


@both
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"coords": changed(COORDS, (3, 1), np.nan)}, "atom 3 are not finite"),
        ({"coords": changed(COORDS, (4, 0), 1e300)}, "atom 4 are not finite, or beyond"),
        ({"coords": np.stack([COORDS, changed(COORDS, 2, np.inf)])}, "frame 1: the coordinates of atom 2"),
        ({"coords": COORDS[:-1]}, r"shape \[19, 3\], but types has 20 atoms"),
        ({"coords": COORDS.T}, r"shape \[3, 20\]"),
        ({"coords": changed(COORDS, 7, COORDS[2])}, "atoms [27] and [27] are coincident"),
        ({"coords": changed(COORDS, 7, COORDS[2] + BOX[1])}, "atoms [27] and [27] are coincident"),
        ({"types": ["O"] * 19 + ["Xe"]}, "unknown element Xe: the model has O, H"),
        ({"types": ["O"] * 19 + [-1]}, "to pad with -1, give integer types"),
        ({"types": changed(TYPES, 0, 8)}, "unknown type 8"),
        ({"types": changed(TYPES, 0, -2)}, "unknown type -2"),
        ({"types": changed(TYPES, 0, 0.5)}, "must be integers"),
        ({"box": changed(BOX, 2, BOX[0] + BOX[1])}, "the cell is flat"),
        ({"box": np.zeros((3, 3))}, "the cell is flat"),
        ({"box": changed(BOX, (0, 0), np.nan)}, "box is not finite"),
        ({"box": 0.01 * np.eye(3)}, "too small"),
        ({"box": np.ones(3)}, r"box has shape \[3\]"),
        ({"box": None, "pbc": True}, "box is None"),
        ({"pbc": [True, False]}, "one boolean or three"),
        ({"fparam": [300.0]}, "the model takes none"),
    ],
)
def test_bad_arguments(rt, changes, message):
    good = {"coords": COORDS, "types": TYPES, "box": BOX}
    before = rt.evaluate(**good).energy
    with pytest.raises(ValueError, match=message):
        rt.evaluate(**good | changes)
    assert rt.evaluate(**good).energy == pytest.approx(before, abs=1e-11)


@both
def test_parameters(runtime, backend):
    rt = runtime("se_e2_a_fparam_aparam", backend)
    inputs, _ = reference_frame("se_e2_a_fparam_aparam", "cluster")
    default = rt.evaluate(**inputs | {"fparam": None}).energy
    assert default == rt.evaluate(**inputs | {"fparam": [0.3, -0.7]}).energy != rt.evaluate(**inputs).energy
    same = rt.evaluate(**inputs | {"aparam": [1, 2, 3]}).energy
    assert same == rt.evaluate(**inputs | {"aparam": [[1, 2, 3]] * 9}).energy
    for changes, message in [({"aparam": None}, "needs aparam"), ({"fparam": [1, 2, 3]}, "fparam has shape")]:
        with pytest.raises(ValueError, match=message):
            rt.evaluate(**inputs | changes)


def test_bad_choices(artefact):
    fused = artefact("se_e2_a", "fused")
    for arguments, message in [
        ({"model": fused, "backend": "fast"}, "backend 'fast' is unknown"),
        ({"model": fused, "backend": "eager"}, r"use Runtime\(dpaot.model.load"),
        ({"model": fused, "device": "cuda:99"}, "cuda:99 cannot be used"),
        ({"model": fused, "device": "gpu"}, "device 'gpu' is unknown"),
        ({"model": fused, "threads": 0}, "threads must be"),
        ({"model": load(fused), "backend": "fused"}, "runs eagerly"),
    ]:
        with pytest.raises(ValueError, match=message):
            Runtime(**arguments)


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("needs", "reason"),
    [({"cpu_flags": ["avx1024"]}, "lacks avx1024"), ({"torch": "1.0.0"}, "torch 1.0.0"), ({"machine": "vax"}, "vax")],
)
def test_program_for_another_machine_is_never_loaded(artefact, tmp_path, needs, reason):
    foreign = with_manifest(
        artefact("se_e2_a", "aoti"), tmp_path / "foreign", lambda m: m["programs"][0]["requires"].update(needs)
    )
    with pytest.raises(RuntimeError, match=f"{reason}.*dp-export"):
        Runtime(foreign)
    assert Runtime(export(foreign, programs=["fused"])).backend == "fused"


def test_fused_needs_neither_torch_nor_the_model_package(artefact):
    script = (
        "import sys; from dpaot.runtime import Runtime;"
        f"Runtime({str(artefact('se_e2_a', 'fused'))!r}).evaluate([[0, 0, 0], [1, 0, 0]], ['O', 'H'], None);"
        "print([name for name in ('torch', 'dpaot.model') if name in sys.modules])"
    )
    assert spawn(sys.executable, "-c", script).stdout == "[]\n"


@pytest.mark.slow
def test_importing_and_loading_change_no_process_state():
    script = f"""
import importlib, os, pkgutil, random, numpy, torch
def state():
    return (torch.get_default_dtype(), torch.get_num_threads(), torch.get_rng_state().tolist(), random.getstate(),
            numpy.random.get_state()[1].tolist(), torch.get_float32_matmul_precision(), torch.is_grad_enabled())
before = state()
for name in ("cli", "export", "lammps_interface", "model", "runtime"):
    for module in pkgutil.walk_packages(importlib.import_module("dpaot." + name).__path__, f"dpaot.{{name}}."):
        if not module.name.endswith(("__main__", "libdpaot", "torchsim")):
            importlib.import_module(module.name)
from dpaot.model import load
from dpaot.runtime import Runtime
Runtime(load({str(model_file("se_e2_a"))!r}), threads=3).evaluate([[0, 0, 0], [1, 0, 0]], [0, 1], None)
print(state() == before)
"""
    assert spawn(sys.executable, "-c", script).stdout == "True\n"

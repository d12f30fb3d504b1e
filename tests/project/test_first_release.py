"""Installs the first release beside this tree. What it writes must open here, and give the same numbers."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
from data_support import system_frames, train, training_input, weights, with_changes, write_xyz
from filelock import FileLock
from lammps_support import single_point
from support import ROOT, assert_close, model_file, quietly, random_frame, spawn, succeeds

from dpaot.export import export
from dpaot.model import load
from dpaot.runtime import Runtime
from dpaot.runtime.library import LIBRARY

pytestmark = pytest.mark.full
COMMIT = "7f5884f"
FRAME = random_frame(0, n=24, side=7, closest=1.0)
OUTPUTS = ("energy", "forces", "virial", "stress", "atom_energy", "atom_virial", "tensor", "atom_tensor")
PARAMETERS = {"se_e2_a_fparam_aparam": {"aparam": [0.3, -0.2, 0.1]}}
ARTEFACTS = {
    "se_e2_a_fparam_aparam": ["fused", "aoti", "torchscript", "onnx"],
    "se_e2_a_overflow": ["fused", "torchscript"],
    "dpa4_mini": ["aoti", "torchscript", "onnx"],
    "polar": ["torchscript"],
}
EVALUATE = """
import json, sys, numpy
from dpaot.runtime import Runtime
path, backend, output, arguments = sys.argv[1:]
result = Runtime(path, "cpu", backend).evaluate(**json.loads(arguments), atomic=True)
numpy.savez(output, **{name: value for name, value in vars(result).items() if value is not None})
"""


class Release:
    def __init__(self, folder):
        self.folder, self.source, self.site = folder, folder / "source", folder / "site"

    def install(self):
        if spawn("git", "cat-file", "-e", COMMIT, cwd=ROOT).returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this clone lacks the commit {COMMIT}")
        shutil.rmtree(self.folder, ignore_errors=True)
        self.source.mkdir(parents=True)
        succeeds("git", "archive", "-o", self.folder / "source.tar", COMMIT, cwd=ROOT)
        succeeds("tar", "-xf", self.folder / "source.tar", "-C", self.source)
        succeeds(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", self.site, self.source)

    def run(self, *words, cwd=None):
        return succeeds(*words, cwd=cwd or self.folder, timeout=1500, PYTHONPATH=str(self.site))

    def python(self, *words, cwd=None):
        return self.run(sys.executable, *words, cwd=cwd)

    def artefact(self, case):
        path = self.folder / f"{case}.dpaot"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                options = "--programs", ",".join(ARTEFACTS[case]), "--device", "cpu"
                self.python(self.site / "bin" / "dp-export", model_file(case), "-o", path, *options)
        return path

    def results(self, path, backend, folder, **parameters):
        frame = dict(zip(("coords", "types", "box"), (each.tolist() for each in FRAME), strict=True))
        self.python("-c", EVALUATE, path, backend, folder / "results.npz", json.dumps(frame | parameters))
        return dict(np.load(folder / "results.npz"))


@pytest.fixture(scope="module")
def release(common):
    old = Release(common / "first-release")
    with FileLock(common / "first-release.lock"):
        if not (old.site / "bin" / "dp").exists():
            old.install()
    script = "import dpaot.export as a, dpaot.model as b, dpaot.runtime as c; print(a.__file__, b.__file__, c.__file__)"
    assert all(path.startswith(str(old.site)) for path in old.python("-c", script).split()[-3:])
    return old


def assert_gives(runtime, expected, tolerance, **parameters):
    found = quietly(runtime.evaluate, *FRAME, atomic=True, **parameters)
    assert {name for name in OUTPUTS if getattr(found, name) is not None} == expected.keys()
    for name, value in expected.items():
        assert np.shape(getattr(found, name)) == value.shape
        assert_close(getattr(found, name), value, atol=tolerance, err_msg=name)


@pytest.mark.parametrize(("case", "kind"), [(case, kind) for case in ARTEFACTS for kind in ARTEFACTS[case]])
def test_its_artefacts_give_the_same_numbers(release, tmp_path, case, kind):
    path, parameters = release.artefact(case), PARAMETERS.get(case, {})
    before = path.read_bytes()
    expected = release.results(path, kind, tmp_path, **parameters)
    for device in ("cpu", "cpu:0") if kind != "fused" else ("cpu",):
        runtime = Runtime(path, device, kind)
        assert (runtime.backend, runtime._artefact().path) == (kind, path)  # as it is, and not converted
        assert_gives(runtime, expected, 1e-10, **parameters)
    assert_gives(Runtime(load(path), "cpu"), expected, 24e-6 if kind == "fused" else 1e-10, **parameters)
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", ["aoti", "torchscript"])
def test_its_message_passing_programs_run_in_lammps(release, tmp_path, kind):
    path = release.artefact("dpa4_mini")
    expected = release.results(path, kind, tmp_path)
    found = single_point(tmp_path, FRAME, [f"pair_style deepmd {path} backend {kind}", "pair_coeff * *"], ranks=2)
    for name in ("energy", "forces", "atom_energy"):
        assert_close(found[name], expected[name], atol=1e-9)


def test_its_artefact_keeps_its_programs_when_it_gains_one(release, tmp_path):
    path = release.artefact("se_e2_a_overflow")
    grown = export(path, tmp_path / "grown.dpaot", programs=["onnx"], device="cpu")
    for kind in ("fused", "torchscript"):
        expected = release.results(path, kind, tmp_path)
        assert_gives(Runtime(grown, "cpu", kind), expected, 1e-10)
        assert_close(release.results(grown, kind, tmp_path)["forces"], expected["forces"], atol=0)
    assert_close(release.results(grown, "onnx", tmp_path)["forces"], expected["forces"], atol=1e-10)


DPA4 = {"rcut": 3.5, "channels": 4, "lmax": 1, "n_blocks": 1, "ffn_neurons": 4, "precision": "float64", "seed": 1}
REPFLOW = {"e_rcut": 3.5, "e_rcut_smth": 1, "e_sel": 40, "a_rcut": 2.5, "a_rcut_smth": 1, "a_sel": 20, "nlayers": 2}
RUNS = {
    "se_e2_a": {},
    "dpa3": {
        "model.descriptor": {"type": "dpa3", "repflow": REPFLOW | {"n_dim": 8, "e_dim": 4, "a_dim": 4}, "seed": 1},
        "optimizer.type": "AdamW",
    },
    "dpa4": {
        "model.type": "dpa4",
        "model.descriptor": DPA4,
        "model.fitting_net": {"neuron": [4], "precision": "float64", "seed": 1},
        "optimizer.type": "HybridMuon",
    },
}


@pytest.mark.parametrize("name", RUNS)
def test_its_runs_go_on_as_they_did(release, here, monkeypatch, name):
    data = write_xyz(here / "data.xyz", system_frames())
    document = with_changes(training_input(data, RUNS[name]), {"training.save_freq": 3, "training.enable_ema": True})
    for folder in ("old", "new"):
        (here / folder).mkdir()
    (here / "old" / "input.json").write_text(json.dumps(document))
    release.python(release.site / "bin" / "dp", "train", "input.json", cwd=here / "old")

    monkeypatch.chdir(here / "new")
    assert train(document, "--restart", "../old/model.ckpt-3.pt") == 0
    assert abs(weights("../old/model.ckpt-3.pt") - weights()).max() > 1e-4
    for file in ("model.ckpt.pt", "model_ema.ckpt.pt"):
        assert_close(weights(file), weights(f"../old/{file}"), atol=1e-10)


@pytest.mark.parametrize("case", ["se_e2_a_overflow", "dpa4_mini"])
def test_its_c_program_runs_on_this_library(release, tmp_path, case):
    """One binary, compiled against the old header and linked to the old library."""
    runtime, program = release.site / "dpaot" / "runtime", tmp_path / "water"
    source = release.source / "examples" / "c" / "water.c"
    succeeds(os.environ.get("CC", "cc"), source, f"-I{runtime}/include", f"-L{runtime}", "-ldpaot", "-o", program)
    outputs = []
    for library, packages in ((runtime, release.site), (LIBRARY.parent, "")):
        variables = {"LD_LIBRARY_PATH": str(library), "PYTHONPATH": str(packages)}
        assert f"{library}/libdpaot.so" in succeeds("ldd", program, **variables)
        lines = succeeds(program, release.artefact(case), **variables).splitlines()
        outputs.append(np.array([line.split() for line in lines if not line.startswith("dpaot:")], dtype=float))
    assert outputs[0].shape == (1 if case == "dpa4_mini" else 2, 10)
    assert_close(*outputs, atol=1e-10)

"""What the tests share: reference cases, small models and data sets, and ways to run commands."""

import json
import os
import re
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from dpaot.cli import main
from dpaot.model.descriptors.parts.environment import Environment
from dpaot.model.potentials import build, parse_model
from dpaot.runtime.host.machine import cpu_flags
from dpaot.runtime.library import HEADERS, LIBRARY

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
SHARED = ROOT.parent / "shared"
BIN = Path(sys.executable).parent
FRAMES = ("cubic", "triclinic", "small_cell", "cluster", "unwrapped", "isolated")
CLOSE_FRAMES = ("close", "close_cluster")  # of the cases with a pair term
OUTPUTS = ("energy", "forces", "virial", "atom_energy", "atom_virial", "atom_tensor")
DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu:0"  # which takes the paths of a GPU
needs_gpu = pytest.mark.skipif(DEVICE != "cuda:0", reason="needs an NVIDIA GPU and a CUDA build of torch")


def assert_close(found, expected, *, atol=0.0, rtol=0.0, err_msg=""):
    """Allows the tolerances that are given and no others. A NaN, or an empty array, matches nothing."""
    assert np.asarray(found).size > 0, f"nothing to compare {err_msg}"
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=atol, equal_nan=False, err_msg=err_msg)  # noqa: TID251


def instruction_sets():
    """Those of the engine that this processor can run."""
    needs = {"portable": set(), "avx2": {"avx2", "fma"}, "avx512": {"avx512f", "avx512dq", "avx512vl"}}
    return [name for name, flags in needs.items() if flags <= set(cpu_flags())]


def shared(relative):
    path = SHARED / relative
    if not path.exists():
        if os.environ.get("CI"):
            pytest.fail(f"{path} is missing, and CI may not skip")
        pytest.skip(f"needs {path}")
    return path


def example_input(name):
    """One of DeePMD-kit's examples, unchanged but for its paths."""
    source = shared(f"data/inputs/{name}.json")
    return json.loads(source.read_text().replace('"../', f'"{source.parents[1]}/'))


def case_folder(case):
    name = case.partition(".")[0]
    return FIXTURES / name if (FIXTURES / name).exists() else shared(f"reference/{name}")


def model_file(case):
    if "." in case:
        own = FIXTURES / "containers" / case
        return own if own.exists() else shared(f"reference/containers/{case}")
    return case_folder(case) / ("model.pb" if case.startswith("tf_") else "model.pt")


def parameters_for(runtime, types):
    """The inputs for `evaluate`, where the model needs them. aparam goes by type, so it follows its atom."""
    given = {}
    for declared in runtime._info.inputs:
        if declared.per_atom:
            given[declared.name] = np.sin(np.asarray(types)[..., None] + np.arange(declared.width))
        elif declared.default is None:
            given[declared.name] = declared.nearest_allowed(np.cos(np.arange(declared.width)))
    return given


def reference_frame(case, frame):
    """The arguments of `evaluate`, and DeePMD-kit's results."""
    with np.load(case_folder(case) / "expected.npz") as file:
        entries = {key.partition(".")[2]: file[key] for key in file if key.startswith(f"{frame}.")}
    expected = {name: entries.pop(name) for name in (*OUTPUTS, "force_mag", "hessian") if name in entries}
    if "output" in entries:  # of the cases `property` and `dos`
        expected = {case: entries.pop("output"), f"atom_{case}": entries.pop("atom_output")}
    entries.pop("mask_mag", None)
    assert expected
    return entries, expected


def new_model(descriptor=(), fitting_net=(), capped=False, **model):
    """A narrow model, by default se_e2_a, with statistics and offsets that are not trivial."""
    type_map = model.pop("type_map", ["O", "H"])
    section = {
        "type_map": type_map,
        "descriptor": {"type": "se_e2_a", "sel": [20] * len(type_map), "rcut": 4.0, "neuron": [4, 8], "seed": 1},
        "fitting_net": {"neuron": [8, 8], "seed": 2, **dict(fitting_net)},
        **model,
    }
    if dict(descriptor).get("type") in ("dpa2", "dpa3", "dpa4", "dpa4c"):
        section["descriptor"] = {"seed": 1}
    section["descriptor"] |= dict(descriptor)
    built = build(parse_model(section, "test"), capped)
    random = torch.Generator().manual_seed(0)
    for weight in built.parameters():
        if weight.dim() > 1 and not weight.any():  # a new DPA-4 has no forces
            weight.detach().normal_(0, 0.1, generator=random)
    has_mean = not getattr(built.config.descriptor, "set_davg_zero", True)
    for t in range(len(type_map)):
        for environment in [module for module in built.modules() if isinstance(module, Environment)]:
            environment.mean[t, 0] = 0.03 + 0.01 * t if has_mean else 0
            environment.std[t] = 0.06 + 0.01 * t
            environment.std[t, 0] = 0.11
        built.head.out_bias[t] = -1.5 - t
    return built


def random_frame(seed, n=20, n_types=2, side=6.5, closest=0.9):
    """(coords, types, box) in a skewed cell."""
    random = np.random.default_rng(seed)
    box = side * (np.eye(3) + np.tril(random.uniform(-0.2, 0.2, (3, 3)), -1))
    fractions = np.zeros((0, 3))
    while len(fractions) < n:
        trial = random.random(3)
        if (np.linalg.norm(((fractions - trial + 0.5) % 1 - 0.5) @ box, axis=1) > closest).all():
            fractions = np.vstack([fractions, trial])
    return fractions @ box, random.permutation(np.arange(n) % n_types), box


def deviations_of(results, relative=None, relative_v=None, size=np.abs):
    """The six columns of a deviation file, and those of the atoms. `size` is what `relative_v` goes by."""
    forces = np.array([result.forces for result in results])
    virials = np.array([result.virial.ravel() for result in results]) / forces.shape[1]
    f = np.linalg.norm(forces.std(0), axis=1) / (np.linalg.norm(forces.mean(0), axis=1) + relative if relative else 1)
    v = virials.std(0) / (size(virials.mean(0)) + relative_v if relative_v else 1)
    return np.array([v.max(), v.min(), np.linalg.norm(v) / 3, f.max(), f.min(), f.mean(), *f])


def quietly(function, *arguments, **keywords):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return function(*arguments, **keywords)


def assert_same(fused, eager, frame, tolerance, **parameters):
    found, expected = (quietly(rt.evaluate, *frame, atomic=True, **parameters) for rt in (fused, eager))
    for name in ("atom_energy", "forces", "atom_virial"):
        scale = 4 if name == "atom_virial" else 1  # a force times a distance
        assert_close(getattr(found, name), getattr(expected, name), atol=scale * tolerance)


def rewrite_zip(source, target, change):
    """Copies a zip, passing each member through change(name, bytes)."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return target


def with_manifest(source, target, edit):
    def change(name, data):
        if name != "manifest.json":
            return data
        manifest = json.loads(data)
        edit(manifest)
        return json.dumps(manifest)

    return rewrite_zip(source, target, change)


def command(*words):
    """Runs `dp` or `dp-export` in this process, and returns the exit status."""
    program, *arguments = map(str, words)
    with pytest.raises(SystemExit) as ended:
        {"dp": main.dp, "dp-export": main.dp_export}[program](arguments)
    return ended.value.code


def environment(**changes):
    return {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "OMP_NUM_THREADS": "1", **changes}


def spawn(*words, cwd=None, timeout=600, **variables):
    """Runs a command in a process of its own. Its two streams are joined in `stdout`."""
    return subprocess.run(
        [str(word) for word in words],
        cwd=cwd,
        env=environment(**variables),
        timeout=timeout,
        text=True,
        errors="replace",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


def succeeds(*words, **keywords):
    done = spawn(*words, **keywords)
    assert done.returncode == 0, done.stdout
    return done.stdout


def compile_c(name):
    """A program of tests/runtime/engine, into the current folder."""
    source = ROOT / "tests" / "runtime" / "engine" / f"{name}.c"
    flags = ["-std=c99", "-Wall", "-Werror", f"-I{HEADERS}", LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"]
    succeeds(os.environ.get("CC", "cc"), source, *flags, "-o", name)


def caps_named_in(text):
    """The input key, such as `sel`, of each warning about too many neighbours."""
    return re.findall(r"more neighbours than (\S+)", text)

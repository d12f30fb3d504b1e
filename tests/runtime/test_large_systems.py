"""Blocks of atoms, running out of memory, and the limits on sizes."""

import re
import sys

import numpy as np
import pytest
from cases import rows
from lammps_support import lammps, single_point
from support import DEVICE, assert_close, model_file, parameters_for, quietly, random_frame, spawn

from dpaot.model import load
from dpaot.runtime import Runtime
from dpaot.runtime.backends import torch_backend

FRAME = random_frame(0, n=900, side=21)  # over 40,000 edges, so three blocks
PEAK = 'int(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))) / 1024'


def at_once(case, monkeypatch, **keywords):
    with monkeypatch.context() as patch:
        patch.setattr(torch_backend, "edges_at_once", lambda *_: 10**9)
        return quietly(Runtime(load(model_file(case)), "cpu").evaluate, *FRAME, atomic=True, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "backend"), rows(lambda case: not case.message_passing and not case.single_precision, ("eager", "aoti"))
)
def test_blocks_change_nothing(runtime, monkeypatch, case, backend):
    rt, sizes = runtime(case.name, backend), []
    keywords = parameters_for(rt, np.random.default_rng(0).normal(size=900))
    expected = at_once(case.name, monkeypatch, **keywords)
    program = rt._backend.program
    monkeypatch.setattr(rt._backend, "program", lambda inputs: sizes.append(len(inputs["vec"])) or program(inputs))
    found = quietly(rt.evaluate, *FRAME, atomic=True, **keywords)
    assert len(sizes) > 1
    assert max(sizes) < 17000
    for name in ("atom_tensor",) if case.tensor else ("atom_energy", "forces", "virial", "atom_virial"):
        assert_close(getattr(found, name), getattr(expected, name), atol=1e-10)


@pytest.mark.compiles
@pytest.mark.parametrize(
    ("backend", "device", "ranks"), [("aoti", "cpu", 1), ("aoti", "cpu", 2), ("torchscript", DEVICE, 1)]
)
def test_blocks_in_lammps(artefact, monkeypatch, tmp_path, backend, device, ranks):
    pair = [f"pair_style deepmd {artefact('se_e2_a', backend)} device {device}", "pair_coeff * *"]
    found, expected = single_point(tmp_path, FRAME, pair, ranks=ranks), at_once("se_e2_a", monkeypatch)
    for name in ("energy", "atom_energy", "forces", "atom_virial"):
        assert_close(found[name], getattr(expected, name), atol=1e-9)
    assert_close(found["virial"], expected.virial, atol=1e-8)


def crystal_script(model, side):
    return [
        *("units metal", "lattice sc 2.3", f"region box block 0 {side} 0 {side} 0 {side}", "create_box 1 box"),
        *("create_atoms 1 box", "mass 1 16", f"pair_style deepmd {model}", "pair_coeff * * O", "run 0"),
    ]


@pytest.mark.compiles
@pytest.mark.full
def test_lammps_tells_how_many_atoms_would_fit(artefact, tmp_path):
    model, limited = artefact("dpa4_mini", "aoti"), ["bash", "-c", 'ulimit -S -d 600000; exec dp lmp "$@"', "-"]
    assert lammps(tmp_path, crystal_script(model, 3)).returncode == 0  # the compiler needs more than the limit
    done = lammps(tmp_path, crystal_script(model, 20), program=limited)
    found = re.search(r"out of memory with 8000 atoms.* About (\d+) would fit.* (\d+) MPI ranks", done.stdout)
    assert found, done.stdout
    fit, ranks = map(int, found.groups())
    assert ranks == -(-8000 // fit)
    assert lammps(tmp_path, crystal_script(model, int(np.cbrt(fit))), program=limited).returncode == 0
    assert lammps(tmp_path, crystal_script(model, int(np.cbrt(2 * fit)) + 1), program=limited).returncode != 0


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["eager", pytest.param("aoti", marks=pytest.mark.compiles)])
def test_python_tells_how_many_atoms_would_fit(artefact, backend):
    source = (
        f"load({str(model_file('dpa4_mini'))!r})" if backend == "eager" else repr(str(artefact("dpa4_mini", backend)))
    )
    script = f"""
import re, resource, numpy as np
from dpaot.model import load
from dpaot.runtime import Runtime
from dpaot.runtime.backends import memory
rt = Runtime({source}, "cpu")
def run(side):
    coords = 2.3 * np.indices((side,) * 3).reshape(3, -1).T
    return rt.evaluate(coords, [0] * side**3, 2.3 * side * np.eye(3)).energy / side**3
before, start = run(3), {PEAK}
memory.free_memory = lambda: 400_000_000
resource.setrlimit = None  # a limit would reach other threads, and children
try:
    run(20)
except MemoryError as error:
    print(error)
    assert abs(run(int(np.cbrt(int(re.findall(r"About (\\d+)", str(error))[0]) / 2))) - before) < 1e-9
assert 100 < {PEAK} - start < 450  # MB
"""
    done = spawn(sys.executable, "-c", script)
    assert done.returncode == 0, done.stdout
    assert re.search(r"out of memory with 8000 atoms. About \d{3,4} would fit", done.stdout), done.stdout


@pytest.mark.slow
def test_absurd_sizes_are_refused_in_little_memory(artefact):
    script = f"""
import numpy as np, pytest
from dpaot.model import load
from dpaot.runtime import Runtime
path, random = {str(artefact("se_e2_a", "fused"))!r}, np.random.default_rng(0)
runtimes = Runtime(path, "cpu"), Runtime(load(path), "cpu"), Runtime(load(path), {DEVICE!r})
before = {PEAK}
for count, sides, pbc in [
    (2, [0.01] * 3, True),
    (100, [0.01, 0.5, 4], [1, 1, 0]),
    (100_000, [0.01, 300, 300], [1, 0, 0]),
    (100_000, [10] * 3, True),  # water in nm
    (200_000, [6] * 3, False),
]:
    for rt in runtimes:
        with pytest.raises(ValueError, match="in Angstrom"):
            rt.evaluate(random.random((count, 3)) * sides, np.zeros(count, int), np.diag(sides), pbc=pbc)
print({PEAK} - before)
"""
    done = spawn(sys.executable, "-c", script, timeout=120)
    assert done.returncode == 0, done.stdout
    assert float(done.stdout) < 300  # MB


@pytest.mark.full
def test_python_tells_how_many_atoms_would_fit_under_ulimit():
    """A part is measured without the limit in view, so it is an allocation that fails."""
    script = f"""
import resource, numpy as np
from dpaot.model import load
from dpaot.runtime import Runtime
from dpaot.runtime.backends import memory
rt = Runtime(load({str(model_file("dpa4_mini"))!r}), "cpu")
def run(side):
    rt.evaluate(2.3 * np.indices((side,) * 3).reshape(3, -1).T, [0] * side**3, 2.3 * side * np.eye(3))
run(3)
used = 1024 * int(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmData")))
resource.setrlimit(resource.RLIMIT_DATA, (used + 500_000_000, resource.RLIM_INFINITY))
memory.free_memory = lambda: 10**15
run(12)
"""
    output = spawn(sys.executable, "-c", script).stdout
    assert re.search(r"MemoryError: out of memory with 1728 atoms. About \d{2,3} would fit", output), output

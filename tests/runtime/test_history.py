"""After any sequence of calls, a backend or driver gives what a new one gives. engine/check.cpp does so for C."""

import itertools

import numpy as np
import pytest
from ase import Atoms
from support import DEVICE, assert_close, model_file, new_model, parameters_for, random_frame

from dpaot.model import load
from dpaot.runtime import Committee, Runtime
from dpaot.runtime.ase import Calculator
from dpaot.runtime.integrations.evaluators import DeepPot

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Walk:
    """A small system that changes at random. It changes its arrays in place, as the callers in MD do."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.pbc = np.ones(3, dtype=bool)
        self.other_atoms()

    def other_atoms(self):
        n = self.random.integers(2, 9)
        self.coords, self.types, self.box = random_frame(self.random.integers(1000), n=n, side=3.2 + n / 3)
        self.unwrap()

    def step(self):
        self.coords += self.random.normal(0, 0.07, self.coords.shape)

    def drift(self):
        self.coords[0] += [0.3, 0.2, 0.1]

    def resize_cell(self):
        """The atoms are held, so those that lie many cells away come to other places within it."""
        self.box *= self.random.uniform(0.96, 1.04)

    def shear_cell(self):
        self.box[2] += self.random.uniform(-0.05, 0.05) * self.box[0]

    def strain(self):
        deformation = np.eye(3) + self.random.normal(0, 0.015, (3, 3))
        self.coords[:], self.box[:] = self.coords @ deformation, self.box @ deformation

    def wrap(self):
        self.coords -= np.floor(self.coords @ np.linalg.inv(self.box)) @ self.box

    def unwrap(self):
        self.coords += (self.random.integers(-12, 12, self.coords.shape) * self.pbc) @ self.box

    def swap_types(self):
        self.types[self.random.integers(len(self.types))] = self.random.integers(2)

    def hide_atom(self):
        self.types[self.random.integers(1, len(self.types))] = -1

    def switch_pbc(self):
        self.wrap()
        self.pbc[:] = self.random.random(3) < 0.7

    def frames(self, length):
        """(coords, types, box, pbc), and whether that is faulty. A frame comes twice, so that lists are kept."""
        changes = [self.other_atoms, self.step, self.drift, self.resize_cell, self.shear_cell, self.strain]
        changes += [self.wrap, self.unwrap, self.swap_types, self.hide_atom, self.switch_pbc, None]
        shuffled = itertools.chain.from_iterable(self.random.permutation(changes) for _ in itertools.count())
        for change in itertools.islice(shuffled, length):
            if change is None:
                coords = self.coords.copy()
                coords[1] = coords[0]
                yield (coords, np.abs(self.types), self.box, self.pbc), True
                continue
            change()
            yield (self.coords, self.types, self.box, self.pbc), False


def by_evaluate(driver, coords, types, box, pbc):
    runtime = driver._runtimes[0] if isinstance(driver, Committee) else driver
    result = driver.evaluate(coords, types, box, pbc=pbc, **parameters_for(runtime, types))
    deviation = [result.deviation.max_devi_f] if result.deviation else []
    return np.hstack([result.energy, result.forces.ravel(), result.virial.ravel(), deviation])


def by_calculator(calculator, coords, types, box, pbc):
    if not hasattr(calculator, "held") or len(calculator.held) != len(types):
        calculator.held = Atoms(["H"] * len(types), calculator=calculator)
    atoms = calculator.held
    atoms.positions[:], atoms.numbers[:], atoms.cell[:], atoms.pbc[:] = coords, np.where(types, 1, 8), box, pbc
    forces = atoms.get_forces()
    found = np.hstack([atoms.get_potential_energy(), forces.ravel(), atoms.get_stress()])
    forces[:] = 0  # they are the caller's
    return found


def by_deep_pot(potential, coords, types, box, pbc):
    return np.hstack([each.ravel() for each in potential.eval(coords[None], box[None] if pbc.all() else None, types)])


def assert_has_no_memory(new, call, seeds, length=24):
    """new() gives the driver without a past."""
    for seed in seeds:
        used = new()
        for k, (frame, is_faulty) in enumerate(Walk(seed).frames(length)):
            if is_faulty:
                with pytest.raises(ValueError, match="coincident"):
                    call(used, *frame)
                continue
            expected = call(new(), *frame)
            for _ in range(2):
                assert_close(call(used, *frame), expected, atol=1e-9, rtol=1e-9, err_msg=f"seed {seed}, call {k}")


@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_eager_model(device):
    """Its cap binds, and falls between the equally distant images of an atom."""
    model = new_model({"sel": [5, 7]}, {"numb_aparam": 1}, capped=True)
    assert_has_no_memory(lambda: Runtime(model, device), by_evaluate, range(2))


@pytest.mark.parametrize("case", ["se_e2_a_overflow", "se_e2_a_fparam_aparam"])
def test_fused(artefact, case):
    path = artefact(case, "fused")
    assert_has_no_memory(lambda: Runtime(path, "cpu"), by_evaluate, range(2))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["se_e2_a_fparam_aparam", "dpa3_overflow"])
def test_native(artefact, case):
    path = artefact(case, "native")
    assert_has_no_memory(lambda: Runtime(path, "cpu"), by_evaluate, range(2))


@pytest.mark.compiles
@pytest.mark.parametrize("backend", ["torchscript", "onnx", "aoti"])
def test_torch_programs(artefact, backend):
    path = artefact("se_e2_a", backend)
    assert_has_no_memory(lambda: Runtime(path, "cpu", threads=1), by_evaluate, [2], length=12)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fused", "eager"])
@pytest.mark.parametrize("driver", ["committee", "calculator"])
def test_drivers(committee, driver, kind):
    models = committee if kind == "fused" else [load(path) for path in committee]
    if driver == "committee":
        assert_has_no_memory(lambda: Committee(models, "cpu"), by_evaluate, [3])
    else:
        assert_has_no_memory(lambda: Calculator(models[0], "cpu"), by_calculator, [4])


@pytest.mark.slow
def test_deep_pot(committee):
    assert_has_no_memory(lambda: DeepPot(committee[0]), by_deep_pot, [5])


@pytest.mark.full
@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize("case", ["dpa2_small", "dpa3_overflow"])
def test_message_passing(case, device):
    model = load(model_file(case))
    assert_has_no_memory(lambda: Runtime(model, device), by_evaluate, [6])


def test_chain_whose_cell_shrinks_around_its_atom():
    model = new_model()
    used, atom = Runtime(model, "cpu"), (np.zeros((1, 3)), [1])
    for length in (1.3, 1.3, 1.3, 0.95):  # the fourth image comes from beyond the skin to within the cutoff
        found, expected = (each.evaluate(*atom, np.diag([length, 15, 15])) for each in (used, Runtime(model, "cpu")))
        assert_close(found.energy, expected.energy, atol=1e-12)


def test_list_is_kept_through_md_in_one_cell():
    """A list that is built again has its rows in another order, once the atoms have drifted across its bins."""
    runtime, lists = Runtime(new_model(), "cpu"), []
    prepare = runtime._backend.prepare
    runtime._backend.prepare = lambda *edges: lists.append(edges[0].tolist()) or prepare(*edges)
    coords, types, box = random_frame(0, n=60, side=9)
    for shift in (0, 0.1, 0.2, 0.28, 2.0):
        runtime.evaluate(coords + shift, types, box, pbc=[True, True, False])
    assert [each == lists[0] for each in lists] == [True, True, True, True, False]
    fresh = Runtime(new_model(), "cpu")
    fresh._backend.prepare = runtime._backend.prepare
    fresh.evaluate(coords + 0.28, types, box, pbc=[True, True, False])
    assert lists[-1] != lists[0]


def test_failed_call_leaves_no_warning_to_the_next(artefact, recwarn):
    runtime = Runtime(artefact("se_e2_a", "fused"), "cpu")
    with pytest.raises(ValueError, match="coincident"):
        runtime.evaluate([[0, 0, 0], [0.2, 0, 0], [30, 0, 0], [30, 0, 0]], [0, 0, 1, 1])
    runtime.evaluate(*random_frame(0, closest=1.2))
    assert not [str(each.message) for each in recwarn if each.category is RuntimeWarning]

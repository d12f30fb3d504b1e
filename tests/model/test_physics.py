"""What any potential must obey, for every row of cases.py."""

import cases
import numpy as np
import pytest
from support import assert_close, parameters_for, quietly, random_frame

STEP = 1e-5


def rows(keep=lambda case: True):
    return cases.rows(lambda case: keep(case) and not case.single_precision)


energy_rows = pytest.mark.parametrize(("case", "backend"), rows(lambda case: not case.tensor))
all_rows = pytest.mark.parametrize(("case", "backend"), rows())


@pytest.fixture
def evaluate(runtime, case, backend):
    opened = runtime(case.name, backend)

    def call(coords, types, box, **keywords):
        return quietly(opened.evaluate, coords, types, box, atomic=True, **parameters_for(opened, types), **keywords)

    call.runtime, call.n_types = opened, len(opened.type_map)
    return call


@pytest.fixture
def frame(evaluate):
    return random_frame(0, n=14, n_types=evaluate.n_types, side=5.6)


def close(found, expected, atol=1e-10):
    assert_close(found, expected, atol=atol)


def slope(energy):
    """At 0, to fourth order in the step."""
    return (8 * (energy(STEP) - energy(-STEP)) - energy(2 * STEP) + energy(-2 * STEP)) / (12 * STEP)


def rotation():
    matrix = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]
    return matrix * np.linalg.det(matrix)


def rows_of(result):
    return result.atom_energy if result.atom_tensor is None else result.atom_tensor


@energy_rows
def test_forces_are_the_gradient(evaluate, frame):
    coords, types, box = frame
    forces = evaluate(*frame).forces
    assert np.abs(forces).max() > 1e-4
    moves = np.random.default_rng(2).normal(size=(6, *coords.shape))
    close(-slope(lambda h: evaluate(coords + h * moves, types, box).energy), (moves * forces).sum((1, 2)), atol=2e-7)


@energy_rows
def test_virial_is_the_strain_derivative(evaluate, frame):
    coords, types, box = frame
    strains = np.eye(9).reshape(9, 3, 3)
    found = slope(lambda h: evaluate(coords @ (np.eye(3) + h * strains), types, box @ (np.eye(3) + h * strains)).energy)
    result = evaluate(*frame)
    assert np.abs(result.virial).max() > 1e-4
    close(result.virial.ravel(), -found, atol=2e-7)
    close(result.atom_virial.sum(0), result.virial)
    close(result.stress, -result.virial / np.linalg.det(box))


@all_rows
def test_rotation_and_translation(evaluate, frame):
    coords, types, box = frame
    R = rotation()
    before, after = evaluate(*frame), evaluate(coords @ R + [31.0, -7.0, 2.5], types, box @ R)
    if before.tensor is None:
        close(after.energy, before.energy)
        close(after.forces, before.forces @ R)
        close(after.virial, R.T @ before.virial @ R)
    elif before.tensor.size == 3:
        close(after.atom_tensor, before.atom_tensor @ R)
    else:
        close(after.atom_tensor.reshape(-1, 3, 3), R.T @ before.atom_tensor.reshape(-1, 3, 3) @ R)


@all_rows
def test_permutation(evaluate, frame):
    coords, types, box = frame
    order = np.random.default_rng(3).permutation(len(types))
    before, after = evaluate(*frame), evaluate(coords[order], types[order], box)
    close(rows_of(after), rows_of(before)[order])
    if before.forces is not None:
        close(after.forces, before.forces[order])


@all_rows
def test_small_cell_against_its_supercell(evaluate):
    """Where a cap binds, it must choose alike among equally distant images."""
    coords, types, box = random_frame(4, n=3, n_types=evaluate.n_types, side=3.7)
    shifts = np.array([[i, j, 0] for i in range(3) for j in range(2)]) @ box
    small = evaluate(coords, types, box)
    large = evaluate((shifts[:, None] + coords).reshape(-1, 3), np.tile(types, 6), box * [[3], [2], [1]])
    close(rows_of(large), np.concatenate([rows_of(small)] * 6))
    if small.forces is not None:
        close(large.forces, np.tile(small.forces, (6, 1)))
        close(large.virial, 6 * small.virial)


def third_atom_at(evaluate, distance, last):
    return evaluate([[0, 0, 0], [-1.1, 0.4, 0], [distance, 0, 0]], [0, 1, last], None)


@all_rows
def test_continuity_at_the_cutoff(evaluate, case):
    """A pair at the cutoff counts. So a model that jumps there does so just beyond it, and any other not at all."""
    gaps = (-1e-10 if case.kinks_at_cutoff else -1e-7, 1e-7)
    if case.jumps_at_cutoff:
        gaps = (-1e-10, -1e-14, 1e-14)
    for last in range(min(evaluate.n_types, 6)):
        at = third_atom_at(evaluate, evaluate.runtime.cutoff, last)
        first = third_atom_at(evaluate, evaluate.runtime.cutoff + gaps[0], last)
        for found in [at] + [third_atom_at(evaluate, evaluate.runtime.cutoff + gap, last) for gap in gaps[1:]]:
            close(rows_of(found), rows_of(first), atol=1e-9)
            if found.forces is not None:
                close(found.forces, first.forces, atol=1e-9)


@all_rows
def test_lattice_with_pairs_at_the_cutoff(evaluate, runtime, case, backend):
    """Moved by any vector, or wrapped, its distances round otherwise. Where a cap binds, it falls within a shell."""
    spacing = evaluate.runtime.cutoff / 2
    coords, box = np.indices((3, 2, 2)).reshape(3, -1).T * spacing, np.diag([3, 2, 2]) * spacing
    types = np.arange(12) * 7 % 5 % evaluate.n_types
    eager = runtime(case.name, "eager")
    expected = quietly(eager.evaluate, coords, types, box, atomic=True, **parameters_for(eager, types))
    random = np.random.default_rng(5)
    for moved in (coords, coords + random.normal(0, 30, 3), coords + 0.1 + random.integers(-9, 9, (12, 3)) @ box):
        found = evaluate(moved, types, box)
        close(rows_of(found), rows_of(expected), atol=cases.TOLERANCE[backend])
        if found.forces is not None:
            close(found.forces, expected.forces, atol=cases.TOLERANCE[backend])


@all_rows
def test_one_atom_and_no_edges(evaluate):
    types = np.arange(evaluate.n_types)
    apart = evaluate(np.outer(types, [3 * evaluate.runtime.cutoff, 0, 0]), types, None)
    for t in types:
        alone = evaluate([[1.0, 2.0, 3.0]], [t], 50 * np.eye(3))
        assert np.isfinite(rows_of(alone)).all()
        close(rows_of(alone)[0], rows_of(apart)[t])
        if alone.forces is not None:
            assert not alone.forces.any()
            assert not alone.virial.any()
            assert not apart.forces.any()


@all_rows
def test_no_atoms(evaluate):
    result = evaluate(np.zeros((0, 3)), np.zeros(0, dtype=int), None)
    assert len(rows_of(result)) == 0
    assert not np.any(result.energy if result.tensor is None else result.tensor)


@all_rows
def test_virtual_atoms_change_nothing(evaluate, frame):
    coords, types, box = frame
    plain = evaluate(*frame)
    padded = evaluate(np.vstack([np.zeros((2, 3)), coords]), np.concatenate([[-1, -1], types]), box)
    close(rows_of(padded)[2:], rows_of(plain))
    assert not rows_of(padded)[:2].any()
    if plain.forces is not None:
        close(padded.forces, np.vstack([np.zeros((2, 3)), plain.forces]))


@all_rows
def test_batch_against_single_frames(evaluate, case):
    frames = [random_frame(n, n=n, n_types=evaluate.n_types) for n in (9, 1, 20, 2)]
    frames[2] = (*frames[2][:2], None)
    given = [parameters_for(evaluate.runtime, types) for _, types, _ in frames]
    parameters = {name: [each[name] for each in given] for name in given[0]}
    together = quietly(evaluate.runtime.evaluate_batch, frames, atomic=True, **parameters)
    for frame, found in zip(frames, together, strict=True):
        single = evaluate(*frame)
        close(rows_of(found), rows_of(single))
        if single.forces is not None:
            close(found.forces, single.forces)
            close(found.virial, single.virial)

"""The MD of `dp distill`, on forces whose statistics are known exactly."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from distill_support import alloy, seed_of
from support import assert_close

from dpaot.export.distill.checking.radial import RADII, radial_distributions
from dpaot.export.distill.sampling.dynamics import Condition, Unstable, Walker, conditions_for
from dpaot.export.distill.sampling.variations import varied
from dpaot.runtime import Result
from dpaot.runtime.frames import Frame

pytestmark = pytest.mark.usefixtures("here")


def walker_for(atoms, temperature=300, pressure=None):
    return Walker(Condition(seed_of(atoms), temperature, pressure), np.random.default_rng(0))


def ideal_gas(frame):
    return Result(forces=np.zeros_like(frame.coords), virial=np.zeros((3, 3)))


def test_springs_hold_half_of_kt_in_each_direction():
    walker, stiffness = walker_for(alloy(), 500), 5.0
    sites, energies = walker.frame.coords, []
    for _ in range(8000):
        walker.step(lambda frame: Result(forces=stiffness * (sites - frame.coords)))
        energies.append(stiffness / 2 * np.mean((walker.frame.coords - sites) ** 2))
    assert_close(np.mean(energies[500:]), units.kB * 500 / 2, rtol=0.03)


def test_solid_takes_the_volume_and_the_shape_that_its_pressure_calls_for():
    """It is three times as soft along z, and its atoms add the pressure of an ideal gas."""
    walker, moduli = walker_for(alloy(), 300, pressure=10), np.array([600, 600, 200])
    start, strains, volumes = np.diag(walker.frame.box), [], []

    def solid(frame):
        stress = moduli * units.GPa * np.log(np.diag(frame.box) / start)
        return Result(forces=np.zeros_like(frame.coords), virial=-np.diag(stress) * frame.volume)

    for _ in range(6000):
        walker.step(solid)
        strains.append(np.log(np.diag(walker.frame.box) / start))
        volumes.append(walker.frame.volume)
    kinetic = 32 * units.kB * 300 / np.mean(volumes) / units.GPa
    assert_close(np.mean(strains[500:], 0), -(10 - kinetic) / moduli, rtol=0.05)
    # Equipartition again, now for the cell.
    assert_close(np.var(strains[500:], 0)[0], units.kB * 300 / np.mean(volumes) / (600 * units.GPa), rtol=0.25)


def test_ideal_gas_obeys_its_law():
    walker, volumes = walker_for(alloy(), 60_000, pressure=200), []
    for _ in range(10_000):
        walker.step(ideal_gas)
        volumes.append(walker.frame.volume)
    assert_close(np.mean(volumes[1000:]), 33 * units.kB * 60_000 / (200 * units.GPa), rtol=0.03)


@pytest.mark.parametrize(
    ("atoms", "pressure", "forces", "message"),
    [
        (alloy(), None, lambda x: np.nan * x, "not finite"),
        (alloy(), None, lambda x: 1e3 * (np.arange(len(x)) == 0)[:, None] + 0 * x, "flew off|came within"),
        (alloy(), None, lambda x: 0.01 * (x.mean(0) - x), "came within"),
        (alloy(), None, lambda x: 0 * x + [0.3, 0, 0], "heated itself"),
        (molecule("H2"), None, lambda x: 0.005 * np.sign(x - x.mean(0)), "came apart"),
        (alloy(), -20, lambda x: 0 * x, "boiled"),
    ],
)
def test_a_run_that_goes_wrong_says_how(atoms, pressure, forces, message):
    walker = walker_for(atoms, 1, pressure)
    with pytest.raises(Unstable, match=message):  # noqa: PT012
        for _ in range(2000):
            walker.stride(lambda frame: Result(forces=forces(frame.coords), virial=np.zeros((3, 3))))


def test_lightest_element_sets_the_step():
    steps = [Condition(seed_of(atoms), 300, None).time_step for atoms in (molecule("H2O"), molecule("CO"), alloy())]
    assert_close(steps, [0.5, 1.73, 3.0], atol=0.01)


def test_small_cells_are_repeated_but_not_across_vacuum():
    slab = fcc111("Cu", (1, 1, 3), vacuum=8, periodic=True)
    slab.info.clear()
    boxed = molecule("H2O", vacuum=3.2, pbc=True)
    seeds = [seed_of(atoms) for atoms in (bulk("Cu"), slab, boxed, molecule("H2O"))]
    assert [seed.n_atoms for seed in seeds] == [64, 48, 3, 3]
    assert [int(seed.strainable.sum()) for seed in seeds] == [9, 4, 0, 0]
    assert [each.pressure for each in conditions_for(seeds, [300], [0, 5])] == [0, 5, None, None, None]

    frame = varied(seeds[1].frame, seeds[1], np.random.default_rng(0))
    assert np.array_equal(frame.box[2], seeds[1].frame.box[2])
    assert np.abs(frame.box - seeds[1].frame.box).max() > 0.01


@pytest.mark.parametrize(("atoms", "swaps"), [(alloy(), True), (bulk("NaCl", "rocksalt", a=5.6), False)])
def test_only_the_atoms_of_an_alloy_change_places(atoms, swaps):
    seed, random = seed_of(atoms), np.random.default_rng(0)
    types = np.array([varied(seed.frame, seed, random).types for _ in range(20)])
    assert (types != seed.frame.types).any() == swaps
    assert (np.sort(types) == np.sort(seed.frame.types)).all()


def test_radial_distribution_of_a_gas_is_one_and_that_of_a_crystal_counts_its_shell():
    seed, random = seed_of(alloy()), np.random.default_rng(0)
    crystal = seed.frame
    gas = [Frame(random.random((32, 3)) @ crystal.box, crystal.types, crystal.box, crystal.pbc) for _ in range(100)]
    assert_close(radial_distributions(gas, seed)["Ag-Cu"][RADII > 2].mean(), 1, atol=0.02)

    density = 24 / crystal.volume
    neighbors = radial_distributions([crystal], seed)["Ag-Cu"] * 4 * np.pi * RADII**2 * 0.05 * density
    assert_close(neighbors[RADII < 3].sum(), 12, rtol=1e-3)

    dimer = seed_of(Atoms("CO", [[0, 0, 0], [0, 0, 1.13]]))
    assert_close(radial_distributions([dimer.frame], dimer)["C-O"].sum() * 0.05, 1, rtol=1e-9)

"""Molecular dynamics at a temperature and perhaps a pressure, which notices when it has gone wrong."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from ase import units

from ....runtime import Result
from ....runtime.frames import Floats, Frame
from .seeds import VACUUM, Seed
from .variations import deformed

STEP_OF_HYDROGEN = 0.5  # fs
LONGEST_STEP = 3.0  # fs
DAMPING_TIME = 200.0  # fs
STRIDE = 10  # steps between two looks at the state
SETTLING_STEPS = 300  # at first, the heat that a structure releases as it relaxes is taken away at once

# The strain in one step, for each unit of excess pressure. It is stable up to a bulk modulus of 6,000 GPa.
MOBILITY = 1 / (9000 * units.GPa)
SHAPE_MODULUS = 4 * units.GPa  # it keeps the cell of a liquid from flowing, and a solid hardly feels it
LARGEST_STRAIN = 0.01  # in one step

COLLAPSED = 0.6  # of the length of a bond
LEAST_VOLUME, MOST_VOLUME = 0.25, 3.0  # of that at the start

Model = Callable[[Frame], Result]


class Unstable(Exception):
    """The run cannot go on. The message says what happened."""


@dataclass(frozen=True)
class Condition:
    seed: Seed
    temperature: float  # K
    pressure: float | None  # GPa; None keeps the cell

    @property
    def name(self) -> str:
        return f"{self.temperature:g} K" + ("" if self.pressure is None else f", {self.pressure:g} GPa")

    @property
    def time_step(self) -> float:
        """In fs. The lightest element sets it, and heat and pressure shorten it."""
        by_mass = min(STEP_OF_HYDROGEN * math.sqrt(self.seed.masses.min() / 1.008), LONGEST_STEP)
        by_heat = math.sqrt(max(self.temperature / 1500, 1))
        by_pressure = math.sqrt(1 + abs(self.pressure or 0) / 100)
        return by_mass / by_heat / by_pressure


def conditions_for(seeds: Sequence[Seed], temperatures: Sequence[float], pressures: Sequence[float]) -> list[Condition]:
    """A cell with vacuum in it has no pressure."""
    conditions = []
    for seed in seeds:
        own_pressures: Sequence[float | None] = pressures if pressures and seed.is_bulk else [None]
        conditions += [Condition(seed, each, pressure) for pressure in own_pressures for each in temperatures]
    return conditions


class Walker:
    """Langevin dynamics in the BAOAB order, with the stochastic cell rescaling of Bernetti and Bussi.

    Inside, the units are ASE's.
    """

    def __init__(self, condition: Condition, random: np.random.Generator) -> None:
        self.condition = condition
        self.temperature = condition.temperature  # K, of the thermostat
        self.frame = condition.seed.frame
        self.steps = 0
        self._random = random
        self._masses = condition.seed.masses
        self._step = condition.time_step * units.fs
        self._memory = math.exp(-condition.time_step / DAMPING_TIME)  # the share of a velocity that a step leaves
        self._velocities = self._thermal_velocities()
        self._strain = np.zeros((3, 3))  # since the start

    @property
    def picoseconds(self) -> float:
        return self.steps * self.condition.time_step / 1000

    def stride(self, model: Model) -> None:
        for _ in range(STRIDE):
            self.step(model)
        self.check()

    def step(self, model: Model) -> Result:
        """Returns the model's results for the frame that it leaves."""
        frame = self.frame
        try:
            result = model(frame)
        except ValueError as error:
            raise Unstable(str(error)) from None
        if not np.isfinite(result.forces).all():
            raise Unstable("the forces were not finite")

        kicked = self._velocities + self._step / self._masses * result.forces
        if self.steps < SETTLING_STEPS:
            kicked = self._cooled(kicked)
        self._velocities = self._memory * kicked + math.sqrt(1 - self._memory**2) * self._thermal_velocities()
        coords = frame.coords + self._step / 2 * (kicked + self._velocities)
        self.frame = Frame(coords, frame.types, frame.box, frame.pbc)
        if self.condition.pressure is not None:
            self._move_cell(result.virial, self.condition.pressure * units.GPa)
        self.steps += 1
        return result

    @property
    def _thermal_energy(self) -> float:
        return units.kB * self.temperature

    def _thermal_velocities(self) -> Floats:
        return np.sqrt(self._thermal_energy / self._masses) * self._random.standard_normal((len(self._masses), 3))

    def _kinetic_energies(self, velocities: Floats) -> Floats:
        return (self._masses * velocities**2).sum(1) / 2

    def _cooled(self, velocities: Floats) -> Floats:
        excess = self._kinetic_energies(velocities).mean() / (2 * self._thermal_energy)
        return velocities / math.sqrt(excess) if excess > 1 else velocities

    def _move_cell(self, virial: Floats, pressure: float) -> None:
        shear = self._strain - np.trace(self._strain) / 3 * np.eye(3)
        kinetic = len(self._masses) * self._thermal_energy * np.eye(3)  # its mean serves
        excess = (virial + kinetic) / self.frame.volume - pressure * np.eye(3) - SHAPE_MODULUS * shear
        spread = math.sqrt(2 * self._thermal_energy * MOBILITY / self.frame.volume)
        strain = MOBILITY * excess + self._random.normal(0, spread, (3, 3))
        strain = ((strain + strain.T) / 2).clip(-LARGEST_STRAIN, LARGEST_STRAIN)
        self._strain += strain
        self.frame = deformed(self.frame, strain + strain @ strain / 2)  # or the noise alone would shrink the cell

    def check(self) -> None:
        """Raises for what thermal motion does not do."""
        self._check_heat()
        self._check_size()
        self._check_distances()

    def _check_heat(self) -> None:
        """Chance alone passes either limit less than once in 1e12 looks."""
        kinetic, thermal = self._kinetic_energies(self._velocities), self._thermal_energy
        if kinetic.max() > 30 * thermal + 2:
            raise Unstable(f"an atom flew off with {kinetic.max():.3g} eV")
        if kinetic.sum() > len(kinetic) * (3 * thermal + 0.03) + 30 * thermal:
            raise Unstable(f"it heated itself to {kinetic.mean() / (1.5 * units.kB):,.0f} K")

    def _check_size(self) -> None:
        start = self.condition.seed.frame
        if self.condition.pressure is not None:
            growth = self.frame.volume / start.volume
            if not LEAST_VOLUME < growth < MOST_VOLUME:
                raise Unstable(f"the cell {'boiled' if growth > 1 else 'collapsed'}, to {growth:.2g} times its volume")
        if not any(start.pbc) and _radius(self.frame) > 2 * _radius(start) + VACUUM:
            raise Unstable("it came apart")

    def _check_distances(self) -> None:
        seed = self.condition.seed
        try:
            center, neighbor, vec = seed.pairs_closer_than(COLLAPSED, self.frame)
        except ValueError as error:
            raise Unstable(str(error)) from None
        if len(center):
            first, second = (seed.elements[t] for t in self.frame.types[[center[0], neighbor[0]]])
            raise Unstable(f"{first} and {second} came within {np.linalg.norm(vec[0]):.2f} A")


def _radius(frame: Frame) -> float:
    return float(np.linalg.norm(frame.coords - frame.coords.mean(0), axis=1).max())

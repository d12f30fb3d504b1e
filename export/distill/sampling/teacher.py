"""The teacher's labels, and the frames on which they cannot be trusted."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ase import units

from ....model.data import Sample
from ....model.pair_terms.core import CLOSEST
from ....runtime import Result, Runtime
from ....runtime.frames import Floats, Frame
from .. import clock
from .dynamics import Condition
from .seeds import Inputs, Seed, pairs_within

STIFFEST_BOND = 50.0  # eV/A^2, about that of O-H. A thermal force has the deviation sqrt(kT k)
FORCE_DEVIATIONS = 20
STRONGEST_AT_START = 50.0  # eV/A
REPELLING = 0.75  # of the length of a bond: closer atoms always repel each other
DEEPEST, HIGHEST = 2.0, 1.0  # eV per atom from the user's structure, beyond what heat and pressure explain


class Nonsense(Exception):
    """The frame is absurd, or the teacher's results for it are. The message says how."""


class Teacher:
    """It takes frames with the student's types."""

    def __init__(
        self, artefact: Path, elements: Sequence[str], inputs: Inputs, threads: int, reach: Floats | None = None
    ) -> None:
        """`reach` [T, T] has the distances below which it is not trusted, if known. The student's core begins there."""
        self.reach = reach
        self.runtime = Runtime(artefact, threads=threads)
        self._types = np.array([self.runtime.type_map.index(name) for name in elements], dtype=np.int32)
        self._inputs = {name: np.array(values) for name, values in inputs.items()}
        self._of_seeds: dict[str, Result] = {}
        self._seconds: dict[int, float] = {}  # of its last call with so many atoms

    def __call__(self, frame: Frame) -> Result:
        start = clock.now()
        result = self._results(frame)
        self._seconds[len(frame.types)] = clock.now() - start
        return result

    def _results(self, frame: Frame) -> Result:
        return self.runtime._compute([self._as_its_own(frame)], False)[0]

    def _as_its_own(self, frame: Frame) -> Frame:
        return Frame(frame.coords, self._types[frame.types], frame.box, frame.pbc, self._inputs)

    def grades(self, frame: Frame) -> Floats | None:
        return grades_by(self.runtime, self._as_its_own(frame))

    def reaches(self, frame: Frame) -> bool:
        """Below its reach a model often lacks repulsion, in a way that no force or energy gives away."""
        return self._keeps_apart(frame, 1)

    def may_label(self, frame: Frame) -> bool:
        """The student's net still acts a little way into its core, and with no labels there it would have holes."""
        return self._keeps_apart(frame, CLOSEST)

    def _keeps_apart(self, frame: Frame, share_of_reach: float) -> bool:
        return self.reach is None or not len(pairs_within(share_of_reach * self.reach, frame).center)

    def seconds_for(self, seed: Seed) -> float:
        self.at_start(seed)
        return self._seconds[seed.n_atoms]

    def at_start(self, seed: Seed) -> Result:
        """For the user's own structure, which others are measured against."""
        if seed.where not in self._of_seeds:
            result = self(seed.frame)
            if not (strongest := _strongest(result)) < STRONGEST_AT_START:
                raise ValueError(
                    f"{seed.where}: the teacher gives a force of {strongest:.3g} eV/A, too much to start MD from; "
                    "check the structure, or relax it with dp relax"
                )
            self._of_seeds[seed.where] = result
        return self._of_seeds[seed.where]

    def label_start(self, seed: Seed) -> Sample:
        return _sample(seed.frame, self.at_start(seed), seed.where)

    def label(self, frame: Frame, condition: Condition, origin: str) -> Sample:
        try:
            result = self(frame)
        except ValueError as error:
            raise Nonsense(str(error)) from None
        return self.vetted(frame, result, condition, origin)

    def vetted(self, frame: Frame, result: Result, condition: Condition, origin: str) -> Sample:
        """From the teacher's `result` for a frame that was made for this condition."""
        self._check_sizes(result, condition)
        _check_repulsion(frame, result, condition.seed)
        if not self.may_label(frame):
            raise Nonsense("two atoms are far closer than any in the teacher's training data")
        return _sample(frame, result, f"{origin}, from {condition.seed.where}")

    def _check_sizes(self, result: Result, condition: Condition) -> None:
        seed, start = condition.seed, self.at_start(condition.seed)
        thermal = units.kB * max(condition.temperature, 300)
        allowed = max(FORCE_DEVIATIONS * math.sqrt(thermal * STIFFEST_BOND), 2 * _strongest(start))
        if not (strongest := _strongest(result)) < allowed:
            raise Nonsense(f"the teacher gives a force of {strongest:.3g} eV/A")

        work = abs(condition.pressure or 0) * units.GPa * seed.frame.volume / seed.n_atoms
        change = float(result.energy - start.energy) / seed.n_atoms
        if not -DEEPEST < change < HIGHEST + 10 * thermal + work:
            raise Nonsense(f"the teacher's energy is {change:+.3g} eV per atom from that of the structure")


def grades_by(runtime: Runtime, frame: Frame) -> Floats | None:
    """[N], without the cost of the forces. None if the model has no extrapolation grade."""
    assert runtime._grading is not None
    try:
        return runtime._grading.of_frames([frame])[0]
    except ValueError:
        return None


def _sample(frame: Frame, result: Result, where: str) -> Sample:
    labels = {"energy": np.ravel(result.energy), "force": result.forces}
    if any(frame.pbc):
        labels["virial"] = np.ravel(result.virial)
    return Sample(frame, labels, where)


def _check_repulsion(frame: Frame, result: Result, seed: Seed) -> None:
    """A model may have a hole where it had no data, and the student must not learn that."""
    center, neighbor, vec = seed.pairs_closer_than(REPELLING, frame)
    push = ((result.forces[neighbor] - result.forces[center]) * vec).sum(1)
    if (push < 0).any():
        distance = np.linalg.norm(vec[push.argmin()])
        raise Nonsense(f"the teacher pulls together two atoms that are {distance:.2f} A apart")


def _strongest(result: Result) -> float:
    return float(np.linalg.norm(result.forces, axis=1).max())

"""VASP's OUTCAR and vasprun.xml: the converged steps, with the free energy, whose gradient the forces are.

ASE keeps unconverged steps, and fails on an OUTCAR with NWRITE=0. dpdata rotates the frames, takes the enthalpy from
a vasprun.xml with PSTRESS, and gives the virial of a left-handed cell the wrong sign.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from ase.units import GPa

from ....runtime.frames import Floats
from .structure import Structure, from_atoms, open_text, warn_of_steps

UNCONVERGED = "unconverged after all NELM electronic steps"
NO_FORCES = "no forces were written, as with NWRITE=0"
DAMAGED = "the output is cut short, or its numbers overflow their columns"

_ITERATION = re.compile(r"Iteration[\s\d*]+\(\s*(\d+)\)")
_NELM = re.compile(r"\s*NELM\s*=\s*(\d+)")
_NUMBER = re.compile(r"[-+]?\d*\.\d{1,9}(?:\d*E[-+]\d+)?")  # wide numbers touch, but none has over 9 decimals
_FROM_VASP_ORDER = [0, 1, 2, 4, 5, 3]  # xx yy zz xy yz zx -> xx yy zz yz xz xy


@dataclass
class _Step:
    """An ionic step, as far as it has been read."""

    converged: bool = True
    damaged: bool = False
    energy: float | None = None
    stress: Floats | None = None  # eV/Angstrom^3, with ASE's sign and order
    table: Floats | None = None  # [N, 6]: positions and forces
    cell: Floats | None = None
    symbols: list[str] | None = None


def read_outcar(path: Path) -> Iterator[Structure]:
    dropped: dict[str, list[int]] = {UNCONVERGED: [], NO_FORCES: [], DAMAGED: []}
    with open_text(path) as lines:
        for number, step in enumerate(_Outcar(lines).steps(), start=1):
            if not step.converged:
                dropped[UNCONVERGED].append(number)
            elif step.damaged or step.energy is None:
                dropped[DAMAGED].append(number)
            elif step.table is None or step.cell is None or step.symbols is None:
                dropped[NO_FORCES].append(number)
            else:
                per_frame = {"energy": step.energy, "stress": step.stress}
                per_atom = {"forces": step.table[:, 3:]}
                yield Structure(step.symbols, step.table[:, :3], step.cell, [True] * 3, per_frame, per_atom)
    for reason, steps in dropped.items():
        warn_of_steps(path, steps, reason)


class _Outcar:
    """One pass over the lines. The blocks of VASP's own force field, marked ML, are no reference and are skipped."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._potentials: list[str] = []
        self._symbols: list[str] = []
        self._nelm: int | None = None
        self._cell: Floats | None = None
        self._in_force_field = False
        self._step = _Step()

    def steps(self) -> Iterator[_Step]:
        for line in self._lines:
            if self._starts_a_step(line):
                yield self._step
                self._step = _Step()
            if "Linear response" in line and "progress" in line:  # derivatives follow, in tables like those of forces
                break
            self._read(line)
        step = self._step
        if step.energy is not None or step.table is not None or step.damaged or not step.converged:
            yield step

    def _starts_a_step(self, line: str) -> bool:
        has_energy, has_table = self._step.energy is not None, self._step.table is not None
        if not (has_energy or has_table):
            return False
        if "Iteration" in line or line.lstrip().startswith("vasp."):
            return True
        if "ML" in line:
            return False
        if "FREE ENERGIE" in line:
            return has_energy
        return has_table and ("TOTAL-FORCE" in line or "FORCE on cell" in line)

    def _read(self, line: str) -> None:
        step = self._step
        if "Iteration" in line and (match := _ITERATION.search(line)):
            step.converged = self._nelm is None or int(match[1]) < self._nelm
            self._in_force_field = False
        elif "EDIFF was not reached" in line:
            step.converged = False
        elif "FORCE on cell" in line:
            self._in_force_field = "ML" in line
        elif "in kB" in line and line.split()[0] == "in" and not self._in_force_field:
            step.stress = -0.1 * GPa * self._table([line], 1, 6)[0, _FROM_VASP_ORDER]
        elif "direct lattice vectors" in line:
            self._cell = self._table(list(islice(self._lines, 3)), 3, 6)[:, :3]
        elif "TOTAL-FORCE" in line and "ML" not in line:
            self._read_forces()
        elif "FREE ENERGIE" in line and "ML" not in line:
            total = [line for line in islice(self._lines, 2) if "TOTEN" in line and "eV" in line]
            step.energy = float(self._table(total, 1, 1)[0, 0])
        else:
            self._read_header(line)

    def _read_header(self, line: str) -> None:
        if "vasp." in line and line.lstrip().startswith("vasp."):  # several runs may be joined in one file
            self._potentials = []
        elif "POTCAR:" in line and line.split()[0] == "POTCAR:":
            self._potentials.append(_element_of(line))
        elif "ions per type" in line:
            counts = [int(word) for word in line.partition("=")[2].split()]
            if len(self._potentials) not in (len(counts), 2 * len(counts)):  # VASP lists them twice
                raise ValueError("'ions per type' does not match the POTCAR lines; use the run's vasprun.xml")
            self._symbols = [name for name, n in zip(self._potentials, counts, strict=False) for _ in range(n)]
        elif "NELM" in line and (match := _NELM.match(line)):
            self._nelm = int(match[1])

    def _read_forces(self) -> None:
        if not self._symbols or self._cell is None:
            raise ValueError("forces come before 'ions per type' and the lattice vectors; give the whole OUTCAR")
        n = len(self._symbols)
        block = list(islice(self._lines, n + 2))  # the rows, between two rules
        if len(block) == n + 2 and _NUMBER.search(block[-1]) and "---" in block[0]:
            raise ValueError(f"the table of forces does not have the {n} rows that 'ions per type' calls for")
        self._step.table = self._table(block[1 : n + 1], n, 6)
        self._step.cell, self._step.symbols = self._cell, self._symbols

    def _table(self, lines: list[str], n_rows: int, width: int) -> Floats:
        rows = [_NUMBER.findall(line) for line in lines]
        if len(rows) == n_rows and all(len(row) == width for row in rows):
            return np.array(rows, dtype=np.float64)
        self._step.damaged = True
        return np.full((n_rows, width), np.nan)


def _element_of(line: str) -> str:
    """From `POTCAR: PAW_PBE Fe_pv 02Aug2007`, `POTCAR: PAW_PBE H1.25 07Sep2000` or `POTCAR: H 1/r potential`."""
    name = line.split()[1 if "1/r" in line else 2]
    return re.split(r"[^A-Za-z]", name)[0]


def read_vasprun(path: Path) -> Iterator[Structure]:
    import ase.io  # slow to import

    faults = _faults_of_steps(path)
    n_whole = len(faults) - faults.count(DAMAGED)
    frames = ase.io.iread(path, format="vasp-xml", do_not_split_by_at_sign=True)
    for fault, atoms in zip(faults[:n_whole], frames, strict=False):
        if fault is None:
            yield from_atoms(atoms)
    for reason in (UNCONVERGED, DAMAGED):
        warn_of_steps(path, [k for k, fault in enumerate(faults, start=1) if fault == reason], reason)


def _faults_of_steps(path: Path) -> list[str | None]:
    faults: list[str | None] = []
    nelm = None
    with open_text(path) as file, suppress(ElementTree.ParseError):  # as from a run that was killed
        for event, element in ElementTree.iterparse(file, events=("start", "end")):
            if (event, element.tag) == ("end", "parameters"):
                nelm = element.findtext(".//i[@name='NELM']")  # the first: that of the response functions comes later
            elif (event, element.tag) == ("start", "calculation"):
                faults.append(DAMAGED)
            elif (event, element.tag) == ("end", "calculation"):
                used_all = nelm is not None and len(element.findall("scstep")) >= int(nelm)
                faults[-1] = UNCONVERGED if used_all else None
                element.clear()
    return faults

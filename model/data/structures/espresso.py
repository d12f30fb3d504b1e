"""The output of Quantum ESPRESSO's pw.x, through ASE.

dpdata needs the input too, and gives one frame, with the first forces and the last energy of a relaxation.
"""

import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .structure import Structure, from_atoms, open_text, warn_of_steps

_ENERGY = re.compile(r"!+\s+total energy")


def read_espresso(path: Path) -> Iterator[Structure]:
    from ase.io.espresso import read_espresso_out  # slow to import

    with open_text(path) as lines:
        text = _with_final_energies(lines)
    if "Program PWSCF" not in text:  # ASE takes any name that ends in .out for this format
        raise ValueError("its format is not recognised; give the whole output, or convert it to extended XYZ")
    # ASE would look for the eigenvalues after this line, and fail on a step that has none.
    text = text.replace("End of self-consistent calculation", "")
    unconverged = []
    for number, atoms in enumerate(read_espresso_out(io.StringIO(text), results_required=False), start=1):
        if atoms.calc.results.get("energy") is not None:
            yield from_atoms(atoms)
        else:
            unconverged.append(number)
    if "convergence NOT achieved" in text:
        warn_of_steps(path, unconverged, "unconverged")


def _with_final_energies(lines: Iterable[str]) -> str:
    """A hybrid functional prints an energy for each update of the exchange. ASE takes the first, which has none."""
    kept: list[str] = []
    last_energy = None  # its place in `kept`, within this ionic step
    for line in lines:
        is_energy = bool(_ENERGY.match(line))
        if last_energy is not None and (is_energy or "convergence NOT achieved" in line):
            kept[last_energy] = "\n"
        if is_energy:
            last_energy = len(kept)
            line = _ENERGY.sub("!    total energy", line)
        elif "ATOMIC_POSITIONS" in line or "Program PWSCF" in line:
            last_energy = None
        kept.append(line)
    return "".join(kept)

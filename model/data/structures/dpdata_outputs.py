"""The outputs of ABACUS and CP2K, through dpdata, with what it misses or misreads put right."""

import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase.units import GPa

from ....runtime.frames import Floats
from .structure import Structure, open_text, warn_of_steps

ABACUS_LOGS = {
    "running_scf.log": "abacus/scf",
    "running_md.log": "abacus/md",
    "running_relax.log": "abacus/relax",
    "running_cell-relax.log": "abacus/relax",
}
_PRESSURE_UNITS = {"GPa": GPa, "bar": 1e-4 * GPa}


def _load(path: Path, format_name: str, program: str) -> dict[str, Any]:
    try:
        import dpdata
    except ImportError:
        raise ValueError(
            f"the output of {program} needs dpdata, from the extra `dft`; install it with: pip install dpdata"
        ) from None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*unconverged")  # said by the caller, with the file's name
        return dpdata.LabeledSystem(str(path), fmt=format_name).data


def read_abacus(log: Path) -> Iterator[Structure]:
    run = _abacus_run(log)
    with open_text(log) as file:
        outcomes = re.findall(r"convergence (is|has not been) achieved", file.read(), re.IGNORECASE)
    unconverged = [k for k, outcome in enumerate(outcomes, start=1) if outcome != "is"]
    warn_of_steps(log, unconverged, "unconverged")
    if unconverged and len(unconverged) == len(outcomes):
        return

    data = _load(run, ABACUS_LOGS[log.name], "ABACUS")
    # A label may add to its element, as in Fe1 and Fe2.
    symbols = [re.split(r"[^A-Za-z]", data["atom_names"][t])[0] for t in data["atom_types"]]
    for k, energy in enumerate(data["energies"]):
        per_frame = {"energy": energy}
        if "virials" in data:
            if np.linalg.det(data["cells"][k]) < 0 and log.name != "running_scf.log":
                raise ValueError("the cell is left-handed, and dpdata would give its virial the wrong sign")
            per_frame["virial"] = data["virials"][k]
        per_atom = {"forces": data["forces"][k]} if len(data.get("forces", ())) else {}
        yield Structure(symbols, data["coords"][k], data["cells"][k], [True] * 3, per_frame, per_atom)


def _abacus_run(log: Path) -> Path:
    """The folder of the run. dpdata finds the log from the INPUT there, which must therefore lead to this one."""
    output = log.resolve().parent
    if log.name not in ABACUS_LOGS or not (output.parent / "INPUT").is_file():
        raise ValueError("give the folder of the ABACUS run, with its INPUT, STRU and OUT.*/running_*.log")
    with open_text(output.parent / "INPUT") as file:
        given = {words[0]: words[1] for words in map(str.split, file) if len(words) > 1}
    expected = f"OUT.{given.get('suffix', 'ABACUS')}/running_{given.get('calculation', 'scf')}.log"
    if expected != f"{output.name}/{log.name}":
        raise ValueError(f"the run's INPUT belongs to {expected}; give that file, or restore the INPUT of this one")
    return output.parent


def read_cp2k(path: Path) -> Iterator[Structure]:
    with open_text(path) as file:
        text = file.read()
    text = text[max(text.rfind("Multiplication driver"), 0) :]  # like dpdata, from the last start of the program
    run_type = re.findall(r"GLOBAL\| Run type\s+(\S+)", text)
    if run_type != ["ENERGY_FORCE"]:
        raise ValueError(
            f"of CP2K's outputs, only RUN_TYPE ENERGY_FORCE is read, not {' '.join(run_type) or 'this'}; "
            "convert it to a DeePMD-kit system first"
        )
    if text.count("ENERGY| Total") > 1:
        raise ValueError("it holds several calculations; give each in a file of its own")
    if "SCF run NOT converged" in text or "SCF run converged" not in text:
        warn_of_steps(path, [1], "unconverged")
        return
    has_forces = re.search(r"ATOMIC FORCES in \[a\.u\.\]|Atomic forces \[hartree/bohr\]", text)
    has_atoms = re.search(r"ATOMIC COORDINATES IN angstrom", text, re.IGNORECASE)
    if not (has_forces and has_atoms):
        raise ValueError("it needs PRINT_LEVEL MEDIUM and FORCE_EVAL/PRINT/FORCES, in their default units")

    with tempfile.TemporaryDirectory() as folder:  # dpdata opens plain files only
        Path(folder, "output").write_text(text, encoding="ascii", errors="replace")
        data = _load(Path(folder, "output"), "cp2k/output", "CP2K")
    # dpdata gives the names of kinds, which may be anything.
    symbols = re.findall(r"(?m)^ *\d+ +\d+ +([A-Z][a-z]?) +\d+(?: +-?\d+\.\d+){5} *$", text)
    if len(symbols) != len(data["atom_types"]):
        raise ValueError(f"the table of coordinates has {len(symbols)} atoms, but there are {len(data['atom_types'])}")
    periodic = re.search(r"CELL\| Periodicity\s+(\w+)", text)
    pbc = [axis in periodic[1] if periodic else True for axis in "XYZ"]
    per_frame = {"energy": data["energies"][0], "stress": _cp2k_stress(text)}
    cell = _with_exact_lengths(data["cells"][0], text)
    yield Structure(symbols, data["coords"][0], cell, pbc, per_frame, {"forces": data["forces"][0]})


def _with_exact_lengths(cell: Floats, text: str) -> Floats:
    """CP2K prints the vectors with three decimals, and their lengths with six."""
    lengths = np.array(re.findall(r"CELL\| Vector [abc] \[angstrom\].*=\s*(\S+)", text), dtype=np.float64)
    if cell.shape != (3, 3) or len(lengths) != 3:
        raise ValueError("it does not give one cell in Angstrom")
    return cell * (lengths / np.linalg.norm(cell, axis=1))[:, None]


def _cp2k_stress(text: str) -> Floats | None:
    """With ASE's sign. dpdata misses the table that CP2K has printed since version 8."""
    header = re.search(r"(?:STRESS TENSOR|STRESS\| (?:Analytical|Numerical) stress tensor) \[(\w+)\]", text)
    if not header:
        return None
    if header[1] not in _PRESSURE_UNITS:
        raise ValueError(f"the stress is in {header[1]}; have CP2K print it in GPa or bar")
    rows = re.findall(r"(?m)^ *(?:STRESS\|)? +[xyzXYZ] +(-?\d\S*) +(\S+) +(\S+) *$", text[header.end() :])
    return -_PRESSURE_UNITS[header[1]] * np.array(rows[:3], dtype=np.float64)

"""The lines and the detail files of `dp test`, as DeePMD-kit names them."""

from typing import NamedTuple

from .errors import Errors


class Line(NamedTuple):
    """It reads: NAME MAE SUFFIX : figure UNIT"""

    name: str
    suffix: str
    unit: str
    width: int = 19  # of what comes before the colon


# By the key of their columns, which also names the detail file.
ENERGY_LINES = {
    "e": Line("Energy", "", "eV"),
    "e_peratom": Line("Energy", "/Natoms", "eV"),
    "f": Line("Force ", "", "eV/Å"),
    "fr": Line("Force atom", "", "eV/Å", 20),
    "fm": Line("Force spin", "", "eV/uB", 20),
    "v": Line("Virial", "", "eV"),
    "v_peratom": Line("Virial", "/Natoms", "eV"),
    "s": Line("Stress", "", "eV/Å³"),
    "ae": Line("Atomic ener", "", "eV"),
    "h": Line("Hessian", "", "eV/Å^2"),
}
INVARIANT_LINES = {
    "property": Line("PROPERTY", "", "units", 24),
    "aproperty": Line("Atomic PROPERTY", "", "units", 24),
    "dos": Line("DOS", "", "Occupation/eV"),
    "dos/N": Line("DOS", "/Natoms", "Occupation/eV"),
    "ados": Line("Atomic DOS", "", "Occupation/eV"),
}
FILE_PER_FRAME = ("property", "aproperty", "dos", "ados")
TENSOR_KEYS = ("global", "global/sqrtN", "global/N", "atomic")
TENSOR_NAMES = {"dipole": "Dipole ", "polar": "Polarizability "}
_LINES = ENERGY_LINES | INVARIANT_LINES


def report_lines(errors: dict[str, Errors], output: str, is_summary: bool = False) -> list[str]:
    """A line for each figure whose label exists."""
    present = {key: value for key, value in errors.items() if value.count}
    if is_summary and output in present:  # DeePMD-kit pools no atomic property or DOS
        present.pop(f"a{output}", None)
    own = {key: Line(key, "", "") for key in sorted(present.keys() - {*_LINES, *TENSOR_KEYS})}

    def both(lines: dict[str, Line]) -> list[str]:
        return [
            _text(f"{line.name} {measure}{line.suffix}", figure, line.unit, line.width)
            for key, line in lines.items()
            if key in present
            for measure, figure in (("MAE", present[key].mae), ("RMSE", present[key].rmse))
        ]

    suffixes = {key: key.removeprefix("global") for key in TENSOR_KEYS}
    suffixes["atomic"] = " (atomic)" if "global" in present else ""
    of_tensors = [
        _text(f"{TENSOR_NAMES[output]} RMSE{suffix}", present[key].rmse)
        for key, suffix in suffixes.items()
        if key in present
    ]
    return [*both(_LINES), *of_tensors, *both(own)]


def _text(label: str, figure: float, unit: str = "", width: int = 19) -> str:
    return f"{label:<{width}}: {figure:e} {unit}".rstrip()


def note_on_units(errors: dict[str, Errors]) -> list[str]:
    """A line, if there are figures whose unit only the data's maker knows."""
    has_unknown = any(value.count for key, value in errors.items() if key not in _LINES)
    return ["# figures without a unit are in the unit of their labels"] if has_unknown else []


def detail_header(key: str, width: int) -> str:
    axes = {1: [""], 3: list("xyz"), 9: [a + b for a in "xyz" for b in "xyz"]}[width]
    stem = "" if key in ("global", "atomic") else key.removesuffix("_peratom")
    return " ".join(f"{side}_{stem}{axis}" for side in ("data", "pred") for axis in axes)

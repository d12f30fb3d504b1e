"""Reads a table of pair energies, and makes splines of its columns."""

import math
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from ...runtime.frames import Floats
from ...runtime.host.files import read_text
from .names import pair_names

FEWEST_ROWS = 4
MAX_BYTES = 2**28
MAX_ENTRIES = 2**26  # of the splines of all pairs
UNEVEN = 0.01  # of a step: how far a distance may be from its place, as printing rounds it
NEGLIGIBLE, NOTICEABLE = 1e-10, 1e-3  # eV


class Splines(NamedTuple):
    start: float  # Angstrom
    step: float
    coefficients: Floats  # [T, T, pieces, 4], of z^3 down to z^0, where z runs from 0 to 1 in a piece


def read_splines(name: str, type_map: list[str], cutoff: float, needed_to: float = 0.0) -> Splines:
    """Beyond its last row a table falls to zero by the cutoff, but up to `needed_to` it must have rows or be zero."""
    lines, rows = _rows(Path(name), type_map)
    start, step = _grid(name, lines, rows[:, 0])
    if start >= cutoff:
        raise ValueError(f"{name}, line {lines[0]}: the table starts at {start:g}, beyond the cutoff; give Angstrom")
    if rows[-1, 0] < needed_to and rows[-1, 1:].any():
        raise ValueError(
            f"{name}, line {lines[-1]}: the table ends at {rows[-1, 0]:g} A, where it is not yet zero; "
            f"extend it to sw_rmax ({needed_to:g}) at least"
        )
    n_missing = math.ceil(cutoff / step - start / step) - (len(rows) - 1)
    if 4 * len(type_map) ** 2 * (len(rows) + max(n_missing, 0)) > MAX_ENTRIES:
        raise ValueError(f"{name}: its splines would have more than {MAX_ENTRIES:,} entries; use a longer step")

    values = _padded(rows[:, 1:], n_missing, step)
    spline = CubicSpline(np.arange(len(values)), values, bc_type="clamped")
    jump = np.abs(spline(min((cutoff - start) / step, len(values) - 1))).max()
    if jump > NEGLIGIBLE:
        message = f"{name} has {jump:.2g} eV at the cutoff of {cutoff:g} A, so the energy jumps there; let it fall to 0"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    if n_missing > 1 and (last := np.abs(rows[-1, 1:]).max()) > NOTICEABLE:
        message = (
            f"{name} ends at {rows[-1, 0]:g} A with {last:.2g} eV, which is drawn out to the cutoff of {cutoff:g} A"
        )
        warnings.warn(f"{message}; let it fall to 0", RuntimeWarning, stacklevel=2)
    column = np.zeros((len(type_map),) * 2, dtype=np.int64)
    column[np.triu_indices(len(type_map))] = range(values.shape[1])
    return Splines(start, step, spline.c.T[np.maximum(column, column.T)])


def _rows(path: Path, type_map: list[str]) -> tuple[list[int], Floats]:
    """The number of each row's line, and the rows."""
    if path.is_dir():
        raise IsADirectoryError(f"cannot read the table {path}: it is a folder; name the file")
    if not path.is_file():
        raise FileNotFoundError(f"cannot read the table {path}: no such file; the path starts from the current folder")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"the table {path} is larger than {MAX_BYTES // 2**20} MB; use a longer step")
    pairs = pair_names(type_map)
    lines, rows = [], []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (words := line.partition("#")[0].split()):
            continue
        rows.append([_number(word, f"{path}, line {number}") for word in words])
        lines.append(number)
        if len(words) != 1 + len(pairs):
            raise ValueError(
                f"{path}, line {number}: it has {len(words)} column(s), not {1 + len(pairs)}; give the distance, "
                f"and then the energies of {', '.join(pairs[:6])}{', ...' * (len(pairs) > 6)}"
            )
    if len(rows) < FEWEST_ROWS:
        place = f"{path}, line {lines[-1]}" if lines else path
        raise ValueError(f"{place}: the table ends after {len(rows)} row(s); give at least {FEWEST_ROWS}")
    return lines, np.array(rows)


def _number(word: str, place: str) -> float:
    try:
        value = float(word.lower().replace("d", "e"))  # Fortran writes 1.0D+02
    except ValueError:
        raise ValueError(
            f"{place}: '{word[:30]}' is not a number; put spaces between numbers, and # before a comment"
        ) from None
    if not math.isfinite(value):
        raise ValueError(f"{place}: '{word[:30]}' is not finite; start the table at a larger distance")
    return value


def _grid(name: str, lines: list[int], r: Floats) -> tuple[float, float]:
    """The first distance and the step."""
    steps = np.diff(r)
    if r[0] < 0:
        raise ValueError(f"{name}, line {lines[0]}: the distance {r[0]:g} is negative; put distances first")
    if (steps <= 0).any():
        k = int(np.argmax(steps <= 0)) + 1
        raise ValueError(f"{name}, line {lines[k]}: the distance {r[k]:g} follows {r[k - 1]:g}; sort the rows by it")
    usual, mean = np.median(steps), steps.mean()
    is_uneven = np.abs(steps - usual) > 2 * UNEVEN * usual
    if not is_uneven.any():  # small differences may still add up
        is_uneven = np.abs(steps.cumsum() - mean * np.arange(1, len(r))) > 2 * UNEVEN * usual
    if is_uneven.any():
        k = int(np.argmax(is_uneven)) + 1
        raise ValueError(
            f"{name}, line {lines[k]}: the distance {r[k]:g} breaks the step of {usual:g}; "
            "give equal steps, with enough digits"
        )
    # DeePMD-kit takes the first step, which is as good unless it was rounded.
    return float(r[0]), float(steps[0] if math.isclose(steps[0], mean, rel_tol=1e-9) else mean)


def _padded(values: Floats, n_missing: int, step: float) -> Floats:
    """With DeePMD-kit's rows up to the cutoff."""
    if n_missing <= 0:
        return values
    before, last = values[-2:]
    if not last.any():
        return np.pad(values, ((0, n_missing), (0, 0)))
    count = max(n_missing - 1, 1)
    z = np.arange(1, count + 1)[:, None] / count
    return np.vstack([values, last * (1 - 3 * z**2 + 2 * z**3) + (last - before) * count * step * z * (1 - z) ** 2])

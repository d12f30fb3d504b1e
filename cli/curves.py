"""Draws learning curves."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..model.training.run.curve import parts_of_column, read_curve

CURVE_TITLES = {
    "e": "energy (eV/atom)",
    "f": "force (eV/Å)",
    "fr": "force (eV/Å)",
    "fm": "magnetic force (eV/μB)",
    "v": "virial (eV/atom)",
    "ae": "atomic energy (eV)",
    "h": "Hessian (eV/Å²)",
}
PANEL_WIDTH = 4.2  # inches
PANEL_HEIGHT = 4.0


def learning_curve(path: Path) -> Figure:
    """A row of panels for each head."""
    columns = read_curve(path)
    heads: dict[str, list[str]] = {}  # the ending of a head's columns -> its figures
    for column, values in columns.items():
        name, side, head = parts_of_column(column) or ("", "", "")
        if side == "trn" and np.isfinite(values).any():
            heads.setdefault(f"_{head}" if head else "", []).append(name)
    n_rows = max(len(heads), 1)
    n_columns = max(map(len, heads.values()), default=0) + 1
    figure = Figure(figsize=(PANEL_WIDTH * n_columns, PANEL_HEIGHT * n_rows), layout="constrained")
    grid = figure.add_gridspec(n_rows, n_columns)
    for row, (head, names) in enumerate(heads.items()):
        of_property = not any(name.startswith(("rmse_", "mae_")) for name in names)  # whose loss has no terms
        for k, name in enumerate(names):
            _draw_curves(figure.add_subplot(grid[row, k]), columns, name, head, of_property)
    rate = figure.add_subplot(grid[0, -1])
    rate.plot(columns["step"], columns.get("lr", np.nan * columns["step"]), lw=1)
    rate.set(title="learning rate", xlabel="step", yscale="log")
    return figure


def _draw_curves(axes: Axes, columns: dict[str, np.ndarray], name: str, head: str, of_property: bool) -> None:
    """`head` ends the names of the columns: empty, or an underscore and the head's name."""
    for side, label in (("_trn", "training"), ("_val", "validation")):
        if np.isfinite(values := columns.get(name + side + head, np.array([np.nan]))).any():
            known = np.isfinite(values)
            axes.plot(columns["step"][known], values[known], ".-" if known.sum() < 30 else "-", lw=1, label=label)
    title = _curve_title(name, of_property)
    axes.set_title(f"{head[1:]}: {title}" if head else title, parse_math=False)
    axes.set(xlabel="step", yscale="log")
    axes.legend()


def _curve_title(name: str, of_property: bool) -> str:
    measure, _, quantity = name.partition("_")
    if name == "rmse" and not of_property:
        return "square root of the loss"
    if not quantity or measure == "smooth":  # a metric of a property
        return name.replace("_", " ").upper()
    return f"{measure.upper()} of {CURVE_TITLES.get(quantity, quantity.replace('_', ' '))}"

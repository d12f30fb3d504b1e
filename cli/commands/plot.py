"""`dp plot`: learning curves, and parity plots from the files of `dp test -d`."""

import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...model.training.run.curve import parts_of_column, read_curve
from ...runtime.host.files import atomic_path
from ..files.details import PADDING, elements_file_of, elements_of_rows
from ..files.overwrites import Files
from ..parity import Points, draw_parity

FORMATS = ("png", "pdf", "svg")
CURVE_TITLES = {"e": "energy (eV/atom)", "f": "force (eV/Å)", "v": "virial (eV/atom)", "ae": "atomic energy (eV)"}
DETAIL_TITLES = {
    ".e_peratom.out": "energy (eV/atom)",
    ".f.out": "force (eV/Å)",
    ".v_peratom.out": "virial (eV/atom)",
    ".ae.out": "atomic energy (eV)",
    ".out": "tensor",
}
OTHER_DETAILS = {".e.out": "energy (eV)", ".v.out": "virial (eV)", ".s.out": "stress (eV/Å³)"}
PANEL_WIDTH = 4.2  # inches
PANEL_HEIGHT = 4.0
LEGEND_WIDTH = 1.6


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", default="lcurve.out", help="lcurve.out, or a detail file or its PREFIX")
    add("-o", "--output", help="a .png, .pdf or .svg file (default: FILE.png)")
    parser.set_defaults(run=run, files=_files)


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
        for k, name in enumerate(names):
            _draw_curves(figure.add_subplot(grid[row, k]), columns, name, head)
    rate = figure.add_subplot(grid[0, -1])
    rate.plot(columns["step"], columns.get("lr", np.nan * columns["step"]), lw=1)
    rate.set(title="learning rate", xlabel="step", yscale="log")
    return figure


def _draw_curves(axes: Axes, columns: dict[str, np.ndarray], name: str, head: str) -> None:
    """`head` ends the names of the columns: empty, or an underscore and the head's name."""
    for side, label in (("_trn", "training"), ("_val", "validation")):
        if np.isfinite(values := columns.get(name + side + head, np.array([np.nan]))).any():
            known = np.isfinite(values)
            axes.plot(columns["step"][known], values[known], ".-" if known.sum() < 30 else "-", lw=1, label=label)
    measure, _, quantity = name.partition("_")
    title = f"{measure.upper()} of {CURVE_TITLES.get(quantity, quantity.replace('_', ' '))}"
    title = title if quantity else "square root of the loss"
    axes.set_title(f"{head[1:]}: {title}" if head else title, parse_math=False)
    axes.set(xlabel="step", yscale="log")
    axes.legend()


def _points(path: Path) -> Points:
    """Those that have a label."""
    try:
        with warnings.catch_warnings(action="ignore"):
            label, prediction = np.hsplit(np.loadtxt(path, ndmin=2), 2)
    except ValueError:
        raise ValueError(f"{path} is neither a learning curve nor a detail file of dp test") from None
    known = np.isfinite(label)
    elements = elements_of_rows(path)
    if elements is None or len(elements) != len(label):
        return Points(label[known], prediction[known])
    names = tuple(name for name in dict.fromkeys(elements) if name != PADDING)
    numbers = {name: t for t, name in enumerate(names)} | {PADDING: -1}
    of_rows = np.array([numbers[name] for name in elements])
    return Points(label[known], prediction[known], of_rows[known.nonzero()[0]], names)


def parity(files: dict[Path, str]) -> Figure:
    labelled = [(title, points) for path, title in files.items() if len((points := _points(path)).label)]
    if not labelled:
        raise ValueError(f"{next(iter(files))} holds no labels to compare with")
    n_legends = sum(points.element is not None for _, points in labelled)
    width = PANEL_WIDTH * len(labelled) + LEGEND_WIDTH * n_legends
    figure = Figure(figsize=(width, PANEL_HEIGHT), layout="constrained")
    for k, (title, points) in enumerate(labelled):
        draw_parity(figure.add_subplot(1, len(labelled), k + 1), title, points)
    return figure


def _files(arguments: Namespace) -> Files:
    paths = [Path(arguments.file), *_detail_files(Path(arguments.file))]
    return Files([*paths, *map(elements_file_of, paths)], outputs=[_target(arguments)])


def _detail_files(prefix: Path) -> dict[Path, str]:
    return {file: title for end, title in DETAIL_TITLES.items() if (file := Path(f"{prefix}{end}")).is_file()}


def _target(arguments: Namespace) -> Path:
    return Path(arguments.output or f"{str(Path(arguments.file)).removesuffix('.out')}.png")


def run(arguments: Namespace) -> None:
    path = Path(arguments.file)
    target = _target(arguments)
    kind = target.suffix[1:].lower()
    if kind not in FORMATS:
        raise ValueError(f"cannot tell the format of {target}; end its name in one of {', '.join(FORMATS)}")
    if not path.is_file():
        files = _detail_files(path)
        if not files:
            raise FileNotFoundError(f"{path} is neither a file nor the prefix of detail files from dp test -d")
        figure = parity(files)
    else:
        with path.open(errors="replace") as file_text:
            is_curve = file_text.readline().lstrip("#").split()[:1] == ["step"]
        title = next((title for end, title in (OTHER_DETAILS | DETAIL_TITLES).items() if path.name.endswith(end)), "")
        figure = learning_curve(path) if is_curve else parity({path: title})
    with atomic_path(target) as scratch:
        figure.savefig(scratch, format=kind, dpi=130)
    print(f"wrote {target}")

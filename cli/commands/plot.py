"""`dp plot`: learning curves, and parity plots from the files of `dp test -d`."""

import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...model.training.run.curve import parts_of_column, read_curve
from ...runtime.host.files import atomic_path
from ..files.overwrites import Files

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
MAX_POINTS = 200_000  # drawn; the error is that of all


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", default="lcurve.out", help="lcurve.out, or a detail file or its PREFIX")
    add("-o", "--output", help="a .png, .pdf or .svg file (default: FILE.png)")
    parser.set_defaults(run=run, files=_files)


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(4.2 * count, 4), layout="constrained")
    return figure, [figure.add_subplot(1, count, k + 1) for k in range(count)]


def learning_curve(path: Path) -> Figure:
    columns = read_curve(path)
    lines = {name: parts for name in columns if (parts := parts_of_column(name)) and np.isfinite(columns[name]).any()}
    names = list(dict.fromkeys(name for name, _, _ in lines.values()))
    figure, panels = _panels(len(names) + 1)
    for name, axes in zip(names, panels, strict=False):
        for column in sorted(column for column, parts in lines.items() if parts[0] == name):
            _, side, head = lines[column]
            label = ("training" if side == "trn" else "validation") + f", {head}".replace("$", r"\$") * bool(head)
            known = np.isfinite(values := columns[column])
            axes.plot(columns["step"][known], values[known], ".-" if known.sum() < 30 else "-", lw=1, label=label)
        measure, _, quantity = name.partition("_")
        title = f"{measure.upper()} of {CURVE_TITLES.get(quantity, quantity.replace('_', ' '))}"
        axes.set(title=title if quantity else "square root of the loss", xlabel="step", yscale="log")
        axes.legend()
    panels[-1].plot(columns["step"], columns.get("lr", np.nan * columns["step"]), lw=1)
    panels[-1].set(title="learning rate", xlabel="step", yscale="log")
    return figure


def _pairs(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with warnings.catch_warnings(action="ignore"):
            label, prediction = np.hsplit(np.loadtxt(path, ndmin=2), 2)
    except ValueError:
        raise ValueError(f"{path} is neither a learning curve nor a detail file of dp test") from None
    return label[np.isfinite(label)], prediction[np.isfinite(label)]


def parity(files: dict[Path, str]) -> Figure:
    labelled = [(title, *pair) for path, title in files.items() if len((pair := _pairs(path))[0])]
    if not labelled:
        raise ValueError(f"{next(iter(files))} holds no labels to compare with")
    figure, panels = _panels(len(labelled))
    for (title, label, prediction), axes in zip(labelled, panels, strict=True):
        stride = len(label) // MAX_POINTS + 1
        axes.plot(label[::stride], prediction[::stride], ".", markersize=3, alpha=0.5, rasterized=True)
        axes.axline((label[0], label[0]), slope=1, color="black", lw=0.7)
        error = np.sqrt(np.mean((prediction - label) ** 2))
        axes.set(title=f"{title}, RMSE {error:.3g}", xlabel="label", ylabel="prediction")
        axes.set_aspect("equal", adjustable="datalim")
        axes.locator_params(nbins=4)
        axes.ticklabel_format(useOffset=False)
    return figure


def _files(arguments: Namespace) -> Files:
    return Files([arguments.file, *_detail_files(Path(arguments.file))], outputs=[_target(arguments)])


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

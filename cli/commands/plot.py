"""`dp plot`: learning curves, and parity plots from the files of `dp test -d`."""

import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ...runtime.host.files import atomic_path
from ..curves import PANEL_HEIGHT, PANEL_WIDTH, learning_curve
from ..files.details import PADDING, elements_file_of, elements_of_rows, files_of_frames
from ..files.overwrites import Files
from ..parity import Points, draw_parity

FORMATS = ("png", "pdf", "svg")
DETAIL_TITLES = {
    ".e_peratom.out": "energy (eV/atom)",
    ".f.out": "force (eV/Å)",
    ".fr.out": "force on atoms (eV/Å)",
    ".fm.out": "magnetic force (eV/μB)",
    ".h.out": "Hessian (eV/Å²)",
    ".v_peratom.out": "virial (eV/atom)",
    ".ae.out": "atomic energy (eV)",
    ".out": "tensor",
}
FRAME_TITLES = {"property": "property", "aproperty": "atomic property", "dos": "DOS", "ados": "atomic DOS"}
OTHER_DETAILS = {".e.out": "energy (eV)", ".v.out": "virial (eV)", ".s.out": "stress (eV/Å³)"}
LEGEND_WIDTH = 1.6


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", default="lcurve.out", help="lcurve.out, or a detail file or its PREFIX")
    add("-o", "--output", help="a .png, .pdf or .svg file (default: FILE.png)")
    parser.set_defaults(run=run, files=_files)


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


def _pooled(paths: list[Path]) -> Points:
    parts = list(map(_points, paths))
    if len(parts) == 1:
        return parts[0]
    return Points(np.concatenate([each.label for each in parts]), np.concatenate([each.prediction for each in parts]))


def parity(files: dict[Path, str]) -> Figure:
    """Files of one title share a panel."""
    by_title = {title: [path for path in files if files[path] == title] for title in dict.fromkeys(files.values())}
    labelled = [(title, points) for title, paths in by_title.items() if len((points := _pooled(paths)).label)]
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
    files = {file: title for end, title in DETAIL_TITLES.items() if (file := Path(f"{prefix}{end}")).is_file()}
    for key, title in FRAME_TITLES.items():
        files |= dict.fromkeys(files_of_frames(prefix, key), title)
    return files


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

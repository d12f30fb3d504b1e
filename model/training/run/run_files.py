"""The names of the files that a run writes."""

import itertools
import os
import warnings
from pathlib import Path

from ....runtime.host.files import PathLike, is_same_file, refuse_overwriting
from ...data.listing import files_of_data
from ..inputs.config import RunOptions
from ..inputs.multitask import parse_options
from ..inputs.reading import read_input
from .saving import POINTER, Series, averaged_prefix

TRANSLATED_INPUT = "input_v2_compat.json"
PLOT_SUFFIXES = (".png", ".pdf", ".svg")


def options_in(path: PathLike) -> RunOptions | None:
    """A first look at an input. None for a faulty one, whose real reading says why, and for a pipe."""
    if not os.path.isfile(path):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return parse_options(read_input(path), str(path))
    except (ValueError, OSError):
        return None


class RunFiles:
    def __init__(self, options: RunOptions, output: PathLike | None = None) -> None:
        """`output` gets the input with its defaults filled in."""
        self.options = options
        self.series = Series(options.save_ckpt, options.save_dir, 1, [])
        self.averaged_series = Series(averaged_prefix(options.save_ckpt), options.save_dir, 1, [])
        self.curve = _unless_device(options.disp_file) if options.disp_training else None
        self.board = Path(options.tensorboard_log_dir) if options.tensorboard else None
        self.output = None if output is None else _unless_device(output)
        self.records = [] if output is None else list(filter(None, [self.output, Path(TRANSLATED_INPUT)]))

    def data_paths(self) -> list[str]:
        by_task = self.options.data_by_task().values()
        sections = [section for data in by_task for section in (data.training_data, data.validation_data) if section]
        return [path for section in sections for path in section.systems]

    def checkpoints(self) -> list[Path]:
        """Those that exist, links included."""
        return [*self.series.existing(), *self.averaged_series.existing()]

    def history(self) -> list[Path]:
        """The curve and TensorBoard's events, where they exist."""
        events = sorted(self.board.glob("events.out.tfevents.*")) if self.board else []
        return [path for path in [self.curve, *events] if path and path.is_file()]

    def plots(self) -> list[Path]:
        """Those of the curve that exist, under the name that `dp plot` gives them."""
        if self.curve is None:
            return []
        names = [Path(str(self.curve).removesuffix(".out") + suffix) for suffix in PLOT_SUFFIXES]
        return [path for path in names if path.is_file()]

    def folders(self) -> list[Path]:
        """Those that a run makes if they are missing."""
        return list(filter(None, [self.series.link.parent, self.series.file(0).parent, self.board]))

    def exclusive(self) -> list[Path]:
        """One name for each thing that two runs cannot share."""
        names = [self.curve, self.board and self.board / "events"]
        for series in (self.series, self.averaged_series):
            names += [series.link, series.file(0).with_name(series.link.name)]
        return list(filter(None, names))

    def by_purpose(self) -> dict[str, Path]:
        """Every output of a fixed name, by the words that a message uses for it."""
        named = {
            "the link to the newest checkpoint (save_ckpt)": self.series.link,
            "the link to the averaged weights (save_ckpt)": self.averaged_series.link,
            "the name of the newest checkpoint": POINTER,
            "the learning curve (disp_file)": self.curve,
            "the input with its defaults (-o)": self.output,
            "the translated input": Path(TRANSLATED_INPUT) if self.records else None,
        }
        return {purpose: path for purpose, path in named.items() if path}

    def refuse_clashes(self, source: PathLike | None, model: Path | None) -> None:
        """Between two outputs, or an output and the input `source`, the data, or the `model` that starts the run."""
        named = self.by_purpose()
        for (first, path), (second, other) in itertools.combinations(named.items(), 2):
            if is_same_file(path, other):
                raise ValueError(f"{path} would be both {first} and {second}; give one of them another name")
        for purpose, path in named.items():
            if any(series.step_of(path) is not None for series in (self.series, self.averaged_series)):
                raise ValueError(f"{path} would be both a checkpoint and {purpose}; give one of them another name")
            if any(Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(path)) for folder in self.folders()):
                raise ValueError(f"cannot write {path}, {purpose}: it is a folder of the run; give another name")

        # A checkpoint may start the run, as it is kept. A record may be the input, as it is then not written.
        plain = list(filter(None, [POINTER, self.curve]))
        refuse_overwriting(filter(None, [model]), [*plain, *self.records])
        refuse_overwriting(filter(None, [source]), [*plain, *self.checkpoints()])
        refuse_overwriting(files_of_data(self.data_paths()), [*plain, *self.records, *self.checkpoints()])


def _unless_device(name: PathLike) -> Path | None:
    """/dev/null asks for no file."""
    return None if Path(name).is_char_device() else Path(name)

"""`dp test`."""

from argparse import Namespace
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

import numpy as np

from ..model import load, scoring
from ..model.data import Request, open_systems
from ..model.data.stores import read_text
from ..model.formats import find_model
from ..runtime import Runtime
from ..runtime.artefact import is_artefact
from ..runtime.files import atomic_path, check_writable


def data_paths(arguments: Namespace) -> list[str]:
    if not arguments.datafile:
        return [arguments.system]
    if paths := [line.strip() for line in read_text(Path(arguments.datafile)).splitlines() if line.strip()]:
        return paths
    raise ValueError(f"{arguments.datafile} lists no data paths")


class Details(ExitStack):
    """The files of -d. They get their names only if the whole test succeeds."""

    def __init__(self, prefix: str, tensor_key: str) -> None:
        super().__init__()
        check_writable(f"{prefix}.out")
        self._names = {key: f"{prefix}.{key}.out" for key in scoring.ENERGY_LINES} | {tensor_key: f"{prefix}.out"}
        self._files: dict[str, TextIO] = {}
        self._systems: dict[str, str] = {}

    def add(self, system: str, columns: scoring.Columns) -> None:
        for key in columns.keys() & self._names:
            if key not in self._files:
                scratch = self.enter_context(atomic_path(self._names[key]))
                self._files[key] = self.enter_context(scratch.open("w", encoding="utf-8"))
            header = f"{system}: {scoring.detail_header(key, columns[key][0].shape[1])}"
            np.savetxt(self._files[key], np.hstack(columns[key]), header=header * (self._systems.get(key) != system))
            self._systems[key] = system


def run(arguments: Namespace) -> None:
    path = find_model(arguments.model)
    model = load(path, arguments.head)
    runtime, output = Runtime(path if is_artefact(path) else model), model.info.output
    labels = scoring.labels_to_score(output, arguments.atomic)
    systems = open_systems(data_paths(arguments), Request.of(model.config, labels))
    found = set().union(*(system.labels for system in systems))
    if not found and not arguments.detail_file:
        raise ValueError(f"the data have none of the labels {', '.join(labels)}; -d writes predictions without them")

    atomic_details = arguments.atomic or found == {labels[-1]}
    random = np.random.default_rng(arguments.rand_seed)
    pooled: dict[str, scoring.Errors] = defaultdict(scoring.Errors)
    with (
        Details(arguments.detail_file, "atomic" if atomic_details else "global")
        if arguments.detail_file
        else ExitStack() as details
    ):
        for system in systems:
            order = random.permutation(system.n_frames) if arguments.shuffle_test else np.arange(system.n_frames)
            frames = order[: arguments.numb_test or None].tolist()
            errors: dict[str, scoring.Errors] = defaultdict(scoring.Errors)
            for columns in scoring.compare(runtime, system, frames, arguments.atomic):
                for key, pair in columns.items():
                    errors[key].add(*pair)
                    pooled[key].add(*pair)
                if isinstance(details, Details):
                    details.add(system.name, columns)
            print(f"# testing system : {system.name}\n# number of test data : {len(frames)}")
            print(*scoring.report_lines(errors, output), "", sep="\n")
    print(f"# weighted average of errors ({runtime.backend})\n# number of systems : {len(systems)}")
    print(*scoring.report_lines(pooled, output), sep="\n")

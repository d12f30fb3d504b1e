"""`dp test`."""

import os
import warnings
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from ...model import load, scoring
from ...model.data import Request, open_systems
from ...model.plain_data import section_at
from ...model.schema import parse
from ...model.training.inputs.config import DataConfig
from ...model.training.inputs.layout import as_single_task
from ...model.training.inputs.reading import read_input
from ...runtime import Runtime
from ...runtime.artefact import is_artefact
from ..data_options import add_data_options, label_keys, type_names
from ..files.command_files import files_of_test
from ..files.details import Details, Place
from ..files.inputs import data_paths, model_named
from ..options import DATA_HELP, DATAFILE_HELP, HEAD_HELP, MODEL_HELP, NO_EFFECT, at_least


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--model", default="frozen_model", help=f"{MODEL_HELP}, or its prefix (default: frozen_model)")
    add("-s", "--system", default=".", metavar="DATA", help=DATA_HELP)
    source = parser.add_mutually_exclusive_group().add_argument
    source("-f", "--datafile", help=DATAFILE_HELP)
    source("--train-data", metavar="INPUT", help="use the training data of this input.json")
    source("--valid-data", metavar="INPUT", help="use its validation data")
    add("-n", "--numb-test", type=at_least(0), default=0, metavar="N", help="frames of each system (default: all)")
    add("--shuffle-test", action="store_true", help="take random frames, not the first")
    add("-r", "--rand-seed", type=at_least(0), metavar="SEED")
    add("-d", "--detail-file", metavar="PREFIX", help="write labels and predictions to PREFIX.*.out")
    add("-a", "--atomic", action="store_true", help="score atomic labels")
    add("--head", "--model-branch", help=HEAD_HELP)
    add("-S", "--set-prefix", help=NO_EFFECT)
    add_data_options(parser)
    parser.set_defaults(run=run, files=lambda arguments: files_of_test(_paths_to_test, arguments))


def _paths_to_test(arguments: Namespace) -> list[str]:
    path = arguments.train_data or arguments.valid_data
    if not path:
        return data_paths(arguments)
    if arguments.system != ".":
        raise ValueError(f"both -s and {path} name the data; leave one out")
    section, _ = _from_input(path, arguments)
    # From the input's folder, as in DeePMD-kit, though training goes from the current one.
    return [os.path.join(os.path.dirname(path), system) for system in section.systems]


def _from_input(path: str, arguments: Namespace) -> tuple[DataConfig, list[str]]:
    """The section of the data, and the type_map if there is one."""
    key = "training_data" if arguments.train_data else "validation_data"
    given = as_single_task(read_input(path), arguments.head)
    training = given.get("training")
    if not isinstance(training, dict) or not training.get(key):
        raise ValueError(f"{path} has no training.{key}; name the data with -s")
    return parse(DataConfig, training[key], path, f"training.{key}"), section_at(given, "model").get("type_map") or []


def _as_chosen(request: Request, arguments: Namespace) -> Request:
    """With the keys and the names of types that the options give, or else the input."""
    keys, names = label_keys(arguments), type_names(arguments)
    if path := arguments.train_data or arguments.valid_data:
        section, type_map = _from_input(path, arguments)
        if arguments.virial_key or arguments.stress_key:
            section.virial_key = section.stress_key = None
        keys, names = section.label_keys() | keys, names or type_map
    return replace(request, label_keys=keys, type_names=names)


def run(arguments: Namespace) -> None:
    path = model_named(arguments.model, arguments.backend)
    model = load(path, arguments.head)
    runtime, output = Runtime(path if is_artefact(path) else model), model.info.kind
    labels = scoring.labels_to_score(model.config, arguments.atomic)
    systems = open_systems(_paths_to_test(arguments), _as_chosen(Request.of(model.config, labels), arguments))
    found = set().union(*(system.labels for system in systems))
    if not found and not arguments.detail_file:
        atomic_hint = "-a scores atomic labels, and " * (output in scoring.INVARIANTS and not arguments.atomic)
        raise ValueError(
            f"the data are unlabelled: they have none of the labels {', '.join(labels)}; "
            f"{atomic_hint}-d writes predictions without them"
        )

    atomic_details = arguments.atomic or found == {labels[-1]}
    random = np.random.default_rng(arguments.rand_seed)
    pooled: dict[str, scoring.Errors] = defaultdict(scoring.Errors)
    by_element, worst = scoring.ByElement(model.type_map), scoring.WorstFrames()
    with (
        Details(arguments.detail_file, "atomic" if atomic_details else "global", model.type_map)
        if arguments.detail_file
        else ExitStack() as details
    ):
        for number, system in enumerate(systems):
            order = random.permutation(system.n_frames) if arguments.shuffle_test else np.arange(system.n_frames)
            frames = order[: arguments.numb_test or None].tolist()
            if note := scoring.note_on_labels(system, frames):
                warnings.warn(f"{system.name}: {note}", RuntimeWarning, stacklevel=1)
            errors: dict[str, scoring.Errors] = defaultdict(scoring.Errors)
            for turn, comparison in enumerate(scoring.compare(runtime, system, frames, arguments.atomic)):
                for key, pair in comparison.columns.items():
                    errors[key].add(*pair)
                    pooled[key].add(*pair)
                by_element.add(comparison)
                worst.add(comparison, system.name, frames[turn])
                if isinstance(details, Details):
                    details.add(system.name, comparison, Place(number, turn, frames[turn]))
            print(f"# testing system : {system.name}\n# number of test data : {len(frames)}")
            print(*scoring.report_lines(errors, output), "", sep="\n")
        if isinstance(details, Details):
            details.finish()
    if not arguments.detail_file and not any(errors.count for errors in pooled.values()):
        raise ValueError("nothing was scored, as the frames that were tested are unlabelled")
    # DeePMD-kit's summary stays last, where scripts look for it.
    for line in (*by_element.lines(), *worst.lines(), *scoring.note_on_units(pooled)):
        print(line)
    print(f"# weighted average of errors ({runtime.backend})\n# number of systems : {len(systems)}")
    print(*scoring.report_lines(pooled, output, is_summary=True), sep="\n")

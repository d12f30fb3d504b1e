"""`dp model-devi`."""

import warnings
from argparse import ArgumentParser, Namespace
from dataclasses import replace

from ...model import load
from ...model.data import Request, open_systems
from ...model.scoring import in_batches
from ...runtime import Committee
from ...runtime.artefact import is_artefact
from ...runtime.deviation_file import deviation_table, deviation_text
from ...runtime.host.files import append_text, check_writable
from ..data_options import add_data_options, label_keys, type_names
from ..files.inputs import model_named
from ..files.overwrites import Files, attempt
from ..options import DATA_HELP, NO_EFFECT, at_least

USUAL_SUFFIXES = (".pth", ".pt")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    graphs = [f"graph.{k:03}" for k in range(4)]
    add("-m", "--models", nargs="+", default=graphs, help="files or their prefixes (default: graph.000 to graph.003)")
    add("-s", "--system", default=".", metavar="DATA", help=DATA_HELP)
    add("-o", "--output", default="model_devi.out", help="the table is appended to it (default: model_devi.out)")
    add("-f", "--frequency", type=at_least(1), default=1, metavar="N", help="steps between frames, for column 1")
    add("--real_error", "--real-error", action="store_true", help="measure from the labels, not from the mean")
    add("--atomic", action="store_true", help="add the force deviation of each atom")
    add("--relative", type=float, metavar="L", help="divide force deviations by the mean force plus L")
    add("--relative_v", "--relative-v", type=float, metavar="L", help="the same for the virial")
    add("-S", "--set-prefix", help=NO_EFFECT)
    add_data_options(parser)
    parser.set_defaults(run=run, files=_files)


def _files(arguments: Namespace) -> Files:
    models = [attempt(model_named, name, arguments.backend, USUAL_SUFFIXES) for name in arguments.models]
    return Files(models, [arguments.system], [arguments.output])


def run(arguments: Namespace) -> None:
    check_writable(arguments.output)
    paths = [model_named(name, arguments.backend, USUAL_SUFFIXES) for name in arguments.models]
    committee = Committee([path if is_artefact(path) else load(path) for path in paths])
    wanted = ("energy", "force", "virial") if arguments.real_error else ()
    text = ""
    request = Request.of(load(paths[0]).config, wanted)
    if any(each.name == "spin" for each in request.inputs):
        message = "the table leaves out the magnetic forces; `pair_style deepspin` writes their deviation"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    request = replace(request, label_keys=label_keys(arguments), type_names=type_names(arguments))
    for system in open_systems([arguments.system], request):
        if arguments.atomic and len(set(system.sizes.tolist())) > 1:
            raise ValueError(f"{system.name}: --atomic needs frames of one size, so that the rows are equally long")
        deviations = []
        for samples in in_batches(map(system.sample, range(system.n_frames))):
            if wanted and (bare := [each.where for each in samples if not each.labels.keys() >= {"energy", "force"}]):
                raise ValueError(f"{bare[0]}: --real_error needs energy and force labels")
            frames, labels = [each.frame for each in samples], [each.labels for each in samples]
            results = committee._compute(frames, False, arguments.relative, arguments.relative_v, labels)
            deviations += [result.deviation for result in results]
        table = deviation_table(deviations, arguments.frequency, arguments.atomic)
        text += deviation_text(table, system.name, arguments.atomic)
        print(f"{system.name}: {len(table)} frames, largest force deviation {table[:, 4].max():.3g}")
    append_text(arguments.output, text)

"""`dp label`."""

import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...model.data import Request, Sample, System, open_systems
from ...model.data.as_atoms import structure_files
from ...model.data.sources import Source, find_sources
from ...model.data.stores import OpenFiles
from ...model.data.structures.xyz_output import check_xyz_output, checksum_of, frame_text, origin_notes, writing_xyz
from ...model.data.survey import every_sample
from ...model.formats import ModelFile
from ...model.scoring import predictions
from ...runtime import Result, Runtime
from ...runtime.artefact import is_artefact
from ...runtime.frames import Floats
from ..data_options import add_type_map_option, type_names
from ..files.inputs import model_named
from ..files.overwrites import Files, attempt
from ..options import DATA_HELP, HEAD_HELP, MODEL_HELP


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--model", required=True, help=f"{MODEL_HELP}, or its prefix")
    add("-s", "--system", required=True, nargs="+", action="extend", metavar="STRUCTURES", help=DATA_HELP)
    add("-o", "--output", required=True, metavar="OUT.xyz", help="extended XYZ, which dp train reads")
    add("--head", "--model-branch", help=HEAD_HELP)
    add_type_map_option(parser)
    parser.set_defaults(run=run, files=_files)


def _files(arguments: Namespace) -> Files:
    model = attempt(model_named, arguments.model, arguments.backend)
    return Files([model], attempt(_data_paths, arguments) or arguments.system, [arguments.output])


def _data_paths(arguments: Namespace) -> list[str]:
    """A folder without data in DeePMD-kit's formats stands for all its structure files, CIFs and POSCARs too."""
    paths: list[str] = []
    for path in arguments.system:
        sources: list[Source] = attempt(list, find_sources(path, OpenFiles())) or []
        files = [each for each in sources if isinstance(each, Path)]
        paths += [path] if len(files) < len(sources) else map(str, sorted({*files, *structure_files(path)}))
    return paths


def run(arguments: Namespace) -> None:
    target = Path(arguments.output)
    check_xyz_output(target)
    path = model_named(arguments.model, arguments.backend)
    source = ModelFile(path)
    head = source.choose(arguments.head) if source.heads else None
    model = source.model(head or arguments.head)
    if model.info.kind != "energy":
        raise ValueError(f"{path} is a {model.info.kind} model, with no energy; `dp test -d` writes its predictions")
    runtime = Runtime(path if is_artefact(path) else model)
    # No label is asked for, so none of the old ones can reach the output.
    request = replace(Request.of(model.config), type_names=type_names(arguments))
    systems = open_systems(_data_paths(arguments), request)
    _warn_of_unused_inputs(systems)

    origin = origin_notes(checksum_of(path), head) | {"model": path.name}
    with writing_xyz(target) as file:
        for sample, result in predictions(runtime, every_sample(systems)):
            frame, values = sample.frame.without_virtual(), _values(sample, result)
            file.write(frame_text(frame, model.type_map, values, origin | {"source": sample.where}))
    count = sum(system.n_frames for system in systems)
    print(f"wrote {target}: {count} frame(s), model-labelled by {path} ({runtime.backend}), in eV and Å")


def _values(sample: Sample, result: Result) -> dict[str, Floats]:
    """The new labels, and the inputs that the data gave, for the real atoms."""
    real = sample.frame.types >= 0
    if not real.any():
        raise ValueError(f"{sample.where} has no atoms but padding; remove the frame")
    labels = {"energy": np.ravel(result.energy), "forces": result.forces[real]}
    if result.force_mag is not None:
        labels["force_mag"] = result.force_mag[real]
    if any(sample.frame.pbc):
        labels["virial"] = np.ravel(result.virial)
    if not all(np.isfinite(values).all() for values in labels.values()):
        raise ValueError(f"{sample.where}: the model's results are not finite; correct or remove the frame")
    inputs = sample.frame.without_virtual().inputs
    return labels | {name: values for name, values in inputs.items() if name not in sample.defaults}


def _warn_of_unused_inputs(systems: Sequence[System]) -> None:
    holders = {name: system.name for system in reversed(systems) for name in system.unused_inputs}
    for name, holder in sorted(holders.items()):
        message = f"{holder} holds {name}, which the model does not take; it is left out of the output"
        warnings.warn(message, RuntimeWarning, stacklevel=2)

"""`dp eval-desc`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...model import load
from ...model.data import Request, System, open_systems
from ...runtime.host.files import atomic_path
from ...runtime.integrations.features import Features
from ..data_options import add_data_options, label_keys, type_names
from ..files.inputs import data_paths, model_named
from ..files.overwrites import Files, attempt, data_listed
from ..options import DATA_HELP, DATAFILE_HELP, HEAD_HELP, MODEL_HELP

DTYPES = {"fp32": "float32", "fp64": "float64"}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--model", default="frozen_model", help=MODEL_HELP)
    add("-s", "--system", default=".", metavar="DATA", help=DATA_HELP)
    add("-f", "--datafile", metavar="FILE", help=DATAFILE_HELP)
    add("-o", "--output", default="desc", metavar="FOLDER", help="gets a .npy file for each system (default: desc)")
    add("--dtype", choices=("native", *DTYPES), default="native", help="default: native, the model's precision")
    add("--head", "--model-branch", help=HEAD_HELP)
    add_data_options(parser)
    parser.set_defaults(run=run, files=_files)


def _files(arguments: Namespace) -> Files:
    model = attempt(model_named, arguments.model, arguments.backend)
    return Files([model, arguments.datafile], data_listed(data_paths, arguments, arguments.datafile))


def run(arguments: Namespace) -> None:
    model = load(model_named(arguments.model, arguments.backend), arguments.head)
    model.check_has_features()
    request = replace(Request.of(model.config), label_keys=label_keys(arguments), type_names=type_names(arguments))
    systems = open_systems(data_paths(arguments), request)
    dtype = DTYPES.get(arguments.dtype, model.info.precision)
    features = Features(model, "cpu")
    folder = Path(arguments.output)
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file; give a folder after -o")
    folder.mkdir(parents=True, exist_ok=True)
    for system, name in zip(systems, _file_names(systems), strict=True):
        with atomic_path(folder / name) as scratch:
            shape = _write(scratch, system, features, dtype)
        print(f"{folder / name}: {list(shape)}, by frame, atom and feature, for {system.name}")


def _file_names(systems: Sequence[System]) -> list[str]:
    """The last part of each path, or as many parts as tell the systems apart."""
    paths = [Path(system.name).resolve().parts[1:] for system in systems]
    for n_parts in range(1, max(map(len, paths)) + 1):
        names = ["_".join(parts[-n_parts:]) + ".npy" for parts in paths]
        if len(set(names)) == len(names):
            return names
    raise ValueError("a system is listed twice; list each once")


def _write(path: Path, system: System, features: Features, dtype: str) -> tuple[int, ...]:
    """Frame by frame, as the array may be larger than the memory. Smaller frames end in rows of zeros."""
    array = None
    for k in range(system.n_frames):
        sample = system.sample(k)
        with sample.naming_faults():
            (rows,), _ = features.of_atoms([sample.frame])
        if array is None:
            shape = system.n_frames, int(system.sizes.max()), rows.shape[1]
            array = np.lib.format.open_memmap(path, "w+", dtype, shape)
        array[k, : len(rows)] = rows
    assert array is not None
    array.flush()
    return array.shape

"""The files of `dp test` and `dp-export`, whose names depend on the model. See overwrites.py."""

import os
from argparse import Namespace
from collections.abc import Callable

from ...model import load, scoring
from ...model.formats import find_model
from ...runtime.artefact.published import folder_for_outputs
from .details import ELEMENTS_ENDING
from .inputs import model_named
from .overwrites import Files, attempt, data_listed


def files_of_test(find_data: Callable[[Namespace], list[str]], arguments: Namespace) -> Files:
    model = attempt(model_named, arguments.model, arguments.backend)
    listing = arguments.datafile or arguments.train_data or arguments.valid_data
    details = []
    if prefix := arguments.detail_file:
        details = [f"{prefix}.{key}.out" for key in scoring.ENERGY_LINES]
        may_clash = arguments.log_path or os.path.exists(f"{prefix}.out")
        if may_clash and (loaded := attempt(load, model, arguments.head) if model else None):
            details = details if loaded.info.kind == "energy" else [f"{prefix}.out"]
        details.append(prefix + ELEMENTS_ENDING)
    return Files([model, listing], data_listed(find_data, arguments, listing), details)


def files_of_export(arguments: Namespace) -> Files:
    source = attempt(find_model, arguments.model)
    default = source and folder_for_outputs(source) / f"{source.stem.removesuffix('.ckpt')}.dpaot"
    return Files(data=[arguments.data], outputs=[arguments.output or default], others=[source])

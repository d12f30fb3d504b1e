"""The files of `dp test` and `dp-export`, whose names depend on the model. See overwrites.py."""

import os
from argparse import Namespace
from collections.abc import Callable

from ...model import load
from ...model.formats import find_model
from ...runtime.artefact.published import default_artefact_name
from .details import detail_names
from .inputs import model_named
from .overwrites import Files, attempt, data_listed


def files_of_test(find_data: Callable[[Namespace], list[str]], arguments: Namespace) -> Files:
    model = attempt(model_named, arguments.model, arguments.backend)
    listing = arguments.datafile or arguments.train_data or arguments.valid_data
    details = []
    if prefix := arguments.detail_file:
        may_clash = arguments.log_path or os.path.exists(f"{prefix}.out")
        loaded = attempt(load, model, arguments.head) if may_clash and model else None
        details = detail_names(prefix, loaded.info.kind if loaded else "energy")
    return Files([model, listing], data_listed(find_data, arguments, listing), details)


def files_of_export(arguments: Namespace) -> Files:
    source = attempt(find_model, arguments.model)
    default = source and default_artefact_name(source)
    return Files(data=[arguments.data], outputs=[arguments.output or default], others=[source])

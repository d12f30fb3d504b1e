"""`dp-export`, which is also `dp export`."""

from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

from ...export import export
from ...export.pipeline import advice_to_distil
from ...model.formats import find_model, load
from ...runtime.artefact import is_artefact
from ..files.command_files import files_of_export
from ..files.inputs import refuse_tensorflow_checkpoint
from ..files.outputs import announce, refuse_replacing, sparing_deepmd_model
from ..options import MODEL_HELP, add_export_options, export_options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help=MODEL_HELP)
    parser.add_argument("-o", "--output", help="default: the model's name, ending in .dpaot")
    add_export_options(parser)
    parser.epilog = "By default it builds every program but onnx."
    parser.set_defaults(run=run, files=files_of_export)


def run(arguments: Namespace) -> None:
    refuse_tensorflow_checkpoint(arguments.model)
    source = find_model(arguments.model)
    target = Path(arguments.output) if arguments.output else None
    if target and not is_artefact(source):
        refuse_replacing(source, target)
    with sparing_deepmd_model(target) if target else nullcontext():
        path = export(source, target, **export_options(arguments), report=print)
    has_fused = any(program.kind == "fused" for program in announce(path).programs)
    if not has_fused and (advice := advice_to_distil(load(path))):
        print(f"This model can have no fused program. {advice}.")

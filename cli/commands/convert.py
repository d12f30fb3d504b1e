"""`dp convert-backend` and `dp convert-from`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...model import load
from ...model.formats import save
from ...runtime.host.files import check_writable
from ..files.frozen import write_artefact
from ..files.inputs import model_named
from ..files.outputs import DEEPMD_SUFFIXES, refuse_replacing, sparing_deepmd_model, wrote
from ..files.overwrites import Files, attempt
from ..options import MODEL_HELP, NO_EFFECT, add_export_options, export_options

OUTPUT_HELP = "a checkpoint if the name ends in .pt, and otherwise an artefact"
# Who asks for any other of DeePMD-kit's formats wants to read the file with another program.
OUR_SUFFIXES = (".dpaot", ".pb", ".pth", ".pte", ".pt2", ".pt")
OLD_RELEASES = ("auto", "0.12", "1.0", "1.1", "1.2", "1.3", "2.0", "pbtxt")


def add_backend_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("input", help=MODEL_HELP)
    add("output", help=OUTPUT_HELP)
    add_export_options(parser)
    add("--atomic-virial", action="store_true", help=f"{NO_EFFECT}: every artefact gives it")
    parser.set_defaults(run=run, files=_files)


def add_from_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("release", nargs="?", choices=OLD_RELEASES, help=f"{NO_EFFECT}: the file tells")
    add("-i", "--input-model", dest="input", default="frozen_model.pb", help="default: frozen_model.pb")
    add("-o", "--output-model", dest="output", default="convert_out.pb", help=f"{OUTPUT_HELP} (convert_out.pb)")
    add_export_options(parser)
    parser.set_defaults(run=run, files=_files)


def _files(arguments: Namespace) -> Files:
    source = attempt(model_named, arguments.input, arguments.backend)
    return Files(data=[arguments.data], outputs=[arguments.output], others=[source])


def run(arguments: Namespace) -> None:
    target = Path(arguments.output)
    if target.suffix in DEEPMD_SUFFIXES | {".pd"} and target.suffix not in OUR_SUFFIXES:
        raise ValueError(
            f"dpaot writes no {target.suffix} files; use DeePMD-kit for that, "
            f"or end the name in one of {', '.join(OUR_SUFFIXES)} for a file that dpaot runs"
        )
    source = model_named(arguments.input, arguments.backend)
    if target.suffix == ".pt":
        _write_checkpoint(source, target, arguments)
    else:
        write_artefact(source, target, arguments)


def _write_checkpoint(source: Path, target: Path, arguments: Namespace) -> None:
    if given := [name for name in export_options(arguments) if name != "head"]:
        flag = "--" + given[0].replace("_", "-")
        raise ValueError(f"{flag} applies to artefacts; leave it out, or end the output's name in .dpaot")
    check_writable(target)
    refuse_replacing(source, target)
    model = load(source, arguments.head)
    with sparing_deepmd_model(target):
        save(target, model)
    print(wrote(target))

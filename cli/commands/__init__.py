"""The commands of `dp`. Each module declares the arguments of its command, and runs it."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from importlib import import_module
from typing import NamedTuple, NoReturn


class Command(NamedTuple):
    module: str
    summary: str
    declare: str = "add_arguments"  # the function of the module that adds the arguments and sets `run`


COMMANDS = {
    "train": Command("train", "train a model"),
    "export": Command("export", "compile a model into an artefact for MD"),
    "freeze": Command("freeze", "export the newest checkpoint, under DeePMD-kit's file name"),
    "compress": Command("compress", "export a frozen model, under DeePMD-kit's file name"),
    "convert-backend": Command("convert", "write any model as an artefact or a checkpoint", "add_backend_arguments"),
    "convert-from": Command("convert", "write an old TensorFlow graph as an artefact", "add_from_arguments"),
    "test": Command("test", "measure a model's errors on labelled data"),
    "label": Command("label", "write a model's energies, forces and virials as training data"),
    "distill": Command("distill", "make a small, fast model that learns from a large one"),
    "model-devi": Command("model_devi", "measure how far several models disagree on data"),
    "eval-desc": Command("eval_desc", "write the descriptor of each atom in some data"),
    "show": Command("show", "describe a model file"),
    "plot": Command("plot", "draw a learning curve, or parity plots from dp test -d"),
    "neighbor-stat": Command("neighbor_stat", "count neighbours in data"),
    "change-bias": Command("change_bias", "refit or set a model's offset for each element"),
    "relax": Command("relax", "relax many structures, and their cells, in batches"),
    "pretrained": Command("pretrained", "list the published models, or download one"),
    "lmp": Command("lammps", "run LAMMPS with pair_style deepmd; all arguments are passed on"),
    "lammps-plugin": Command("lammps", "build the LAMMPS plugin and print its folder", "add_plugin_arguments"),
    "doctor": Command("doctor", "check that this machine can train, export and run models"),
    "cmake-dir": Command("folders", "print the folder of the C API's CMake config", "add_cmake_arguments"),
    "python-path": Command("folders", "print the PYTHONPATH that makes `import deepmd` work", "add_python_arguments"),
}

# DeePMD-kit's other commands, and what to do instead.
REFUSED = {
    "transfer": (
        "dpaot does not edit TensorFlow graphs; change a model's precision with `dp-export MODEL --precision float32`, "
        "or train from its weights with `dp train input.json --init-frz-model MODEL`"
    ),
    "doc-train-input": "dpaot prints no reference of the input; read docs/input.md, which lists every key",
    "gui": "dpaot has no graphical editor; write input.json with the `dpgui` package, and give it to `dp train`",
    "train-nvnmd": "dpaot does not train for NVNMD hardware; use DeePMD-kit for that, or `dp train` for CPUs and GPUs",
    "embed": "dpaot writes no file of embeddings; use `dp eval-desc`, or `DeepPot.eval_embedding` in Python",
}


def parser_for(name: str, program: str) -> ArgumentParser:
    if name in REFUSED:
        parser = ArgumentParser(program, description=f"Refused: {REFUSED[name]}.", allow_abbrev=False)
        parser.set_defaults(run=_refuse, reason=REFUSED[name])
    else:
        module, summary, declare = COMMANDS[name]
        parser = ArgumentParser(program, description=f"{summary[0].upper()}{summary[1:]}.")
        getattr(import_module(f".{module}", __package__), declare)(parser)
    parser.add_argument("-l", "--log-path", metavar="FILE", help="also write all that is printed to this file")
    parser.add_argument("-v", "--log-level", help=SUPPRESS)  # DeePMD-kit's; there is one level
    return parser


def _refuse(arguments: Namespace) -> NoReturn:
    raise ValueError(arguments.reason)

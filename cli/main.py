"""The arguments of `dp` and `dp-export`. Commands are imported when they run, as torch is slow to import."""

import argparse
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module, metadata
from typing import Any, NoReturn

MODEL_HELP = "a dpaot checkpoint or artefact, or a DeePMD-kit .pt or .pth file"
DATA_HELP = "a folder of systems, an HDF5 file or group, or a structure file"
OTHER_BACKENDS = ("--tf", "--tensorflow", "--jax", "--pd", "--paddle", "--pt-expt")


def dp(argv: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = _dp_parser()
    n_words = len(words)
    while words and words[0] in ("--pt", "--pytorch", "-b", "--backend", *OTHER_BACKENDS):
        flag = words.pop(0)
        chosen = words.pop(0) if flag in ("-b", "--backend") and words else flag.lstrip("-")
        if chosen not in ("pt", "pytorch"):
            parser.error(f"dpaot has only the PyTorch backend, not {chosen}; use --pt or no flag")
    if words[:1] == ["lmp"]:  # every later word is LAMMPS's
        _run("dp lmp", "lammps:run", argparse.Namespace(arguments=words[1:]))
    arguments = parser.parse_args(words)
    arguments.words, arguments.backend_given = words, len(words) < n_words
    _run(f"dp {arguments.command}", arguments.function, arguments)


def dp_export(argv: Sequence[str] | None = None) -> NoReturn:
    parser = argparse.ArgumentParser("dp-export", description="Compiles a model into an artefact for MD.")
    add = parser.add_argument
    add("model", help=MODEL_HELP)
    add("-o", "--output", help="default: the model's name, ending in .dpaot")
    _add_export_options(parser)
    _run("dp-export", "export:run", parser.parse_args(argv))


def _add_export_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--programs", type=_names, metavar="A,B", help="fused, aoti, torchscript, onnx (default: all but onnx)")
    add("--device", default="auto", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    add("--precision", choices=("float32", "float64"), help="default: the model's")
    add("--head", "--model-branch", help="the head of a multi-task model")
    add("--tolerance", type=float, help="largest force error of fused in eV/A (default: 1e-6; 1e-4 in float32)")
    add("--data", help=f"frames to measure that error on: {DATA_HELP}")
    add("--elements", type=_names, metavar="A,B", help="keep only these elements, in this order")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _at_least(lowest: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < lowest:
            raise argparse.ArgumentTypeError(f"must be at least {lowest}")
        return int(text)

    return integer


def _dp_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dp", description="Deep Potential models.", epilog="To export a model: dp-export.")
    parser.add_argument("--version", action="version", version=f"dpaot {metadata.version('dpaot')}")
    parser.add_argument("--pt", action="store_true", help="accepted for DeePMD-kit's sake")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, function: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        sub.set_defaults(function=function)
        sub.add_argument("-v", "--log-level", help=argparse.SUPPRESS)  # DeePMD-kit's; there is one level
        return sub

    sub = command("train", "train:run", "train a model")
    add = sub.add_argument
    add("input", help="DeePMD-kit's input.json, or YAML")
    start = sub.add_mutually_exclusive_group().add_argument
    start("-r", "--restart", metavar="MODEL", help="continue the run in this checkpoint")
    start("-i", "--init-model", metavar="MODEL", help="start a new run from these weights")
    start("-f", "--init-frz-model", metavar="MODEL", help="the same")
    start("-t", "--finetune", metavar="MODEL", help="start from these weights, and refit the energy offset")
    add("--model-branch", "--head", metavar="HEAD", help="the head of a multi-task model, or RANDOM for a new one")
    add("--use-pretrain-script", action="store_true", help="take the descriptor and fitting net from MODEL")
    add("--skip-neighbor-stat", action="store_true", help="look for coincident atoms in 20,000 frames at most")
    add("--nproc", type=_at_least(1), default=1, metavar="N", help="train on N processes of this machine")

    add("-m", "--mpi-log", help=argparse.SUPPRESS)

    sub = command("freeze", "export:freeze", "export the newest checkpoint, as dp-export does")
    add = sub.add_argument
    add("-c", "--checkpoint", "--checkpoint-folder", default=".", help="a checkpoint or its folder (default: .)")
    add("-o", "--output", default="frozen_model", help="default: frozen_model.pth")
    _add_export_options(sub)

    sub = command("compress", "export:compress", "export a frozen model, as dp-export does")
    add = sub.add_argument
    add("-i", "--input", default="frozen_model", help="default: frozen_model.pth")
    add("-o", "--output", default="frozen_model_compressed", help="default: frozen_model_compressed.pth")
    for flags in ("-s --step", "-e --extrapolate", "-f --frequency", "-c --checkpoint-folder", "-t --training-script"):
        add(*flags.split(), help="accepted, with no effect; see --tolerance")
    _add_export_options(sub)

    add = command("model-devi", "model_devi:run", "measure how far several models disagree on data").add_argument
    graphs = [f"graph.{k:03}" for k in range(4)]
    add("-m", "--models", nargs="+", default=graphs, metavar="MODEL", help="default: graph.000.pth to graph.003.pth")
    add("-s", "--system", default=".", metavar="DATA", help=DATA_HELP)
    add("-o", "--output", default="model_devi.out", help="the table is appended to it (default: model_devi.out)")
    add("-f", "--frequency", type=_at_least(1), default=1, metavar="N", help="steps between frames, for column 1")
    add("--real_error", "--real-error", action="store_true", help="measure from the labels, not from the mean")
    add("--atomic", action="store_true", help="add the force deviation of each atom")
    add("--relative", type=float, metavar="L", help="divide force deviations by the mean force plus L")
    add("--relative_v", "--relative-v", type=float, metavar="L", help="the same for the virial")

    add = command("test", "test:run", "measure a model's errors on labelled data").add_argument
    add("-m", "--model", required=True, help=MODEL_HELP)
    add("-s", "--system", default=".", metavar="DATA", help=DATA_HELP)
    add("-f", "--datafile", help="a file that lists the data paths, one on each line")
    add("-n", "--numb-test", type=_at_least(0), default=0, metavar="N", help="frames of each system (default: all)")
    add("--shuffle-test", action="store_true", help="take random frames, not the first")
    add("-r", "--rand-seed", type=_at_least(0), metavar="SEED")
    add("-d", "--detail-file", metavar="PREFIX", help="write labels and predictions to PREFIX.*.out")
    add("-a", "--atomic", action="store_true", help="score atomic labels")
    add("--head", "--model-branch", help="the head of a multi-task model")

    add = command("show", "show:run", "describe a model file").add_argument
    add("model", help=MODEL_HELP)
    add("attributes", nargs="*", help="print only these: type-map, descriptor, fitting-net, size, model-branch")
    add("--head", "--model-branch", help="the head of a multi-task model")

    add = command("plot", "plot:run", "draw a learning curve, or parity plots from dp test -d").add_argument
    add("file", nargs="?", default="lcurve.out", help="lcurve.out, or a detail file or its PREFIX")
    add("-o", "--output", help="a .png, .pdf or .svg file (default: FILE.png)")

    add = command("neighbor-stat", "neighbor_stat:run", "count neighbours in data").add_argument
    add("-s", "--system", default=".", metavar="DATA", help=DATA_HELP)
    add("-r", "--rcut", type=float, required=True, help="in Angstrom")
    add("-t", "--type-map", nargs="+", metavar="NAME", help="default: the elements in the data")
    add("--mixed-type", "--one-type", action="store_true", help="count all types together")

    sub = command("change-bias", "change_bias:run", "refit or set a model's offset for each element")
    add = sub.add_argument
    add("model", help=MODEL_HELP)
    source = sub.add_mutually_exclusive_group().add_argument
    source("-s", "--system", default=".", metavar="DATA", help=DATA_HELP)
    source("-f", "--datafile", help="a file that lists the data paths, one on each line")
    source("-b", "--bias-value", type=float, nargs="+", metavar="VALUE", help="the offsets, in type_map's order")
    add(
        "-m",
        "--mode",
        choices=("change", "set"),
        default="change",
        help="fit the model's error (default), or the labels",
    )
    add("-n", "--numb-batch", type=_at_least(0), default=0, metavar="N", help="frames of each system (default: all)")
    add("-o", "--output", help="the new checkpoint (default: MODEL_updated.pt)")
    add("--model-branch", "--head", metavar="HEAD", help="the head of a multi-task model")

    command("lmp", "lammps:run", "run LAMMPS with pair_style deepmd; all arguments are passed on")
    add = command("lammps-plugin", "lammps:print_folder", "build the LAMMPS plugin and print its folder").add_argument
    add("--include", action="append", default=[], metavar="DIR", help="headers of your own LAMMPS, and of its MPI")
    add = command("doctor", "doctor:run", "check that this machine can train, export and run models").add_argument
    add("model", nargs="?", help="an artefact: also tell which of its programs would run, and why")
    command("cmake-dir", "lammps:print_cmake_folder", "print the folder of the C API's CMake config")
    return parser


def _run(name: str, function: str, arguments: argparse.Namespace) -> NoReturn:
    """Faults that a user can mend end in one message. DPAOT_DEBUG=1 shows where they arose."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)

    def show(message: Any, *origin: Any) -> None:
        print(f"{name}: warning: {message}", file=sys.stderr)

    module, _, attribute = function.partition(":")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show  # type: ignore[assignment]
            warnings.filterwarnings("ignore", category=FutureWarning, module="torch")  # about torch's own calls
            status = getattr(import_module(f".{module}", __package__), attribute)(arguments)
    except KeyboardInterrupt:
        print(f"{name}: interrupted", file=sys.stderr)
        status = 130
    except BrokenPipeError:  # as in `dp show model | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except (ValueError, OSError, RuntimeError, MemoryError) as error:
        if os.environ.get("DPAOT_DEBUG"):
            raise
        print(f"{name}: error: {_describe(error)}", file=sys.stderr)
        status = 1
    sys.exit(status or 0)


def _describe(error: Exception) -> str:
    from ..runtime.files import MAKE_ROOM, NO_ROOM

    if isinstance(error, OSError) and error.errno in NO_ROOM and not error.filename:
        return f"{error.strerror}, while writing here or in {tempfile.gettempdir()} (TMPDIR). {MAKE_ROOM}"
    if re.search("can't allocate memory|CUDA out of memory|Unable to allocate", str(error)):
        return "out of memory; use smaller batches, frames or layers, and check that the data are in Angstrom"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or "out of memory"

"""`dp` and `dp-export`. Only the command that is asked for is imported, as torch is slow to import."""

import difflib
import os
import sys
import time
from argparse import REMAINDER, SUPPRESS, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import metadata
from typing import NoReturn

from . import backends
from .commands import COMMANDS, REFUSED, parser_for
from .log import logged
from .messages import describe, short_warnings


def dp(argv: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = dp_parser()
    chosen = parser.parse_args(words)
    if chosen.command is None:
        parser.print_help()
        parser.exit()
    if chosen.command not in COMMANDS and chosen.command not in REFUSED:
        similar = difflib.get_close_matches(chosen.command, COMMANDS, n=1)
        remedy = f"did you mean {similar[0]}?" if similar else "dp --help lists them"
        parser.error(f"there is no command '{chosen.command}'; {remedy}")
    try:
        backend = backends.named(chosen.backend or os.environ.get("DP_BACKEND"))
    except ValueError as error:
        parser.error(str(error))
    context = Namespace(command_line=words, backend=backend, backend_flag=chosen.backend)
    _run(f"dp {chosen.command}", chosen.command, chosen.arguments, context)


def dp_export(argv: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if argv is None else argv)
    _run("dp-export", "export", words, Namespace())


def dp_parser() -> ArgumentParser:
    """The words up to the name of the command."""
    listing = [f"  {name:<17}{command.summary}" for name, command in COMMANDS.items()]
    parser = ArgumentParser(
        "dp",
        usage="dp [--version] [--tf | --pt | -b BACKEND] COMMAND ...",
        description="\n".join(["Deep Potential models.", "", "commands:", *listing]),
        epilog="dp COMMAND --help lists the options of a command.",
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,  # or the options of a command would be matched against these
    )
    parser.add_argument("--version", action="version", version=f"dpaot {metadata.version('dpaot')}")
    backends.add_flags(parser)
    parser.add_argument("command", nargs="?", help=SUPPRESS)
    parser.add_argument("arguments", nargs=REMAINDER, help=SUPPRESS)
    return parser


def _run(program: str, command: str, words: list[str], context: Namespace) -> NoReturn:
    """Faults that a user can mend end in one message. DPAOT_DEBUG=1 shows where they arose."""
    context.started = time.monotonic()  # before the imports, which a command with a time limit must count
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    with short_warnings(program), ExitStack() as log:  # the log stays open for the message of an error
        try:
            arguments = _parse(program, command, words, context)
            if hasattr(arguments, "files"):
                from .files.overwrites import check_files  # late, so that `dp --help` does without numpy

                check_files(arguments)
            log.enter_context(logged(arguments))
            status = arguments.run(arguments)
        except KeyboardInterrupt:
            print(f"{program}: interrupted", file=sys.stderr)
            status = 130
        except BrokenPipeError:  # as in `dp show model | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            status = 141
        except (ValueError, OSError, RuntimeError, MemoryError) as error:
            if os.environ.get("DPAOT_DEBUG"):
                raise
            print(f"{program}: error: {describe(error)}", file=sys.stderr)
            status = 1
    sys.exit(status or 0)


def _parse(program: str, command: str, words: list[str], context: Namespace) -> Namespace:
    parser = parser_for(command, program)
    if command == "lmp":  # every word is LAMMPS's, even -l and -h
        arguments = parser.parse_args([], context)
        arguments.unparsed = words
    elif command in REFUSED:
        arguments, _ = parser.parse_known_args(words, context)
    else:
        arguments = parser.parse_args(words, context)
    return arguments

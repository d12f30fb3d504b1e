"""`dp doctor`: what works on this machine, and the remedy for what does not."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial

from ..doctor import checks
from ..doctor.checks import Finding


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="any model file: also tell which of its programs would run, and why")
    parser.set_defaults(run=run)


def _findings(model: str | None) -> Iterator[Finding]:
    every: list[Callable[[], Iterator[Finding]]] = [checks.versions, checks.compiler, checks.processor, checks.gpus]
    every += [checks.devices, checks.collective, checks.lammps]
    if model:
        every.append(partial(checks.programs, model))
    for check in every:
        try:
            yield from check()
        except (ValueError, RuntimeError, OSError, ImportError) as error:  # their messages carry the remedy
            yield Finding("FAIL", getattr(check, "__name__", "model"), str(error))


def run(arguments: Namespace) -> int:
    failed = 0
    for finding in _findings(arguments.model):
        print(f"{finding.verdict:<5}{finding.topic:<12}{finding.text}")
        if finding.remedy:
            print(f"{'':<17}-> {finding.remedy}")
        failed += finding.verdict == "FAIL"
    print(f"{failed} check(s) failed" if failed else "no check failed")
    return int(failed > 0)

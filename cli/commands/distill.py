"""`dp distill`."""

import datetime
import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from pathlib import Path

from ...export.distill.checking.findings import Findings
from ...export.distill.history import Round
from ...export.distill.job import DEFAULT_SIZE, SIZES, Job
from ...export.distill.pipeline import distill
from ...model.data.as_atoms import structure_files
from ..data_options import add_type_map_option, type_names
from ..distill_report.files import write_figures, write_page
from ..distill_report.text import effort, tables, verdict
from ..files.inputs import model_named
from ..files.overwrites import Files, attempt
from ..memory import keep_freed_memory
from ..options import DATA_HELP, HEAD_HELP, MODEL_HELP, finite, positive
from ..streams import printing_at_no_risk

HAS_PROBLEMS = 3  # the exit status if the student is poor or unstable
HEADER = "round     time  frames     steps  force RMSE (meV/A)  MD (ps)  unstable  refused      left"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("teacher", help=MODEL_HELP)
    add("-s", "--structures", "--system", nargs="+", action="extend", required=True, help="files or folders")
    add("-o", "--output", required=True, metavar="STUDENT.dpaot", help="data and report go to STUDENT.distill")
    add("--temperatures", type=_several(positive), nargs="+", metavar="T,T", help="in K (default: 300)")
    add("--pressures", type=_several(finite), nargs="+", metavar="P,P", help="in GPa (default: the cells are kept)")
    add("--minutes", type=positive, default=30.0, metavar="N", help="for everything (default: 30)")
    student = parser.add_mutually_exclusive_group().add_argument
    student("--size", type=str.lower, choices=SIZES, help=f"of the student (default: {DEFAULT_SIZE})")
    student("--input", metavar="STUDENT.json", help="a training input that describes another student")
    add("--head", "--model-branch", help=HEAD_HELP)
    add("--test", metavar="DATA", help=f"labelled frames to score student and teacher on: {DATA_HELP}")
    add_type_map_option(parser)
    parser.epilog = (
        f"The same command goes on after a kill. The exit status is {HAS_PROBLEMS} if the report names a problem."
    )
    parser.set_defaults(run=run, files=_files, adds_to_log=True)


def _several(number: Callable[[str], float]) -> Callable[[str], list[float]]:
    def numbers(text: str) -> list[float]:
        if not text.strip(", "):
            raise ArgumentTypeError("give at least one number")
        return [number(word) for word in text.split(",") if word.strip()]

    return numbers


def _joined(words: list[list[float]] | None) -> list[float]:
    return sorted({number for numbers in words or () for number in numbers})


def _files(arguments: Namespace) -> Files:
    listed = [file for path in arguments.structures for file in attempt(structure_files, path) or []]
    teacher = attempt(model_named, arguments.teacher, arguments.backend)
    return Files([teacher, arguments.input, *listed], [*arguments.structures, arguments.test], [arguments.output])


class Terminal:
    def __init__(self) -> None:
        self._has_header = False

    def note(self, line: str) -> None:
        print(line)

    def round(self, done: Round, seconds_left: float) -> None:
        if not self._has_header:
            print(HEADER)
            self._has_header = True
        error = done.force_error()
        print(
            f"{done.number:>5} {_duration(done.seconds):>8} {done.frames:>7,} {done.steps:>9,} "
            f"{'-' if error is None else f'{1000 * error:.1f}':>19} {done.picoseconds:>8.1f} "
            f"{done.failures:>9} {done.refused:>8} {_duration(seconds_left):>9}"
        )

    def conclude(self, findings: Findings) -> None:
        job = findings.job
        print("", *verdict(findings), sep="\n")
        for table in tables(findings):
            print("", *table.lines(), sep="\n")
        write_figures(job.folder / "report.json", findings)
        write_page(job.folder / "report.html", findings)
        print(f"\n{effort(findings)}")
        caveat = ", which has the problems above" if findings.problems() else ""
        print(f"wrote {job.output}{caveat}; the report is {job.folder / 'report.html'}")


def _duration(seconds: float) -> str:
    return str(datetime.timedelta(seconds=max(round(seconds), 0)))


def run(arguments: Namespace) -> int:
    for path in arguments.structures:  # a wrong path is refused before a teacher is fetched
        structure_files(path)
    job = Job(
        teacher=model_named(arguments.teacher, arguments.backend),
        structures=arguments.structures,
        output=Path(arguments.output),
        temperatures=_joined(arguments.temperatures) or [300.0],
        pressures=_joined(arguments.pressures),
        minutes=arguments.minutes,
        size=arguments.size or DEFAULT_SIZE,
        student_input=arguments.input and Path(arguments.input),
        teacher_head=arguments.head,
        test=arguments.test,
        type_names=type_names(arguments),
    )
    keep_freed_memory()
    with printing_at_no_risk():
        try:
            return HAS_PROBLEMS if distill(job, Terminal(), time.monotonic() - arguments.started) else 0
        except KeyboardInterrupt:
            print("dp distill: interrupted; the same command goes on from the last round", file=sys.stderr)
            return 130

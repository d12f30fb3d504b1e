"""The findings in words and tables."""

from typing import NamedTuple

from ...export.distill.checking.accuracy import Accuracy, energy_error_without_offsets
from ...export.distill.checking.findings import Findings, Speed
from ...export.distill.checking.trials import Trial

ERROR_COLUMNS = ["frames", "energy (meV/atom)", "force (meV/A)", "stress (GPa)", "size of forces (meV/A)"]
REMEDY = (
    "Do not rely on this student there. To improve it, repeat the command with more --minutes; "
    "or start anew with a larger student, or with conditions that the teacher knows."
)


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]

    def lines(self) -> list[str]:
        rows = [self.columns, *self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        return [self.title, *("  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows)]


def verdict(findings: Findings) -> list[str]:
    if problems := findings.problems():
        return [*problems, REMEDY]
    shortest = min(trial.picoseconds for trial in findings.trials)
    errors = [Accuracy.of(trial.compared).force for trial in findings.trials]
    largest = max((error for error in errors if error is not None), default=None)
    return [
        f"The student was stable at every condition for {shortest:.3g} ps or more. "
        f"At each, its forces are within {_milli(largest)} meV/A of the teacher's (RMSE)."
    ]


def tables(findings: Findings) -> list[Table]:
    found = [_errors(findings), _stability(findings), _speeds(findings)]
    if findings.student_on_test:
        found.insert(1, _on_test(findings))
    return found


def effort(findings: Findings) -> str:
    history, last = findings.history, findings.history.rounds[-1]
    explored = sum(each.picoseconds for each in history.rounds)
    ending = "The error had stopped falling." if history.stalled_after else "It ended because its time was up."
    name = findings.family if findings.job.student_input else f"{findings.family} {findings.job.size}"
    return (
        f"In {history.seconds / 60:.1f} minutes, the {name} student took {last.steps:,} steps on "
        f"{last.frames:,} model-labelled frames, and explored for {explored:,.0f} ps. {ending}"
    )


def _errors(findings: Findings) -> Table:
    rows = [[findings.title_of(trial), *_cells(Accuracy.of(trial.compared))] for trial in findings.trials]
    if findings.strained:
        rows.append(["strained copies, near 0 K", *_cells(Accuracy.of(findings.strained))])
    return Table("RMSE against the teacher, on new frames that it never trained on", ["", *ERROR_COLUMNS], rows)


def _on_test(findings: Findings) -> Table:
    sides = {"student": findings.student_on_test, "teacher": findings.teacher_on_test}
    rows = []
    for name, compared in sides.items():
        shifted = energy_error_without_offsets(compared, len(findings.elements))
        rows.append([name, *_cells(Accuracy.of(compared)), _milli(shifted)])
    title = f"RMSE against the labels of {findings.job.test}"
    if len(findings.student_on_test) < findings.test_frames:
        title += f", on a random part of its {findings.test_frames:,} frames"
    return Table(title, ["", *ERROR_COLUMNS, "energy, offsets removed"], rows)


def _stability(findings: Findings) -> Table:
    grades = ["own grade > 1", "teacher's grade > 1"]
    columns = ["", "ran (ps)", "outcome", *grades, "pressure (GPa)", "volume (A^3/atom)"]
    return Table("The student's MD", columns, [[findings.title_of(each), *_state(each)] for each in findings.trials])


def _state(trial: Trial) -> list[str]:
    return [
        f"{trial.picoseconds:.3g}",
        "UNSTABLE" if trial.fault else "stable",
        _number(trial.flagged, ".1%"),
        _number(trial.flagged_by_teacher, ".1%"),
        _number(trial.pressure, ".2f"),
        _number(trial.volume, ".2f"),
    ]


def _speeds(findings: Findings) -> Table:
    def row(name: str, speed: Speed) -> list[str]:
        ratio = findings.teacher_speed.microseconds / speed.microseconds
        return [name, f"{speed.microseconds:,.1f}", f"{ratio:,.1f}", f"{speed.backend}, {speed.device}"]

    title = f"Speed in dpaot, for {findings.trials[0].condition.seed.formula} on {findings.threads} thread(s)"
    rows = [row("student", findings.student_speed), row("teacher", findings.teacher_speed)]
    return Table(title, ["", "us per atom and step", "times the teacher", "program"], rows)


def _cells(errors: Accuracy) -> list[str]:
    stress = _number(errors.stress, ".3f")
    return [str(errors.frames), _milli(errors.energy), _milli(errors.force), stress, _milli(errors.force_size)]


def _milli(value: float | None) -> str:
    return "-" if value is None else f"{1000 * value:,.{2 if value < 0.01 else 1}f}"


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)

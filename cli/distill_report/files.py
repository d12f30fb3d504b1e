"""The report as one HTML file that needs no other, and its figures as JSON."""

import base64
import io
import json
from dataclasses import asdict
from html import escape
from pathlib import Path

from ...export.distill.checking.accuracy import Accuracy
from ...export.distill.checking.findings import Findings
from ...runtime.host.files import write_text
from .plots import Plot, plots
from .text import Table, effort, tables, verdict

STYLE = """
body { font: 16px/1.45 system-ui, sans-serif; max-width: 75em; margin: 2em auto; padding: 0 1em; color: #222 }
.good, .bad { padding: 0.1em 1em; border-left: 6px solid #2a7d3b; background: #eef7ef }
.bad { border-color: #b3261e; background: #fcefee }
table { border-collapse: collapse }
th, td { padding: 0.25em 0.8em; border-bottom: 1px solid #ddd; text-align: right }
td:first-child { text-align: left }
img { max-width: 100% }
"""


def write_page(path: Path, findings: Findings) -> None:
    job = findings.job
    title = _text(f"{job.output.name}, distilled from {job.teacher.name}")
    seeds = {trial.condition.seed.where: trial.condition.seed for trial in findings.trials}.values()
    parts = [
        f'<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n<title>{title}</title>\n<style>{STYLE}</style>',
        f'<div class="{"bad" if findings.problems() else "good"}">',
        *(f"<p>{_text(line)}</p>" for line in verdict(findings)),
        f"</div>\n<h1>{title}</h1>\n<p>{_text(effort(findings))}</p>\n<ol>",
        *(f"<li>{_text(f'{seed.description}, from {seed.where}')}</li>" for seed in seeds),
        "</ol>",
        *map(_table, tables(findings)),
        *map(_plot, plots(findings)),
        "</html>\n",
    ]
    write_text(path, "\n".join(parts))


def _text(words: str) -> str:
    """A file's name may hold anything, even bytes that are not UTF-8."""
    return escape(words.encode(errors="replace").decode())


def _table(table: Table) -> str:
    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = [row(table.columns, "th"), *(row(cells, "td") for cells in table.rows)]
    return "\n".join([f"<h2>{_text(table.title)}</h2>", "<table>", *rows, "</table>"])


def _plot(plot: Plot) -> str:
    picture = io.BytesIO()
    plot.figure.savefig(picture, format="png", dpi=100)
    source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    title = _text(plot.title)
    return f'<h2>{title}</h2>\n<p>{_text(plot.caption)}</p>\n<img alt="{title}" src="{source}">'


def write_figures(path: Path, findings: Findings) -> None:
    conditions = [
        {
            "structure": trial.condition.seed.where,
            "temperature": trial.condition.temperature,
            "pressure": trial.condition.pressure,
            "picoseconds": trial.picoseconds,
            "fault": trial.fault or None,
            "flagged": trial.flagged,
            "flagged_by_teacher": trial.flagged_by_teacher,
            "mean_pressure": trial.pressure,
            "mean_volume": trial.volume,
            "errors": asdict(Accuracy.of(trial.compared)),
        }
        for trial in findings.trials
    ]
    last = findings.history.rounds[-1]
    figures = {
        "problems": findings.problems(),
        "minutes": findings.history.seconds / 60,
        "frames": last.frames,
        "steps": last.steps,
        "errors": asdict(Accuracy.of(findings.compared)),
        "errors_when_strained": asdict(Accuracy.of(findings.strained)),
        "student_on_test": asdict(Accuracy.of(findings.student_on_test)),
        "teacher_on_test": asdict(Accuracy.of(findings.teacher_on_test)),
        "conditions": conditions,
        "student_speed": asdict(findings.student_speed),
        "teacher_speed": asdict(findings.teacher_speed),
    }
    write_text(path, json.dumps(figures, indent=1) + "\n")

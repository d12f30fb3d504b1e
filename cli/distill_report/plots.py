"""The findings as figures, each with its title and its caption."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...export.distill.checking.accuracy import Compared
from ...export.distill.checking.findings import Findings
from ...export.distill.checking.radial import RADII
from ...export.distill.checking.reference import ShortRun
from ...export.distill.checking.trials import Trial
from ..parity import Points, draw_parity

QUANTITIES = {"energy": "energy (eV/atom)", "force": "force (eV/Å)", "stress": "stress (GPa)"}
PANEL = 4.0, 3.3  # inches
LEGEND_WIDTH = 2.0

RADIAL_CAPTION = (
    "The thick curve is from the student's long run. The teacher is too slow for one, so it makes a short run from a "
    "state that an earlier student had reached. The student repeats that run, with the same start and the same "
    "random numbers. A gap between the two short runs is a difference between the models, until the runs drift apart. "
    "A gap that both have from the long run comes from their shortness."
)


class Plot(NamedTuple):
    title: str
    caption: str
    figure: Figure


def plots(findings: Findings) -> Iterator[Plot]:
    if compared := findings.compared + findings.strained:
        caption = "All conditions and any strained copies together, model-labelled by the teacher. None was trained on."
        yield Plot("Student against teacher", caption, _parity(compared, findings.elements))
    if findings.student_on_test:
        caption = f"The labels are those of {findings.job.test}. Their energies may have another zero."
        yield Plot("Student against the test data", caption, _parity(findings.student_on_test, findings.elements))
    if drawn := [trial for trial in findings.trials if trial.curves]:
        yield Plot("Radial distributions", RADIAL_CAPTION, _radial(findings, drawn))
    if any(each.errors for each in findings.history.rounds):
        caption = (
            "The error is that of the student with which each round began, on explored frames that were set aside."
        )
        yield Plot("Progress", caption, _progress(findings))


def _figure(n_rows: int, n_columns: int) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(PANEL[0] * n_columns, PANEL[1] * n_rows), layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False)


def _parity(compared: Sequence[Compared], elements: Sequence[str]) -> Figure:
    columns = [each.columns() for each in compared]
    present = [name for name in QUANTITIES if any(name in each for each in columns)]
    figure, (row,) = _figure(1, len(present))
    figure.set_figwidth(figure.get_figwidth() + LEGEND_WIDTH)
    for axes, name in zip(row, present, strict=True):
        points = Points(*np.hstack([each[name] for each in columns if name in each]))
        if name == "force":
            types = np.concatenate([each.sample.frame.types.repeat(3) for each in compared])
            points = points._replace(element=types.astype(np.int64), names=tuple(elements))
        draw_parity(axes, QUANTITIES[name], points)
        axes.set_ylabel("student")
    return figure


def _radial(findings: Findings, trials: Sequence[Trial]) -> Figure:
    figure, grid = _figure(len(trials), max(len(trial.curves) for trial in trials))
    figure.set_figwidth(figure.get_figwidth() + LEGEND_WIDTH)
    for row, trial in zip(grid, trials, strict=True):
        for axes, pair in zip(row, trial.curves, strict=False):
            _draw_radial(axes, trial, pair)
            axes.set_title(f"{pair} in {findings.title_of(trial)}", fontsize="medium", parse_math=False)
        row[len(trial.curves) - 1].legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        for axes in row[len(trial.curves) :]:
            axes.remove()
    return figure


def _draw_radial(axes: Axes, trial: Trial, pair: str) -> None:
    def draw_short(run: ShortRun | None, name: str, style: str) -> None:
        if run:
            length = run.steps * trial.condition.time_step / 1000
            axes.plot(RADII, run.curves[pair], style, lw=1, label=f"{name}, {length:.3g} ps")

    axes.plot(RADII, trial.curves[pair], "C0", lw=3, alpha=0.45, label=f"student, {trial.picoseconds:.3g} ps")
    draw_short(trial.teachers_run, "teacher", "k")
    draw_short(trial.repeated_run, "student from its start", "C1--")
    axes.set(xlabel="r (Å)", ylabel="g(r)" if trial.condition.seed.is_bulk else "neighbours per Å")
    beyond_bonds = trial.curves[pair][RADII > 1.7].max()
    if trial.curves[pair].max() > 5 * beyond_bonds > 0:  # the peak of a stiff bond would flatten all the rest
        axes.set_yscale("symlog", linthresh=float(np.ceil(beyond_bonds)), linscale=2)
    axes.set_ylim(bottom=0)


def _progress(findings: Findings) -> Figure:
    rounds = findings.history.rounds
    figure, ((error, frames, failures),) = _figure(1, 3)
    scored = [each for each in rounds if each.errors]
    minutes = [each.seconds / 60 for each in rounds]
    error.plot([each.seconds / 60 for each in scored], [1000 * (each.force_error() or 0) for each in scored], ".-")
    error.set(title="force RMSE (meV/Å)", yscale="log")
    frames.plot(minutes, [each.frames for each in rounds], ".-")
    frames.set(title="frames for training", ylim=(0, None))
    failures.plot(minutes, [each.failures for each in rounds], ".-", label="runs that went unstable")
    failures.plot(minutes, [each.refused for each in rounds], ".-", label="frames refused as nonsense")
    failures.set_title("in each round")
    failures.set_ylim(-0.1, max(failures.get_ylim()[1], 3))
    failures.legend(fontsize="small")
    for axes in figure.axes:
        axes.set_xlabel("minutes")
    return figure

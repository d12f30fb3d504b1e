"""Draws speed.svg from the table of performance.md."""

import runpy
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

HERE = Path(__file__).parent
read_tables = runpy.run_path(str(HERE.parent / "bench" / "table.py"))["read"]


def speed_rows() -> list:
    return [row for rows in read_tables().values() for row in rows if row.quantity == "µs per atom and step"]


def leading_number(cell: str) -> float:
    return float(cell.split()[0].replace(",", ""))


def draw() -> Figure:
    rows = speed_rows()[::-1]
    places = range(len(rows))
    figure = Figure(figsize=(7, 3.3), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="µs per atom and step in LAMMPS, on one CPU core")
    theirs = [leading_number(row.deepmd) for row in rows]
    ours = [leading_number(row.dpaot) for row in rows]
    axes.barh([place + 0.19 for place in places], theirs, 0.38, color="#b0b7bf", label="DeePMD-kit")
    bars = axes.barh([place - 0.19 for place in places], ours, 0.38, color="#1565c0", label="dpaot")
    axes.bar_label(bars, [row.ratio for row in rows], padding=3, fontsize=8)
    axes.set_yticks(places, [row.case.replace("`", "") for row in rows])
    axes.set_xlim(left=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    return figure


if __name__ == "__main__":
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dpaot"}):
        draw().savefig(HERE / "speed.svg", metadata={"Date": None, "Creator": None})

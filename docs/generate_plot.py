"""Draws speed.svg from the first table of performance.md."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

HERE = Path(__file__).parent


def speed_rows() -> list[dict[str, str]]:
    text = (HERE / "performance.md").read_text(encoding="utf-8")
    lines = text[text.index("| model |") :].partition("\n\n")[0].replace("`", "").splitlines()
    names, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(names, row, strict=True)) for row in rows]


def draw() -> Figure:
    rows = speed_rows()[::-1]
    figure = Figure(figsize=(7, 3.3), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="µs per atom and step in LAMMPS, on one CPU core")
    for side, shift, colour in (("DeePMD-kit", 0.19, "#b0b7bf"), ("dpaot", -0.19, "#1565c0")):
        times = [float(row[side].partition(" ")[0].replace(",", "")) for row in rows]
        bars = axes.barh([k + shift for k in range(len(rows))], times, 0.38, color=colour, label=side)
    axes.bar_label(bars, [f"{row['times as fast']} times as fast" for row in rows], padding=3, fontsize=8)
    axes.set_yticks(range(len(rows)), [row["model"] for row in rows])
    axes.set_xlim(left=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    return figure


if __name__ == "__main__":
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dpaot"}):
        draw().savefig(HERE / "speed.svg", metadata={"Date": None, "Creator": None})

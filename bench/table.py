"""The table at the end of docs/performance.md, which the benchmarks write."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from dpaot.runtime.host.files import write_text
from dpaot.runtime.host.machine import cpu_flags

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
HEADING = "## Figures\n"


class Row(NamedTuple):
    case: str
    quantity: str
    dpaot: str
    deepmd: str
    ratio: str
    target: str  # and whether it was met

    def line(self):
        return "| " + " | ".join(self) + " |"


def number(value):
    """Three digits, or a whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def verdict(value, at_least=None, at_most=None):
    if at_least is not None:
        return f"at least {number(at_least)}: {'met' if value >= at_least else '**missed**'}"
    if at_most is not None:
        return f"at most {number(at_most)}: {'met' if value <= at_most else '**missed**'}"
    return ""


def this_machine():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    vectors = "AVX-512" if "avx512f" in cpu_flags() else "AVX2" if "avx2" in cpu_flags() else "no wide vectors"
    return (
        f"Measured on {name[1] if name else platform.machine()} ({vectors}, {len(os.sched_getaffinity(0))} cores), "
        f"with torch {metadata.version('torch')}."
    )


def read(page=PAGE):
    """The line that names the machine, and the rows."""
    machine, _, table = page.read_text(encoding="utf-8").partition(HEADING)[2].strip().partition("\n\n")
    lines = table.splitlines()[2:]
    return machine, [Row(*(cell.strip() for cell in line.split("|")[1:-1])) for line in lines]


def write(rows, page=PAGE):
    method = page.read_text(encoding="utf-8").partition(HEADING)[0]
    header = Row("case", "quantity", "dpaot", "DeePMD-kit", "ratio", "target")
    lines = [header.line(), "|" + "---|" * len(header), *(row.line() for row in rows)]
    write_text(page, f"{method}{HEADING}\n{this_machine()}\n\n" + "\n".join(lines) + "\n")


def update(rows, page=PAGE):
    """Replaces these rows alone. Returns False, and writes nothing, if the others are from another machine."""
    machine, old = read(page)
    if old and machine != this_machine():
        return False
    write(list({(row.case, row.quantity): row for row in [*old, *rows]}.values()), page)
    return True

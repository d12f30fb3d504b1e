"""The tables at the end of docs/performance.md, one for each machine, which the benchmarks write."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import torch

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

    @property
    def key(self):
        return self.case, self.quantity

    @classmethod
    def parse(cls, line):
        return cls(*(cell.strip() for cell in line.split("|")[1:-1]))

    def line(self):
        return "| " + " | ".join(self) + " |"


HEADER = Row("case", "quantity", "dpaot", "DeePMD-kit", "ratio", "target")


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
    """Virtual machines hide a processor's full name, so its family and model tell generations apart."""
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    vectors = "AVX-512" if "avx512f" in cpu_flags() else "AVX2" if "avx2" in cpu_flags() else "no wide vectors"
    kind = f"family {facts.get('cpu family', 'unknown')}, model {facts.get('model', 'unknown')}"
    name = facts.get("model name", platform.machine())
    cores = len(os.sched_getaffinity(0))
    card = f" and {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return f"Measured on {name} ({vectors}, {cores} cores, {kind}){card}, with torch {metadata.version('torch')}."


def read(page=PAGE):
    """The rows, under the line that names their machine."""
    paragraphs = page.read_text(encoding="utf-8").partition(HEADING)[2].strip().split("\n\n")
    machines, tables = paragraphs[::2], paragraphs[1::2]
    return {
        machine: [Row.parse(line) for line in table.splitlines()[2:]]
        for machine, table in zip(machines, tables, strict=False)
    }


def write(tables, page=PAGE):
    paragraphs = [page.read_text(encoding="utf-8").partition(HEADING)[0] + HEADING.strip()]
    for machine, rows in sorted(tables.items(), key=lambda table: -len(table[1])):
        if rows:
            lines = [HEADER.line(), "|" + "---|" * len(HEADER), *(row.line() for row in rows)]
            paragraphs += [machine, "\n".join(lines)]
    write_text(page, "\n\n".join(paragraphs) + "\n")


def update(rows, page=PAGE):
    """Replaces these rows alone. Each figure stands once, under the machine that measured it last."""
    new = {row.key: row for row in rows}
    others = read(page)
    own = {row.key: row for row in others.pop(this_machine(), [])} | new
    kept = {machine: [row for row in old if row.key not in new] for machine, old in others.items()}
    write({this_machine(): list(own.values()), **kept}, page)

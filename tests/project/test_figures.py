"""The benchmarks write the tables of figures. The plot and the README repeat them."""

import re
import runpy
from types import SimpleNamespace

import pytest
from support import ROOT

table = SimpleNamespace(**runpy.run_path(str(ROOT / "bench" / "table.py")))


def speed_rows():
    return runpy.run_path(str(ROOT / "docs" / "generate_plot.py"))["speed_rows"]()


def row(case, ours):
    return table.Row(case, "seconds", ours, "", "", "")


def test_plot_is_current():
    drawn = re.findall(r">(\S+ times as fast)<", (ROOT / "docs" / "speed.svg").read_text(encoding="utf-8"))
    assert drawn
    assert drawn[::-1] == [each.ratio for each in speed_rows()], "run `make docs`"


def test_readme_repeats_the_table():
    section = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Speed")[2].partition("\n## ")[0]
    text = " ".join(section.replace("*", "").split())
    ratios = {each.case: each.ratio.split()[0] for each in speed_rows()}
    assert f"{ratios.pop('`se_e2_a`, float32')} times as fast in float32" in text
    assert f"{ratios.pop('`se_e2_a`, float64')} times in float64" in text
    assert f"without attention {ratios.pop('DPA-1')} times" in text
    others = sorted(ratios.values(), key=float)
    assert f"others run {others[0]} to {others[-1]} times" in text

    tables = table.read()
    figures = {each.key: each.dpaot for rows in tables.values() for each in rows}
    assert f"take {figures['1,003,200 atoms', 'peak MB in LAMMPS']} MB" in text
    [machine] = [machine for machine, rows in tables.items() if set(rows) & set(speed_rows())]
    processor, vectors = re.match(r"Measured on (.*) \((.*?),", machine).groups()
    assert f"{processor} with {vectors}" in text


@pytest.mark.parametrize(
    ("value", "target", "words"),
    [
        (25, {"at_least": 25}, "at least 25: met"),
        (24.9, {"at_least": 25}, "at least 25: **missed**"),
        (0.4, {"at_most": 0.5}, "at most 0.5: met"),
        (3001, {"at_most": 3000}, "at most 3,000: **missed**"),
        (1, {}, ""),
    ],
)
def test_verdict(value, target, words):
    assert table.verdict(value, **target) == words


def test_a_benchmark_replaces_its_own_rows_alone(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(f"The method.\n\n{table.HEADING}")
    table.update([row("first", "1"), row("second", "2")], page)
    table.update([row("first", "3")], page)
    assert table.read(page) == {table.this_machine(): [row("first", "3"), row("second", "2")]}
    assert page.read_text().startswith("The method.\n")


def test_a_figure_stands_once_under_its_own_machine(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(table.HEADING)
    elsewhere = "Measured on an abacus."
    table.write({elsewhere: [row("first", "1"), row("second", "2")]}, page)
    table.update([row("second", "3")], page)
    assert table.read(page) == {table.this_machine(): [row("second", "3")], elsewhere: [row("first", "1")]}
    table.update([row("first", "4")], page)
    assert table.read(page) == {table.this_machine(): [row("second", "3"), row("first", "4")]}

import statistics

import pytest
import table
from harness import WATER_MODEL, exported

ROWS = pytest.StashKey[list[table.Row]]()
FINDINGS = []


class Clock:
    """pytest-benchmark's timer. It advances by the times that the programs report, which leave out their start."""

    def __init__(self):
        self.now = 0.0
        self.__name__ = "reported"

    def __call__(self):
        return self.now


def pytest_addoption(parser):
    parser.addoption("--new-table", action="store_true", help="empty the tables of docs/performance.md first")


def pytest_sessionstart(session):
    if session.config.getoption("--new-table"):
        table.write({})


@pytest.fixture(scope="session")
def fused_water(tmp_path_factory):
    return exported(WATER_MODEL, "water", "fused", tmp_path_factory.mktemp("model"))


@pytest.fixture
def note(benchmark):
    """note(name, value) adds a detail to the summary and to --benchmark-json."""

    def add(name, value):
        benchmark.extra_info[name] = value
        FINDINGS.append(f"{benchmark.name}: {name}: {table.number(value) if isinstance(value, float) else value}")

    return add


@pytest.fixture
def report(request, note):
    """Adds a row to the summary and, if the benchmark passes, to docs/performance.md.

    `ratio` is a number and its words. A target applies to the ratio if there is one, and else to our figure.
    """

    def add(case, quantity, ours, theirs=None, ratio=None, form="", **target):
        row = table.Row(
            case,
            quantity,
            table.number(ours),
            "" if theirs is None else table.number(theirs) + f" ({form})" * bool(form),
            "" if ratio is None else f"{table.number(ratio[0])} {ratio[1]}",
            table.verdict(ours if ratio is None else ratio[0], **target),
        )
        request.node.stash.setdefault(ROWS, []).append(row)
        note(f"{case}: {quantity}", "; ".join(filter(None, [row.dpaot, row.deepmd, row.ratio, row.target])))

    return add


@pytest.fixture
def rounds(benchmark):
    """rounds(n, ours, *others) runs each function in turn, n times, and returns the median of each.

    The functions return seconds. The table of pytest-benchmark shows those of the first.
    """
    clock = benchmark._timer = Clock()

    def run(count, *functions):
        results = []

        def one_round():
            results.append([function() for function in functions])
            clock.now += results[-1][0]

        benchmark.pedantic(one_round, rounds=count)
        return [statistics.median(column) for column in zip(*results, strict=True)]

    return run


def pytest_runtest_makereport(item, call):
    rows = item.stash.get(ROWS, [])
    if call.when == "call" and call.excinfo is None and rows:
        table.update(rows)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("findings")
    for line in FINDINGS:
        terminalreporter.line(line)

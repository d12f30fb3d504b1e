import statistics

import pytest
from harness import WATER_MODEL, exported

FINDINGS = []


class Clock:
    """pytest-benchmark's timer. It advances by the times that the programs report, which leave out their start."""

    def __init__(self):
        self.now = 0.0
        self.__name__ = "reported"

    def __call__(self):
        return self.now


@pytest.fixture(scope="session")
def fused_water(tmp_path_factory):
    return exported(WATER_MODEL, "water", "fused", tmp_path_factory.mktemp("model"))


@pytest.fixture
def report(benchmark):
    """report(name, value) adds a figure to the summary and to --benchmark-json."""

    def add(name, value):
        benchmark.extra_info[name] = value
        FINDINGS.append(
            f"{benchmark.name}: {name}: {value:.4g}"
            if isinstance(value, float)
            else f"{benchmark.name}: {name}: {value}"
        )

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


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("findings")
    for line in FINDINGS:
        terminalreporter.line(line)

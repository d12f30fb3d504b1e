"""The models and backends under test. A new descriptor or backend joins every suite by a row here."""

from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class Case:
    name: str
    backends: tuple[str, ...] = ("eager", "fused", "aoti")
    compiled_in_ci: bool = False  # one case for each descriptor; `make test-full` compiles them all
    smooth: bool = True  # False where the cap binds
    jumps_at_cutoff: bool = False
    parameters: bool = False
    message_passing: bool = False
    tensor: bool = False


CASES = (
    Case("se_e2_a", compiled_in_ci=True),
    Case("se_e2_a.pth"),
    Case("se_e2_a_overflow", smooth=False),
    Case("se_e2_a_fparam_aparam", parameters=True),
    Case("se_e2_a_one_side_excluded", jumps_at_cutoff=True),
    Case("dipole", ("eager", "aoti"), tensor=True),
    Case("polar", ("eager", "aoti"), tensor=True),
)

# The largest error against DeePMD-kit in float64. That of fused is the default tolerance of export.
TOLERANCE = {"eager": 1e-10, "aoti": 1e-10, "fused": 1e-6}


def rows(keep=lambda case: True, eager=True):
    """(case, backend) for pytest.mark.parametrize."""
    found = []
    for case in filter(keep, CASES):
        for backend in case.backends:
            marks = [pytest.mark.compiles] if backend == "aoti" else []
            marks += [pytest.mark.full] if backend == "aoti" and not case.compiled_in_ci else []
            if eager or backend != "eager":
                found.append(pytest.param(case, backend, marks=marks, id=f"{case.name}-{backend}"))
    return found

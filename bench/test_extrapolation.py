"""What the extrapolation grade costs: LAMMPS's default sampling, and the grades of all atoms."""

import re
import time

import pytest
from harness import OURS, WATER_MODEL, data, water, water_script

from dpaot.runtime import Runtime


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graded")
    options = "--programs", "fused", "--data", data("water")
    OURS.run("dp-export", WATER_MODEL, "-o", "water.dpaot", *options, folder=folder)
    return folder / "water.dpaot"


@pytest.mark.parametrize(("copies", "steps"), [((1, 1, 1), 5000), ((3, 3, 3), 400)], ids=["192", "5184"])
def test_default_sampling(graded, tmp_path, rounds, report, copies, steps):
    """Whole runs differ by more than 2% from noise alone. So this compares, within each run, the time of the fixes,
    which has that of the samples, with all the rest.
    """

    def share_of_fixes(options):
        (tmp_path / "in.lammps").write_text(water_script(f"{graded} {options}", copies) + f"run {steps}\n")
        output = OURS.run("lmp", "-in", "in.lammps", "-log", "none", folder=tmp_path, timed=True)
        assert ("sampled atoms" in output) == (options == "")
        # This model can pull two O together within some ps, and the grade rightly warns of that.
        assert output.count("WARNING") == output.count("unlike the training data")
        whole, of_fixes = (float(re.search(rf"{start} (\S+)", output)[1]) for start in ("Loop time of", r"Modify +\|"))
        return of_fixes / (whole - of_fixes)

    sampled, plain = rounds(3, lambda: share_of_fixes(""), lambda: share_of_fixes("extrapolation off"))
    case = f"sampling the extrapolation grade, {192 * copies[0] ** 3:,} atoms"
    report(case, "% added to a run of `fused`", 100 * (sampled - plain), at_most=2)


def test_all_atoms(graded, rounds, report):
    runtime, frame = Runtime(graded, threads=1), water((2, 2, 2))
    runtime.evaluate(*frame, extrapolation=True)

    def per_atom(extrapolation):
        start = time.perf_counter()
        runtime.evaluate(*frame, extrapolation=extrapolation)
        return (time.perf_counter() - start) / len(frame[0])

    with_grades, plain = rounds(15, lambda: per_atom(True), lambda: per_atom(False))
    ratio = with_grades / plain, "times the forces alone"
    report(
        "`se_e2_a` with the extrapolation grade of every atom", "µs per atom in Python", 1e6 * with_grades, ratio=ratio
    )

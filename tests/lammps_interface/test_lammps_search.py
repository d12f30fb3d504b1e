"""The engine's own search among the atoms and ghosts of LAMMPS, and the cases in which it takes LAMMPS's list."""

import numpy as np
import pytest
from lammps_support import lammps_succeeds, setup_lines
from support import assert_close, random_frame

pytestmark = pytest.mark.slow
FRAME = random_frame(0, n=60, side=10)
OWN = ["pair_style deepmd MODEL", "pair_coeff * * O H"]


def run(folder, model, lines, ranks=1):
    return lammps_succeeds(folder, [line.replace("MODEL", str(model)) for line in lines], ranks)


def has_list(output):
    """For each run."""
    return ["FullNghs" in summary for summary in output.split("Loop time")[1:]]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (OWN, False),
        ([f"{OWN[0]} neighbors lammps", OWN[1]], True),
        ([*OWN, "neigh_modify exclude type 1 1"], True),
        (["pair_style hybrid/overlay deepmd MODEL", "pair_coeff * * deepmd O H"], True),
        ([*OWN, "fix w all widom 1 1 1 1 300"], True),
    ],
    ids=["plain", "by keyword", "exclusion", "hybrid", "fix that excludes"],
)
def test_lammps_builds_a_list_only_where_it_is_needed(artefact, tmp_path, lines, expected):
    output = run(tmp_path, artefact("se_e2_a", "fused"), [*setup_lines(*FRAME, 2)[0], *lines, "run 0"])
    assert has_list(output) == [expected]


@pytest.mark.parametrize(
    ("bond_types", "special", "expected"), [(0, "0 0 0", False), (1, "1 1 1", False), (1, "0 1 1", True)]
)
def test_molecular_atoms_need_a_list_only_if_bonds_may_hide_pairs(artefact, tmp_path, bond_types, special, expected):
    setup = [line.replace("2 box", f"2 box bond/types {bond_types}") for line in setup_lines(*FRAME, 2)[0]]
    lines = ["atom_style full", *setup, *OWN, f"special_bonds lj/coul {special}", "run 0"]
    assert has_list(run(tmp_path, artefact("se_e2_a", "fused"), lines)) == [expected]


@pytest.mark.parametrize(("case", "kind", "ranks"), [("se_e2_a", "fused", 1), ("dpa4_mini", "native", 2)])
def test_both_lists_give_one_trajectory(artefact, tmp_path, case, kind, ranks):
    """The atoms go past the engine's skin well before LAMMPS exchanges them. An exclusion comes and goes."""
    ends = []
    for neighbors in ("auto", "lammps"):
        lines = [*setup_lines(*FRAME, 2)[0], f"{OWN[0]} neighbors {neighbors}", OWN[1], "neighbor 3 bin"]
        lines += ["velocity all create 1e5 1 loop geom", "fix 1 all nve", "run 12"]
        lines += ["neigh_modify exclude type 1 1", "run 1", "neigh_modify exclude none", "run 2"]
        lines += ["write_dump all custom end id xu yu zu fx fy fz modify sort id format float %.17g"]
        output = run(tmp_path, artefact(case, kind), lines, ranks)
        assert has_list(output) == [neighbors == "lammps", True, neighbors == "lammps"]
        ends.append(np.loadtxt(tmp_path / "end", skiprows=9))
    assert_close(*ends, atol=1e-8)

"""Runs real LAMMPS on frames, and reads back what it computed."""

import os
import re
from importlib.util import find_spec

import numpy as np
import pytest
from ase.cell import Cell
from support import spawn

NKTV2P = {"metal": 1.6021765e6, "real": 68568.415}
OWN_BUILD = os.environ.get("DPAOT_TEST_LAMMPS")  # the `lmp` that `make test-lammps` has built from source
PROGRAM = [OWN_BUILD] if OWN_BUILD else ["dp", "lmp"]
on_ranks = pytest.mark.parametrize("ranks", [1, 2])
needs_lammps = pytest.mark.skipif(not find_spec("lammps"), reason="needs the lammps extra")
needs_wheel = pytest.mark.skipif(bool(OWN_BUILD), reason="it is about the wheel of LAMMPS")


def setup_lines(coords, types, box, n_types, units="metal"):
    """Commands that create the frame, and the rotation R that LAMMPS's cell needs: x' = x R."""
    if box is None:
        rotation, low, high = np.eye(3), np.min(coords) - 20, np.max(coords) + 20
        region, boundary = f"block {f'{low} {high} ' * 3}", "f f f"
    else:
        cell, rotation = Cell(box).standard_form()
        rotation = rotation.T
        coords = (coords @ np.linalg.inv(box)) % 1 @ cell.array
        (x, _, _), (xy, y, _), (xz, yz, z) = cell.array.tolist()
        bounds, boundary = f"0 {x!r} 0 {y!r} 0 {z!r}", "p p p"
        region = f"prism {bounds} {xy!r} {xz!r} {yz!r}" if xy or xz or yz else f"block {bounds}"
    lines = [f"units {units}", f"boundary {boundary}", f"region box {region}", f"create_box {n_types} box", "mass * 12"]
    for t, position in zip(types, np.asarray(coords, dtype=float).tolist(), strict=True):
        lines.append(f"create_atoms {t + 1} single {' '.join(map(repr, position))} remap yes units box")
    return lines, rotation


def measure_lines(name):
    return [
        "compute pe all pe/atom",
        "compute w all centroid/stress/atom NULL virial",
        "compute p all pressure NULL virial",
        "thermo_style custom step pe c_p[*]",
        f"dump d all custom 1 {name}.dump id fx fy fz c_pe c_w[*]",
        "dump_modify d sort id format float %.17g",
        "run 0",
        f'print "$(pe:%.17g) {" ".join(f"$(c_p[{k}]*vol:%.17g)" for k in range(1, 7))}" file {name}.total',
    ]


def read_results(folder, name, rotation, units="metal"):
    """In the frame's own axes, and with `Runtime`'s conventions."""
    table = np.loadtxt(folder / f"{name}.dump", skiprows=9, ndmin=2)
    energy, *pressure = np.loadtxt(folder / f"{name}.total")
    virial = np.array(pressure)[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]] / NKTV2P[units]
    atom_virial = -table[:, 5:][:, [[0, 6, 7], [3, 1, 8], [4, 5, 2]]] / NKTV2P[units]
    return {
        "energy": energy,
        "forces": table[:, 1:4] @ rotation.T,
        "atom_energy": table[:, 4],
        "virial": rotation @ virial @ rotation.T,
        "atom_virial": rotation @ atom_virial @ rotation.T,
    }


def lammps(folder, lines, ranks=1, program=PROGRAM, **variables):
    (folder / "in.lmp").write_text("\n".join(lines) + "\n")
    launcher = ["mpirun", "-n", ranks] if ranks > 1 else []
    done = spawn(*launcher, *program, "-in", "in.lmp", "-log", "none", cwd=folder, timeout=300, **variables)
    done.stdout = re.sub(r"Created 1 atoms\n.*\n.*\n", "", done.stdout)  # it would bury a fault
    return done


def lammps_succeeds(folder, lines, ranks=1, **keywords):
    """Returns the output."""
    done = lammps(folder, lines, ranks, **keywords)
    assert done.returncode == 0, done.stdout
    return done.stdout


def single_point(folder, frame, pair_lines, n_types=2, ranks=1, units="metal", **keywords):
    lines, rotation = setup_lines(*frame, n_types, units)
    output = lammps_succeeds(folder, lines + pair_lines + measure_lines("frame"), ranks, **keywords)
    return read_results(folder, "frame", rotation, units) | {"output": output}

"""The start of training on a large LMDB data set."""

import json
import os

import numpy as np
import pytest
from ase.data import chemical_symbols
from harness import OURS, example_input, training_rows
from lmdb_support import packed_array, write_records

N_FRAMES = int(os.environ.get("DPAOT_BENCH_FRAMES", 1_000_000))
ELEMENTS = chemical_symbols[1:90]
LATTICE = 2.5 * np.indices((4, 4, 4)).reshape(3, -1).T  # Angstrom


def crystals(sizes):
    """Shaken sites of a lattice, with up to four elements each. One in ten has no virial."""
    random = np.random.default_rng(0)
    cell = packed_array(10.0 * np.eye(3))
    for k, n_atoms in enumerate(sizes):
        elements = random.integers(len(ELEMENTS), size=4, dtype=np.int32)
        noise = 0.1 * random.standard_normal((2 * n_atoms + 3, 3))
        types = np.resize(elements, n_atoms)
        record = {
            "atom_types": packed_array(types),
            "coords": packed_array(LATTICE[:n_atoms] + noise[:n_atoms]),
            "cells": cell,
            "energies": packed_array(-0.1 * types.sum()),
            "forces": packed_array(noise[n_atoms:-3]),
        }
        yield record | ({"virials": packed_array(noise[-3:])} if k % 10 else {})


@pytest.mark.parametrize("has_sizes", [True, False], ids=["with_frame_nlocs", "without_frame_nlocs"])
def test_start_with_a_million_frames(tmp_path, rounds, report, has_sizes):
    """2 to 40 atoms of 89 elements, in about 2 GB. The file was just written, so it is read from the page cache."""
    sizes = np.random.default_rng(1).integers(2, 41, N_FRAMES).tolist()
    path = tmp_path / "crystals.lmdb"
    write_records(path, crystals(sizes), type_map=ELEMENTS, frame_nlocs=sizes if has_sizes else None)
    data = {"systems": str(path), "batch_size": "mix:256"}
    document = example_input("dpa1", tmp_path, numb_steps=1, training_data=data, validation_data=None)
    document["model"]["type_map"] = ELEMENTS
    document["loss"] |= {"start_pref_v": 0.02, "limit_pref_v": 1}
    (tmp_path / "input.json").write_text(json.dumps(document))
    memory = []

    def start():
        times, megabytes = training_rows(OURS, tmp_path, timed=False)
        memory.append(megabytes)
        return times[1]

    (seconds,) = rounds(1, start)
    (path / "data.mdb").unlink()  # pytest keeps its folders
    case = f"training on {N_FRAMES:,} frames in LMDB, {'with' if has_sizes else 'without'} `frame_nlocs`"
    report(case, "seconds to the end of step 1", seconds, at_most=60)
    report(case, "peak MB", max(memory), at_most=1000)

"""Every data format gives the same frames; faults name their file and frame."""

import gzip
import os
import re

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms
from data_support import NAMES, labelled, system_frames, tree_of, write_hdf5, write_tree, write_xyz, xyz_text
from support import assert_close, random_frame

from dpaot.model.data import Request, Sample, graphs, open_systems
from dpaot.model.data.survey import every_sample
from dpaot.model.graph.prepare import Prepare
from dpaot.runtime.arguments import to_frames
from dpaot.runtime.declarations import ENERGY_OUTPUTS, NeighborList
from dpaot.runtime.info import ModelInfo

REQUEST = Request(NAMES, 3.5, ("energy", "force", "virial"))
FRAMES = system_frames(4)


def read(path, request=REQUEST):
    return list(every_sample(open_systems([path], request)))


def assert_holds(path, frames=FRAMES):
    for sample, frame in zip(read(path), frames, strict=True):
        assert np.array_equal(sample.frame.types, frame["types"])
        assert_close(sample.frame.coords, frame["coord"], atol=1e-12)
        assert sample.frame.pbc == (frame["box"] is not None,) * 3
        if frame["box"] is not None:
            assert_close(sample.frame.box, frame["box"], atol=1e-12)
        assert set(sample.labels) == set(REQUEST.labels) & set(frame)
        for name, value in sample.labels.items():
            assert_close(value.ravel(), np.ravel(frame[name]), atol=1e-12)


def test_npy_raw_and_hdf5(tmp_path):
    tree = tree_of(FRAMES, sets=3)
    assert_holds(write_tree(tmp_path / "npy", tree))
    raw = {name.removeprefix("set.000/").replace(".npy", ".raw"): value for name, value in tree_of(FRAMES).items()}
    assert_holds(write_tree(tmp_path / "raw", raw))
    assert_holds(write_hdf5(tmp_path / "data.hdf5", "deep/group", tree))
    molecules = system_frames(2, n=3, periodic=False)
    assert_holds(write_hdf5(tmp_path / "data.hdf5", "open", tree_of(molecules)), molecules)
    assert_holds(tmp_path / "data.hdf5", FRAMES + molecules)
    assert_holds(tmp_path, FRAMES * 2)  # searched recursively


def test_types_map_by_name(tmp_path):
    tree = tree_of(FRAMES) | {"type_map.raw": ["H", "O"], "type.raw": 1 - FRAMES[0]["types"]}
    assert_holds(write_tree(tmp_path, tree))
    (tmp_path / "type_map.raw").write_bytes(b"\xef\xbb\xbfH\r\nO\r\n\r\n")
    assert_holds(tmp_path)
    (tmp_path / "type_map.raw").unlink()
    assert np.array_equal(read(tmp_path)[0].frame.types, 1 - FRAMES[0]["types"])


def test_mixed_type_with_padding(tmp_path):
    real = np.array([[1, 0, 0, -1, 1, -1, 0, 0]] * 3 + [[0] * 8])
    tree = tree_of(FRAMES) | {"type.raw": [0] * 8, "type_map.raw": ["H", "O"], "set.000/real_atom_types.npy": real}
    tree["set.000/force.npy"][0, 9] = np.nan  # of a virtual atom
    samples = read(write_tree(tmp_path, tree))
    assert [sample.frame.types.tolist() for sample in samples] == np.where(real < 0, -1, 1 - real).tolist()
    assert not samples[0].labels["force"][3].any()


def test_one_frame_without_a_frame_axis(tmp_path):
    tree = {name: value[0] if name.endswith(".npy") else value for name, value in tree_of(FRAMES[:1]).items()}
    assert_holds(write_tree(tmp_path, tree), FRAMES[:1])


@pytest.mark.parametrize("stem", ["atomic_dipole", "atom_dipole", "dipole"])
@pytest.mark.parametrize("all_rows", [True, False])
def test_spellings_and_widths_of_atomic_tensors(tmp_path, stem, all_rows):
    oxygen = FRAMES[0]["types"] == 0
    label = np.random.default_rng(0).normal(size=(4, 8, 3)) * oxygen[:, None]
    stored = (label if all_rows else label[:, oxygen]).reshape(4, -1)
    write_tree(tmp_path, tree_of(FRAMES) | {f"set.000/{stem}.npy": stored})
    samples = read(tmp_path, Request(NAMES, 3.5, ("dipole", "atomic_dipole"), unlabelled_types=[1]))
    assert all(list(sample.labels) == ["atomic_dipole"] for sample in samples)
    assert np.array_equal([sample.labels["atomic_dipole"] for sample in samples], label)


def test_large_sets_stay_on_disk_with_few_files_open(tmp_path):
    tree = tree_of(FRAMES * 30)
    for k in range(100):
        write_tree(tmp_path / str(k), tree)
    before = len(os.listdir("/proc/self/fd"))
    systems = open_systems([tmp_path], REQUEST)
    with open(tmp_path / "0/set.000/coord.npy", "r+b") as file:  # a loaded copy would not see this
        file.seek(-8, os.SEEK_END)
        file.write(np.float64(1.25).tobytes())
    last = [system.sample(119).frame.coords[-1, -1] for system in systems]
    assert last[:2] == [1.25, FRAMES[3]["coord"][-1, -1]]
    assert len(os.listdir("/proc/self/fd")) - before <= 50


def as_stress(match, voigt):
    frame = next(f for f in FRAMES if np.allclose(np.ravel(f["virial"]), np.array(match[1].split(), float)))
    stress = (-frame["virial"] / np.linalg.det(frame["box"])).ravel()
    return f'Stress="{" ".join(map(repr, (stress[[0, 4, 8, 5, 2, 1]] if voigt else stress).tolist()))}"'


SPELLINGS = {
    "plain": lambda text: text,
    "force": lambda text: text.replace("forces", "force"),
    "upper case": str.upper,
    "lower case": str.lower,
    "CRLF and a byte order mark": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n8\n", "\n\n  \n8\n") + "\n\n",
    "spaces and tabs": lambda text: text.replace("=", " = ").replace("\nO ", "\n  O\t"),
    "prefixes": lambda text: text.replace("energy", "REF_energy").replace("forces", "REF_forces"),
    "other entries": lambda text: text.replace("energy=", 'note="a \\" energy=1" flag free_energy=2 energy='),
    "atomic numbers": lambda text: text.replace("species:S", "Z:I").replace("\nO ", "\n8 ").replace("\nH ", "\n1 "),
    "stress": lambda text: re.sub(r'virial="(.*?)"', lambda match: as_stress(match, False), text),
    "Voigt stress": lambda text: re.sub(r'virial="(.*?)"', lambda match: as_stress(match, True), text),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_extxyz_as_people_write_it(tmp_path, name):
    (tmp_path / "data.xyz").write_bytes(SPELLINGS[name](xyz_text(FRAMES)).encode())
    assert_holds(tmp_path / "data.xyz")


def test_extxyz_of_mixed_sizes_and_labels(tmp_path):
    frames = [labelled(0, 5), labelled(1, 1, periodic=False), labelled(2, 9)]
    del frames[1]["virial"], frames[2]["energy"], frames[2]["force"]
    assert_holds(write_xyz(tmp_path / "data.extxyz", frames), frames)
    (tmp_path / "data.xyz.gz").write_bytes(gzip.compress(xyz_text(frames).encode()))
    assert_holds(tmp_path / "data.xyz.gz", frames)


@pytest.mark.parametrize("name", ["data.traj", "data.db", "by_ase.xyz"])
def test_files_that_ase_writes(tmp_path, name):
    images = []
    for frame in FRAMES:
        atoms = Atoms([NAMES[t] for t in frame["types"]], frame["coord"], cell=frame["box"], pbc=True)
        stress = (-frame["virial"] / atoms.get_volume()).ravel()[[0, 4, 8, 5, 2, 1]]
        atoms.constraints = [FixAtoms([0])] if name == "data.traj" else []
        atoms.calc = SinglePointCalculator(atoms, energy=frame["energy"], forces=frame["force"], stress=stress)
        images.append(atoms)
    ase.io.write(tmp_path / name, images)
    for sample, frame in zip(read(tmp_path / name), FRAMES, strict=True):
        for label in REQUEST.labels:
            assert_close(sample.labels[label].ravel(), np.ravel(frame[label]), atol=1e-7)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: text.rindex("\nH")], "frame 3: the file ends after"),
        (lambda text: text.replace("\n8\n", "\neight\n", 1), "frame 1: expected the number of atoms"),
        (lambda text: text.replace(":forces:R:3", ""), "frame 0: the line of atom 0 has 7 columns"),
        (lambda text: text.replace("\nH ", "\nXe ", 1), "frame 0: the element Xe is not in"),
        (lambda text: re.sub(r"energy=\S+", "energy=nan", text), "frame 0: energy is not finite"),
        (lambda text: re.sub(r"energy=\S+", "energy=low", text), "frame 0: energy holds something that is not"),
        (lambda text: re.sub(r'virial=".*?"', 'virial="1 2 3 4 5 6"', text), "order is ambiguous"),
        (lambda text: re.sub(r'Lattice=".*?"', 'pbc="T T T"', text), "frame 0: the cell is flat"),
        (lambda text: "", "holds no frames"),
    ],
)
def test_faults_in_extxyz(tmp_path, damage, message):
    (tmp_path / "data.xyz").write_text(damage(xyz_text(FRAMES)))
    with pytest.raises(ValueError, match=f"data.xyz.*{message}"):
        read(tmp_path / "data.xyz")


def edges_of(batch, prepare):
    inputs, _ = prepare(*batch.edges)
    center, neighbor, vec = (inputs[name].numpy() for name in ("center", "neighbor", "vec"))
    assert (np.diff(center) >= 0).all()
    table = np.column_stack([batch.frame.numpy()[center], center, neighbor, vec])
    return table[np.lexsort(table.round(6).T)]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dense", "nv"])
@pytest.mark.parametrize("excluded", [[], [(0, 1)]])
def test_graph_builders_agree(method, excluded):
    info = ModelInfo(NAMES, 4.0, "", "float64", (), ENERGY_OUTPUTS, ())
    coords, types, box = random_frame(0, n=12, side=5)
    padded = np.where(np.arange(12) % 5 == 1, -1, types)
    calls = [
        (np.stack([coords, 1.1 * coords + 40]).reshape(2, -1), np.stack([types, padded]), box.reshape(1, 9), None),
        (coords - 30, types, None, None),
        (coords[:2], types[:2], 0.35 * box[::-1], None),  # left-handed, and smaller than the cutoff
        (coords * [1, 1, 3], types, box * [[1], [1], [0]], (True, True, False)),
        (coords, types, box, (False, True, False)),
        (coords[:1], [-1], box, None),
        (coords[:1], [0], None, None),
    ]
    samples = [Sample(frame, {}, "") for call in calls for frame in to_frames(info, *call, {})[0]]
    prepare = Prepare([NeighborList("edges", 4.0, exclusions=excluded)], [], 2)
    large = [Sample(to_frames(info, *random_frame(1, n=1100, side=24), None, {})[0][0], {}, "")]
    for chosen in (samples, samples[-1:], samples[-2:-1], samples + large):
        found, expected = (graphs.GraphBuilder(m, 4.0, torch.device("cpu"))(chosen) for m in (method, "vesin"))
        found, expected = edges_of(found, prepare), edges_of(expected, prepare)
        assert found.shape == expected.shape
        if len(expected):
            assert_close(found, expected, atol=1e-10)
    assert len(expected) > 10_000

    samples[0].frame.coords[3] = samples[0].frame.coords[5]
    with pytest.raises(ValueError, match="atoms 3 and 5 are coincident"):
        graphs.GraphBuilder(method, 4.0, torch.device("cpu"))(samples)


def test_choice_of_graph_method(monkeypatch):
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    assert [graphs.resolve_method("auto", device) for device in (cpu, gpu)] == ["vesin", "nv"]
    monkeypatch.setattr(graphs, "find_spec", lambda name: None)
    with pytest.warns(RuntimeWarning, match="pip install nvalchemi-toolkit-ops"):
        assert graphs.resolve_method("auto", gpu) == "vesin"
    with pytest.raises(ValueError, match="pip install nvalchemi-toolkit-ops"):
        graphs.resolve_method("nv", cpu)

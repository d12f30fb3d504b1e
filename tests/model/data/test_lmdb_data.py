"""LMDB data sets: what is read, how it is cut into batches, and the commands on it."""

import collections
import os
import pickle
import re
from dataclasses import replace
from pathlib import Path

import lmdb
import numpy as np
import pytest
from data_support import NAMES, curve, labelled, train, training_input, weights, with_changes, write_xyz
from lmdb_support import packed_array, record_of, write_lmdb, write_records
from support import assert_close, command, example_input, model_file

from dpaot.model import load
from dpaot.model.data import Request, open_systems
from dpaot.model.data.lmdb import database
from dpaot.model.data.survey import every_sample
from dpaot.model.training import sampler as sampling
from dpaot.model.training.inputs.config import DataConfig
from dpaot.model.training.sampler import Dataset, Sampler
from dpaot.runtime.declarations import Input

REQUEST = Request(NAMES, 3.5, ("energy", "force", "virial"))
SIZES = [3] * 7 + [4] * 5 + [6] * 9 + [10] * 4
WITHOUT_VIRIAL = (0, 1, 8, 13, 14, 15)
FRAMES = [labelled(k, n, periodic=k != 1) for k, n in enumerate(SIZES)]
for k in WITHOUT_VIRIAL:
    del FRAMES[k]["virial"]

pytestmark = pytest.mark.usefixtures("here")


def read(path, request=REQUEST):
    return list(every_sample(open_systems([path], request)))


def assert_holds(samples, frames):
    for sample, frame in zip(samples, frames, strict=True):
        assert np.array_equal(sample.frame.coords, frame["coord"])
        assert np.array_equal(sample.frame.types, frame["types"])
        assert np.array_equal(sample.frame.box, frame["box"])
        assert sample.frame.pbc == (frame["box"] is not None,) * 3
        expected = {name: np.ravel(frame[name]).tolist() for name in REQUEST.labels if name in frame}
        assert {name: np.ravel(values).tolist() for name, values in sample.labels.items()} == expected


def dataset(*paths, **options):
    return Dataset(open_systems(paths, REQUEST), DataConfig(systems=["unused"], **options), "data")


def one_pass(sampler):
    return [[k for _, k in sampler.draw()] for _ in range(sampler.batches_per_epoch(1))]


@pytest.mark.parametrize(
    ("name", "path", "options"),
    [
        ("a.lmdb", "a.lmdb", {"frame_nlocs": SIZES}),
        ("a.lmdb", "a.lmdb/data.mdb", {"type_map": None}),
        ("a.lmdb", ".", {"frame_idx_fmt": "d"}),
        ("a.lmdb", "a.lmdb", {"subdir": False, "frame_idx_fmt": None}),
        ("données", "données/", {}),
    ],
)
def test_frames_are_read_as_written(name, path, options):
    write_lmdb(name, FRAMES, **options)
    before = sorted(Path().rglob("*"))
    (system,) = open_systems([path], REQUEST)
    assert_holds(every_sample([system]), FRAMES)
    assert system.sizes.tolist() == SIZES
    assert np.flatnonzero(~system.has["virial"]).tolist() == list(WITHOUT_VIRIAL)
    assert sorted(Path().rglob("*")) == before  # no lock file


def test_other_spellings_of_a_record():
    frame, record = FRAMES[1], record_of(FRAMES[1])
    variants = [
        record | {"cells": packed_array(np.zeros((3, 3)))},
        record | {"energies": frame["energy"], "atom_names": NAMES, "orig": "anything"},
        record | {"coords": {b"type": b">f8", b"data": frame["coord"].astype(">f8").tobytes(), b"nd": True}},
        record | {"virials": packed_array(np.ones((3, 3))), "find_virial": 0.0, "find_force": packed_array(1.0)},
        record | {"virials": None, "dipole": "broken, but not asked for"},
        {{"coords": "coord", "forces": "force"}.get(key, key): value for key, value in record.items()},
    ]
    assert_holds(read(write_records("a.lmdb", variants)), [frame] * len(variants))


def test_types_map_by_name_and_inputs_by_declaration():
    frame = labelled(0, 3, types=[0, 1, -1]) | {"fparam": [2.0], "aparam": [[1.0], [2], [3]]}
    path = write_lmdb("a.lmdb", [frame | {"atom_dipole": np.ones((3, 3))}], type_map=["H", "O"])
    inputs = Input("fparam", 1), Input("aparam", 1, per_atom=True)
    (sample,) = read(path, Request(NAMES, 3.5, ["atomic_dipole"], inputs))
    assert sample.frame.types.tolist() == [1, 0, -1]
    assert sample.frame.parameters().tolist() == [[2, 1], [2, 2], [2, 0]]
    assert sample.labels["atomic_dipole"].sum(1).tolist() == [3, 3, 0]
    with pytest.raises(ValueError, match=r"a\.lmdb, frame 0: voltage is missing"):
        open_systems([path], replace(REQUEST, inputs=[Input("voltage", 1)]))


def test_one_file_is_shared_and_its_pages_are_let_go(monkeypatch):
    monkeypatch.setattr(database, "MOST_MAPPED", 2**16)
    bulky = [record_of(frame) | {"unread": bytes(2**17)} for frame in FRAMES]
    first, second = open_systems([write_records("a.lmdb", bulky), "a.lmdb/data.mdb"], REQUEST)
    assert_holds(every_sample([first, second]), FRAMES * 2)
    mapping = rf"{re.escape(os.path.abspath('a.lmdb'))}.*?Rss: +(\d+) kB"
    (resident,) = re.findall(mapping, Path("/proc/self/smaps").read_text(), re.DOTALL)
    assert int(resident) < os.path.getsize("a.lmdb/data.mdb") / 1024 * 0.8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"forces": packed_array(np.zeros((3, 10)))}, r"forces has shape \[3, 10\], not \[10, 3\]"),
        ({"forces": packed_array(np.full((10, 3), np.nan))}, "force is not finite"),
        ({"cells": packed_array(np.ones(3))}, r"cells has shape \[3\], not \[9\]"),
        ({"coords": {"type": "float64", "shape": [10, 3], "data": bytes(232)}}, "coords has 232 bytes"),
        ({"coords": {"type": "O", "shape": [10, 3], "data": bytes(240)}}, "coords has the type 'O'"),
        ({"coords": {"shape": [10, 3]}}, "coords is not an array"),
        ({"coords": None}, "it has no coords"),
        ({"energies": "low"}, "energies holds something that is not a number"),
        ({"atom_types": packed_array([2] * 10)}, "type 2 is outside its type_map"),
        (pickle.dumps({"pos": [0.0]}), "its record is not a MessagePack map"),
        (None, "no record has the key '000000000001'"),
    ],
)
def test_faulty_frame_is_named_on_opening(change, message):
    sound = record_of(FRAMES[-1])
    write_records("a.lmdb", [sound, sound | change if isinstance(change, dict) else change, sound], nframes=2)
    with pytest.raises(ValueError, match=rf"^a\.lmdb, frame 1: {message}"):
        open_systems(["a.lmdb"], REQUEST)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"nframes": None}, "needs nframes"),
        ({"nframes": 10**15}, "but it holds 25 frames"),
        ({"nframes": 0}, "holds no frames"),
        ({"type_map": ["O", "H", "Xe"]}, "Xe is not in the model's type_map"),
        ({"type_map": "O H"}, "must be a list of names"),
    ],
)
def test_faulty_metadata(metadata, message):
    with pytest.raises(ValueError, match=rf"^a\.lmdb.*{message}"):
        open_systems([write_lmdb("a.lmdb", FRAMES, **metadata)], REQUEST)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-4096], "it is cut short"),
        (lambda data: data[:8192], "it is cut short"),
        (lambda data: b"", "has only 0 bytes"),
        (lambda data: b"text" * 5000, "cannot be read as LMDB"),
        (lambda data: data[:8192] + bytes(len(data) - 8192), "cannot be read as LMDB"),
    ],
)
def test_damaged_file(damage, message):
    file = Path(write_lmdb("a.lmdb", FRAMES), "data.mdb")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match=rf"^a\.lmdb.*{message}.*copy or convert"):
        open_systems(["a.lmdb"], REQUEST)


def test_what_is_passed_over_is_said():
    with pytest.warns(RuntimeWarning, match="more frames than its nframes"):
        assert len(read(write_lmdb("a.lmdb", FRAMES, nframes=3))) == 3
    write_xyz("b.xyz", FRAMES[:2])
    with pytest.warns(RuntimeWarning, match=r"a\.lmdb is passed over"):
        assert len(read(".")) == 2
    lmdb.open("other.lmdb").close()
    with pytest.raises(ValueError, match="no key __metadata__"):
        read("other.lmdb")


# The numbers of batches are those of DeePMD-kit 3.2.0 for these frames.
@pytest.mark.parametrize(
    ("rule", "count", "largest"),
    [(2, 14, 10), ("filter:8", 16, 8), ("mix:20", 8, 10), ("mix:12", 13, 10), ("mix:30", 7, 10)],
)
def test_a_pass_visits_each_frame_once_in_batches_of_one_kind(rule, count, largest):
    sampler = Sampler(dataset(write_lmdb("a.lmdb", FRAMES), batch_size=rule), [0])
    assert (sampler.batches_per_epoch(1), sampler.batches_per_epoch(4)) == (count, -(-count // 4))
    first, second = one_pass(sampler), one_pass(sampler)
    assert sorted(map(sorted, first)) != sorted(map(sorted, second))
    for batches in (first, second):
        assert sorted(np.concatenate(batches)) == [k for k, size in enumerate(SIZES) if size <= largest]
        assert all(len({k in WITHOUT_VIRIAL for k in batch}) == 1 for batch in batches)
        sizes = [[SIZES[k] for k in batch] for batch in batches]
        assert any(len(set(each)) > 1 for each in sizes) == ("mix" in str(rule))
        if rule != 2:
            assert max(len(each) * max(each) for each in sizes) <= int(rule.partition(":")[2])


@pytest.mark.parametrize("blocks", ["0:1:0.6;1:2:0.4", "0:1:3;1:2:2;2:3:0"])
def test_auto_prob_repeats_frames(blocks):
    ids = [0] * 10 + [1] * 3 + [2] * 7
    path = write_lmdb("a.lmdb", FRAMES[:20], frame_system_ids=ids)
    sampler = Sampler(dataset(path, batch_size=1, auto_prob=f"prob_sys_size;{blocks}"), [0])
    visits = collections.Counter(np.concatenate(one_pass(sampler)).tolist())
    assert sorted(visits[k] for k in (10, 11, 12)) == [2, 2, 3]  # 24 steps in all, as in DeePMD-kit
    assert [visits[k] for k in range(20) if ids[k] != 1] == [1] * 17


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": [1]}, "takes one number or a rule"),
        ({"auto_prob": "prob_sys_size;0:3:1"}, r"a\.lmdb has 2"),
        ({"auto_prob": "prob_sys_size;0:2:1;1:2:1"}, "twice"),
        ({"auto_prob": "prob_sys_size;0:2:0"}, "a weight above 0"),
        ({"auto_prob": "prob_sys_size;0:1:1;1:2:1e-12"}, "raise its smallest weight"),
    ],
)
def test_bad_sampling_rules(options, message):
    with pytest.raises(ValueError, match=message):
        dataset(write_lmdb("a.lmdb", FRAMES[:2], frame_system_ids=[0, 1]), **options)


@pytest.mark.parametrize(
    "options", [{"sys_probs": [1, 2]}, {"auto_prob": "prob_uniform"}, {"auto_prob": "prob_sys_size;0:1:1;1:2:9"}]
)
def test_weights_without_effect_are_pointed_out(options):
    with pytest.warns(RuntimeWarning, match="has no effect"):
        data = dataset(write_lmdb("a.lmdb", FRAMES), batch_size=1, **options)
    assert Sampler(data, [0]).batches_per_epoch(1) == len(FRAMES)


def test_beside_other_data_it_is_one_system():
    paths = write_lmdb("a.lmdb", FRAMES), write_xyz("b.xyz", FRAMES[:4])
    assert_close(dataset(*paths, batch_size=2).probabilities, [14 / 16, 2 / 16], rtol=1e-12)
    assert dataset(*paths).n_systems == len(FRAMES) + 1  # as a head's weight, each of its frames counts
    with pytest.raises(ValueError, match=r"is for LMDB, which b\.xyz is not; use max:9"):
        dataset(*paths, batch_size="mix:9")


def test_samples_have_a_rare_element(monkeypatch):
    monkeypatch.setattr(sampling, "SURVEYED_LMDB_FRAMES", 5)
    frames = [labelled(0, 4, types=[0] * 4)] * 300 + [labelled(0, 4, types=[0, 1, 1, 1])]
    data = dataset(write_lmdb("a.lmdb", frames), batch_size=1)
    for frames in (data.surveyed_frames[0], np.concatenate(data.for_statistics(n_batches=2, seed=0))[:, 1]):
        assert 300 in frames
        assert len(frames) <= 7


def test_restart_is_exact_and_the_type_map_comes_from_the_data():
    document = training_input(write_lmdb("a.lmdb", FRAMES), {"training.training_data.batch_size": "mix:30"})
    document["training"] |= {"numb_steps": 10, "save_freq": 4, "validation_data": {"systems": "a.lmdb"}}
    del document["model"]["type_map"]
    assert train(document) == 0
    whole, rows = weights(), curve()
    assert load("model.ckpt.pt").type_map == NAMES
    assert train(document, "--restart", "model.ckpt-4.pt") == 0
    assert np.array_equal(weights(), whole)
    assert np.array_equal(curve()["rmse_v_val"], rows["rmse_v_val"])


def test_commands_give_what_they_give_for_the_same_frames_in_xyz(capsys):
    model, outputs = model_file("se_e2_a"), []
    for data in (write_lmdb("a.lmdb", FRAMES), write_xyz("a.xyz", FRAMES)):
        assert command("dp", "test", "-m", model, "-s", data) == 0
        assert command("dp", "neighbor-stat", "-s", data, "-r", 4, "-t", *NAMES) == 0
        assert command("dp", "change-bias", model, "-s", data, "-o", "new.pt") == 0
        outputs.append(capsys.readouterr().out.replace(data, "DATA"))
    assert outputs[0] == outputs[1]
    assert command("dp", "change-bias", model, "-s", "a.lmdb", "-o", "a.lmdb/data.mdb") == 1
    assert "which is an input" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.full
def test_two_ranks_equal_one_with_twice_the_batch():
    """A pass has two batches of two frames, so that each step of either run sees all four."""
    path, found = write_lmdb("a.lmdb", FRAMES[-4:]), []
    for size, flags in ((4, ()), (2, ("--nproc", 2))):
        assert train(training_input(path, {"training.training_data.batch_size": size}), *flags) == 0
        found.append(weights())
    assert_close(*found, atol=1e-9)


@pytest.mark.slow
@pytest.mark.full
def test_example_of_deepmd_kit():
    assert train(with_changes(example_input("lmdb"), {"training.numb_steps": 20})) == 0
    assert curve()["rmse_f_val"][-1] < 0.95 * curve()["rmse_f_val"][0]

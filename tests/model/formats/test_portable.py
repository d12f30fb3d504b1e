"""Backend-neutral files, pt-expt checkpoints, and files that are taken for models."""

import gzip
import json
import re
import shutil

import h5py
import numpy as np
import pytest
import torch
import yaml
from data_support import weights
from graph_support import inline_tree
from mutations import zipped
from support import assert_close, model_file, reference_frame

from dpaot.model import load
from dpaot.model.formats import load_with_training
from dpaot.runtime import Runtime

CASE = "se_e2_a_fparam_aparam"
DP = model_file(f"{CASE}.dp")


@pytest.mark.parametrize("name", ["model.dp", "model.yaml", "model.pt2", "old.pt2"])
def test_containers_give_the_checkpoint_s_weights(tmp_path, name):
    contents = {
        "model.dp": DP.read_bytes,
        "model.yaml": lambda: yaml.dump(inline_tree(DP), Dumper=yaml.CSafeDumper).encode(),
        "model.pt2": lambda: zipped({"model/extra/model.json": json.dumps(inline_tree(DP))}),
        "old.pt2": lambda: zipped({"extra/model.json": json.dumps(inline_tree(DP))}),
    }
    (tmp_path / name).write_bytes(contents[name]())
    assert np.array_equal(weights(tmp_path / name), weights(model_file(CASE)))


def test_checkpoint_of_pt_expt(tmp_path):
    state = torch.load(model_file(CASE), weights_only=True)["model"]
    renames = {
        r"sea\.filter_layers\.networks": "embeddings._module_networks",
        r"filter_layers\.networks": "nets._module_networks",
        r"sea\.mean": "davg",
        r"sea\.stddev": "dstd",
        r"\.matrix$": ".w",
        r"\.bias$": ".b",
        "min_nbor_dist": "_min_nbor_dist",
    }
    for pattern, replacement in renames.items():
        state = {re.sub(pattern, replacement, name): value for name, value in state.items()}
    state["model.Default._min_nbor_dist"] = torch.tensor(0.75)
    state["_extra_state"]["train_infos"] = {"step": 7, "lr": 0}
    torch.save({"model": state}, tmp_path / "model.pt")
    assert np.array_equal(weights(tmp_path / "model.pt"), weights(model_file(CASE)))
    model, training = load_with_training(tmp_path / "model.pt")
    assert (model.min_distance, training["step"]) == (0.75, 7)


def test_pt_expt_runs_dpa1_without_slots():
    inputs, expected = reference_frame("pt_expt_dpa1", "triclinic")
    found = Runtime(load(model_file("pt_expt_dpa1"))).evaluate(**inputs)
    assert_close(found.forces, expected["forces"], atol=1e-10)


@pytest.mark.parametrize(
    ("part", "changes", "message"),
    [
        ("descriptor", {"spin": {"use_spin": [True]}}, "'spin' changes the result"),
        ("fitting", {"tot_ener_zero": True}, "'tot_ener_zero' changes the result"),
        ("fitting", {"type": "population"}, "'population' is not implemented"),
    ],
)
def test_what_cannot_be_reproduced_is_refused(tmp_path, part, changes, message):
    tree = inline_tree(DP)
    tree["model"][part].update(changes)
    (tmp_path / "model.pt2").write_bytes(zipped({"extra/model.json": json.dumps(tree)}))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "model.pt2")


@pytest.mark.parametrize("trick", ["link", "external", "huge"])
def test_arrays_must_lie_in_the_file_itself(tmp_path, trick):
    path = shutil.copyfile(DP, tmp_path / "model.dp")
    (tmp_path / "numbers").write_bytes(bytes(16))
    with h5py.File(path, "r+") as file:
        del file["variable_0000"]
        if trick == "link":
            file["variable_0000"] = h5py.ExternalLink(DP, "/variable_0000")
        elif trick == "external":
            file.create_dataset("variable_0000", (1, 2, 1), "f8", external=[(tmp_path / "numbers", 0, 16)])
        else:
            file.create_dataset("variable_0000", (10**6, 10**6), "f8", chunks=True)
    with pytest.raises(ValueError, match="far more than" if trick == "huge" else "not stored in the file itself"):
        load(path)


ALIASES = "a0: &a0 [1, 1]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(60))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.yaml", f"{ALIASES}model: *a60".encode(), "nest or repeat without end"),
        ("model.yaml", b"model: &a [*a]", "nest or repeat without end"),
        ("model.yaml", b"model: " + b"[" * 100 + b"]" * 100, "nest or repeat without end"),
        ("model.yaml", b"model: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("input.yaml", b"model: {}\ntraining: {}", "a training input"),
        ("model.dp", DP.read_bytes()[:20_000], "cut short"),
        ("graph.pb", b"", "it is empty"),
        ("graph.pb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("graph.pb", b"\n\n<!DOCTYPE html>\n<html>", "a web page"),
        ("graph.pb.gz", gzip.compress(b"a graph"), "unpack it first"),
        ("models.zip", zipped({"iter.0/graph.pb": b""}), "unpack iter.0/graph.pb first"),
        ("model.pt2", zipped({"model/archive_format": "pt2"}), "use the checkpoint"),
        ("model.ckpt.meta", b"\n\x90\x01\x12\x88", "`dp freeze`"),
        ("model.hlo", b"ML\xefR", "JAX backend"),
        ("model.pte", b"\0\0\0\0ET12", "pt-expt backend"),
        ("graph.pbtxt", b'node {\n  name: "t_box"\n  op: ', "cut short or garbled"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_other_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        load(tmp_path / name)


def test_saved_model_and_data_set(tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"\x08\x01\x12")
    with pytest.raises(ValueError, match=r"convert it to \.dp"):
        load(tmp_path)
    h5py.File(tmp_path / "data.hdf5", "w").close()
    with pytest.raises(ValueError, match="it may be a data set"):
        load(tmp_path / "data.hdf5")

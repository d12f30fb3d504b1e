"""A damaged file either works, or gets a ValueError that names it."""

import io
import json
import warnings
import zipfile
from collections import Counter

import h5py
import numpy as np
import pytest
import yaml
from google.protobuf import text_format
from graph_support import EditedGraph, inline_tree
from mutations import (
    members_of,
    mutated_artefact,
    mutated_bytes,
    mutated_frozen,
    mutated_graph,
    mutated_json,
    mutated_tree,
    rounds,
    zipped,
)
from support import model_file, new_model, parameters_for, random_frame

from dpaot.cli.main import dp
from dpaot.export import export
from dpaot.model import load
from dpaot.runtime import Runtime
from dpaot.runtime.artefact import is_artefact

pytestmark = pytest.mark.slow
COORDS, _, BOX = random_frame(0, n=4)


def show(path):
    with pytest.raises(SystemExit):  # and no traceback
        dp(["show", str(path)])
    return Runtime(path if is_artefact(path) else load(path), threads=1)  # a conversion would take seconds to fail


def eagerly(path):
    return Runtime(load(path), threads=1)


def assert_survives(path, open_, mutate, count):
    outcomes = Counter()
    for seed, rng in rounds(count):
        path.write_bytes(mutate(rng))
        with warnings.catch_warnings(action="ignore"):
            try:
                stage, runtime = "opening", None
                runtime = open_(path)
                stage = "evaluating"
                out = runtime.evaluate(COORDS, [0] * 4, BOX, **parameters_for(runtime, [0] * 4))
                assert np.isfinite(out.atom_tensor if out.forces is None else out.forces).all()
                stage = "done"
            except Exception as error:
                error.add_note(f"seed {seed}")
                if type(error) is not ValueError or (stage == "opening" and path.name not in str(error)):
                    raise
        outcomes[stage] += 1
    assert min(outcomes["opening"], outcomes["done"]) > count // 20, outcomes


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    return members_of(
        export(new_model(), tmp_path_factory.mktemp("fuzz") / "model", programs=["fused"], tolerance=0.01)
    )


def test_manifest(members, tmp_path):
    assert_survives(tmp_path / "damaged", show, lambda rng: mutated_artefact(members, rng, ["manifest.json"]), 300)


def test_model_in_an_artefact(members, tmp_path):
    def mutate(rng):
        return mutated_artefact(members, rng, ["config.json", "weights.safetensors"])

    assert_survives(tmp_path / "damaged", eagerly, mutate, 200)


def test_small_files_that_ask_for_much_memory(tmp_path):
    members = members_of(model_file("se_e2_a.pth"))
    name = next(name for name in members if name.endswith("/data.pkl"))
    for stream in (b"Nr\xff\xff\xff\x7f.", b"\x8e" + (2**40).to_bytes(8, "little") + b"."):
        (tmp_path / "model").write_bytes(zipped(members | {name: b"\x80\x02" + stream}))
        with pytest.raises(ValueError, match=r"more objects than|bytes8"):
            load(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(name, bytes(2**29))
    with pytest.raises(ValueError, match="far more than its size"):
        load(tmp_path / "model")
    with pytest.raises(ValueError, match="neuron is 1000000, above the limit"):
        new_model(fitting_net={"neuron": [10**6]})


def test_frozen_file(tmp_path):
    members = members_of(model_file("se_e2_a.pth"))
    assert_survives(tmp_path / "damaged", eagerly, lambda rng: mutated_frozen(members, rng), 200)


@pytest.mark.parametrize("case", ["tf_v1_polar", "tf_compressed", "tf_se_atten", "tf_se_atten_v2_compressed"])
def test_graph(tmp_path, case):
    graph = EditedGraph(case).graph
    assert_survives(tmp_path / "damaged", eagerly, lambda rng: mutated_graph(graph, rng), 120)


@pytest.mark.full
def test_graph_as_text(tmp_path):
    text = text_format.MessageToString(EditedGraph("tf_type_embedding").graph).encode()
    assert_survives(tmp_path / "damaged", eagerly, lambda rng: mutated_bytes(text, rng), 60)


def test_hdf5(tmp_path):
    whole = model_file("se_e2_a_fparam_aparam.dp").read_bytes()

    def mutate(rng):
        if rng.random() < 0.3:
            return mutated_bytes(whole, rng)
        with h5py.File(buffer := io.BytesIO(whole), "r+") as file:
            file.attrs["json"] = json.dumps(mutated_tree(json.loads(file.attrs["json"]), rng))
        return buffer.getvalue()

    assert_survives(tmp_path / "damaged", eagerly, mutate, 150)


@pytest.mark.parametrize("container", ["pt2", pytest.param("yaml", marks=pytest.mark.full)])
def test_inline_tree(tmp_path, container):
    tree = inline_tree(model_file("se_e2_a_fparam_aparam.dp"))

    def mutate(rng):
        if container == "pt2":
            return zipped({"extra/model.json": mutated_json(json.dumps(tree).encode(), rng)})
        text = yaml.dump(mutated_tree(tree, rng), Dumper=yaml.CSafeDumper).encode()
        return mutated_bytes(text, rng) if rng.random() < 0.3 else text

    assert_survives(tmp_path / "damaged", eagerly, mutate, 80)

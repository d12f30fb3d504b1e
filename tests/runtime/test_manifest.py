"""The manifest and the zip around it, as the engine reads them."""

import dataclasses
import json
import zipfile

import pytest
from support import assert_close, new_model, random_frame, rewrite_zip, with_manifest

from dpaot.runtime import Runtime
from dpaot.runtime.artefact import Artefact, write_artefact
from dpaot.runtime.declarations import Input, summed_output

FRAME = random_frame(0, closest=1.2)


@pytest.fixture
def fused(artefact):
    return artefact("se_e2_a", "fused")


def repacked(source, target, first_members):
    old = Artefact(source)
    members = first_members | {name: old.read(name) for name in old.manifest["sha256"]}
    write_artefact(target, old.info, old.programs, members, old.manifest["versions"])
    return target


def assert_runs_alike(found, expected):
    assert_close(Runtime(found).evaluate(*FRAME).forces, Runtime(expected).evaluate(*FRAME).forces, atol=0)


def test_names_that_are_escaped(fused, tmp_path):
    names = ["Ö\t\u20ac", "\U0001d407"]  # of two, three and four bytes
    path = with_manifest(fused, tmp_path / "model", lambda manifest: manifest["model"].update(type_map=names))
    assert rb'"\u00d6\t\u20ac", "\ud835\udc07"' in path.read_bytes()
    assert Runtime(path).type_map == names
    assert_runs_alike(path, fused)


@pytest.mark.parametrize("escape", [rb"\u12", rb"\u00zz", rb"\ud835", rb"\udc07", rb"\ud835\u0041"])
def test_broken_escape(fused, tmp_path, escape):
    def broken(name, data):
        return data.replace(b'"H"', b'"' + escape + b'"') if name == "manifest.json" else data

    with pytest.raises(ValueError, match="is damaged"):
        Runtime(rewrite_zip(fused, tmp_path / "model", broken))


def test_zip_with_wide_offsets(fused, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 100)
        path = repacked(fused, tmp_path / "model", {})
    assert b"PK\6\6" in path.read_bytes()[-200:]
    assert_runs_alike(path, fused)


@pytest.mark.full
def test_artefact_of_over_4_gb(fused, tmp_path):
    path = repacked(fused, tmp_path / "model", dict.fromkeys(("first", "second"), bytes(2**31 + 5)))
    try:
        assert path.stat().st_size > 2**32
        assert_runs_alike(path, fused)
        Artefact(path).verify()
    finally:
        path.unlink()


def test_declarations_that_an_older_manifest_implies(artefact, tmp_path):
    def without_declarations(manifest):
        for key in ("inputs", "outputs", "lists"):
            del manifest["model"][key]

    path = artefact("se_e2_a_fparam_aparam", "fused")
    older, newer = Artefact(with_manifest(path, tmp_path / "model", without_declarations)).info, Artefact(path).info
    assert (older.inputs, older.outputs) == (newer.inputs, newer.outputs)
    assert [each.name for each in older.inputs] == ["fparam", "aparam"]


def test_older_readers_refuse_what_they_cannot_know():
    usual = new_model().info
    assert usual.to_manifest()["output"] == "energy"
    for change in ({"inputs": (Input("spin", 3),)}, {"outputs": (*usual.outputs, *summed_output("q", 1, "q", "qs"))}):
        section = json.loads(json.dumps(dataclasses.replace(usual, **change).to_manifest()))
        assert section["output"] == "as declared"


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model["outputs"].pop(2),
        lambda model: model["outputs"][2].update(width=4),
        lambda model: model["outputs"].append(model["outputs"][0]),
        lambda model: model["inputs"].append({"name": "fparam", "width": 2, "per_atom": False, "default": [1]}),
        lambda model: model["lists"][0].update(form="cubes"),
    ],
)
def test_declarations_that_make_no_sense(fused, tmp_path, edit):
    with pytest.raises(ValueError, match="is damaged"):
        Runtime(with_manifest(fused, tmp_path / "model", lambda manifest: edit(manifest["model"])))

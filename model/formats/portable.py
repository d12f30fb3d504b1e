"""DeePMD-kit's backend-neutral files: one tree of settings and arrays, in HDF5, in YAML, or as JSON in a .pt2."""

import json
import math
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
import yaml
from torch import Tensor

from ..descriptors import DESCRIPTORS
from ..foreign import ForeignState
from ..heads import HEADS
from ..schema import Section, known_as
from . import names, pytorch
from .found import Found

MAX_DEPTH = 60
MAX_EXPANSION = 20  # how much larger than its file the content may be, beyond a first million entries
PT2_MEMBERS = ("model/extra/model.json", "extra/model.json")
HEAD_KEYS = {"numb_dos": "dim_out", "property_name": "var_name"}  # those that the tree names otherwise

Tree = dict[str, Any]
ArrayReader = Callable[[Any], Any]  # a leaf below @variables -> something that NumPy takes


def looks_like_yaml(start: str) -> bool:
    return re.search(r"(?m)^['\"]?(@variables|model_def_script|software|backend|model)['\"]?:", start) is not None


def read_hdf5(path: Path) -> Found:
    room = MAX_EXPANSION * path.stat().st_size + 10**6

    def dataset(name: Any) -> Any:
        nonlocal room
        if not isinstance(name, str):
            return name
        # Links, and data that lie elsewhere, would make a model file read other files.
        plain = "/" not in name.lstrip("/") and isinstance(file.get(name, getlink=True), h5py.HardLink)
        found = file[name] if plain else None
        if not isinstance(found, h5py.Dataset) or found.external or found.is_virtual:
            raise ValueError(f"its array {name} is missing, or is not stored in the file itself")
        if (room := room - found.nbytes) < 0:
            raise ValueError(f"its array {name} has the shape {list(found.shape)}, far more than the file can hold")
        return found[()]

    with h5py.File(path, "r", locking=False) as file:
        if "json" not in file.attrs:
            raise ValueError("it is an HDF5 file, but not a model; it may be a data set")
        return _from_tree(json.loads(file.attrs["json"]), dataset)


def read_yaml(text: str) -> Found:
    try:
        _check_yaml_size(text)
        tree = yaml.load(text, yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise yaml.YAMLError(" ".join(str(error).replace('in "<unicode string>", ', "at ").split())) from None
    return _from_tree(tree, _inline)


def read_pt2(archive: zipfile.ZipFile, member: str) -> Found:
    """Its compiled code is never opened."""
    tree = json.loads(archive.read(member))
    script = member.replace("model.json", "model_def_script.json")
    if not tree.get("model_def_script") and script in archive.namelist():
        tree["model_def_script"] = json.loads(archive.read(script))
    facts = member.replace("model.json", "metadata.json")
    form = json.loads(archive.read(facts)).get("lower_input_kind", "") if facts in archive.namelist() else ""
    return _from_tree(tree, _inline, without_slots="graph" in form or "canonical" in form)


def _check_yaml_size(text: str) -> None:
    """Deep nesting would overflow the loader's stack, and aliases of aliases can stand for any number of entries."""
    size, limit = 0, MAX_EXPANSION * len(text) + 10**6
    size_of: dict[str | None, float] = {}
    opened: list[tuple[str | None, float]] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            size_of[event.anchor] = math.inf  # until it ends, so that it cannot hold itself
            opened.append((event.anchor, size))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            size_of[anchor] = size - before + 1
        size += size_of.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1  # type: ignore[assignment]
        if size > limit or len(opened) > MAX_DEPTH:
            raise ValueError("its entries nest or repeat without end")


def _inline(leaf: Any) -> Any:
    return np.array(leaf["value"], dtype=leaf["dtype"]) if isinstance(leaf, dict) else leaf


def _arrays(node: Any, path: str, read: ArrayReader, is_variable: bool = False) -> dict[str, Tensor]:
    """By their paths, with dots between the keys and without @variables."""
    is_inline = isinstance(node, dict) and node.get("@class") == "np.ndarray"
    if is_inline or not isinstance(node, dict | list):
        if node is None or not is_variable:
            return {}
        array = np.array(read(node))
        return {path: torch.from_numpy(array)} if array.dtype.kind in "fiub" else {}
    found: dict[str, Tensor] = {}
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        if key == "@variables":
            found |= _arrays(child, path, read, True)
        elif key != "compress":  # the nets are there too
            found |= _arrays(child, f"{path}.{key}" if path else str(key), read, is_variable)
    return found


def _known_keys(part: Tree, kind: type[Section]) -> Tree:
    """A part of the tree holds its settings among its nets and other facts."""
    known = {*kind.model_fields, *kind.UNSUPPORTED} - {"type_embedding", "tensorflow"}
    return {key: value for key, value in part.items() if key in known and value is not None}


def _section(model: Tree, script: Tree, arrays: dict[str, Tensor]) -> Tree:
    """The defaults of the script may be those of TensorFlow, so it serves only descriptors that TensorFlow lacks."""
    if model.get("type") == "pairtab":
        return {"type": "pairtab", "tab_file": script.get("tab_file", "")} | _only(model, "type_map", "rcut", "sel")
    if model.get("type") in ("linear", "zbl"):
        return _section_of_two_or_more(model, script)
    if model.get("type", "standard") != "standard":
        if "atomic_model" not in model:
            raise _not_implemented("model type", model["type"])
        return script
    descriptor, fitting = model["descriptor"], model["fitting"]
    for key in ("spin", "tot_ener_zero"):
        if descriptor.get(key) or fitting.get(key):
            raise ValueError(f"'{key}' changes the result and is not implemented in dpaot")
    section = {"type_map": model["type_map"], "descriptor": _descriptor(descriptor, script.get("descriptor"))}
    if not (head := HEADS.get(fitting.get("type", "ener"))):
        raise _not_implemented("head", fitting["type"])
    section["fitting_net"] = _known_keys(fitting, head.Config)
    for key, stored in HEAD_KEYS.items():
        if key in head.Config.model_fields and stored in fitting:
            section["fitting_net"][key] = fitting[stored]
    if "fitting.scale" in arrays:
        section["fitting_net"]["scale"] = arrays["fitting.scale"].flatten().tolist()
    section["pair_exclude_types"] = model.get("pair_exclude_types") or []
    section["atom_exclude_types"] = sorted(
        {*(model.get("atom_exclude_types") or []), *(fitting.get("exclude_types") or [])}
    )
    return section


def _not_implemented(part: str, name: str) -> ValueError:
    return ValueError(f"the {part} '{name}' is not implemented in dpaot{known_as(name)}")


def _section_with_spin(script: Tree) -> Tree:
    """The tree has the settings of the inner model, from which those of the whole cannot be told."""
    if not script.get("spin"):
        raise ValueError("it is a spin model without its input; use the checkpoint that it was made from")
    return script


def _only(part: Tree, *keys: str) -> Tree:
    return {key: part[key] for key in keys}


def _section_of_two_or_more(model: Tree, script: Tree) -> Tree:
    shared = _only(model, "type_map", "pair_exclude_types", "atom_exclude_types")
    if model["type"] == "zbl":
        switching = {"use_srtab": script.get("use_srtab") or "a table in the file"} | _only(model, "sw_rmin", "sw_rmax")
        return _section(model["models"][0], script, {}) | shared | switching
    scripts = script.get("models") or [{}] * len(model["models"])
    models = [_section(each, own, {}) for each, own in zip(model["models"], scripts, strict=True)]
    return {"type": "linear_ener", "models": models, "weights": model["weights"]} | shared


def _descriptor(part: Tree, stated: Tree | None) -> Tree | None:
    if not (kind := DESCRIPTORS.get(part["type"])):
        raise _not_implemented("descriptor", part["type"])
    if part["type"] == "hybrid":
        entries = (stated or {}).get("list") or [None] * len(part["list"])
        return {"type": "hybrid", "list": [_descriptor(*each) for each in zip(part["list"], entries, strict=True)]}
    if not names.family_of(part["type"]).is_in_tensorflow:
        return stated
    _check_type_embedding(part.get("type_embedding"))
    return _known_keys(part, kind.Config)


def _check_type_embedding(part: Tree | None) -> None:
    activation = str(part and part.get("activation_function")).lower()
    if part and (len(part["neuron"]) > 1 or activation not in ("none", "linear")):
        raise ValueError("its type embedding is not one linear layer; use the TensorFlow graph that it was made from")


def _from_tree(tree: Any, read: ArrayReader, without_slots: bool = False) -> Found:
    model = tree.get("model") if isinstance(tree, dict) else None
    if isinstance(model, dict) and "training" in tree:
        raise ValueError("it is a training input, not a model; train it with `dp train`")
    if not isinstance(model, dict) or not {"@class", "@version", "@variables", "backbone_model"} & model.keys():
        raise ValueError("it is not a model of DeePMD-kit, or it is cut short")
    script = tree.get("model_def_script") or {}
    script = json.loads(script) if isinstance(script, str) else script
    inner = model.get("backbone_model", model)  # of a spin model
    arrays = _arrays(inner.get("atomic_model", inner), "", read)
    section = _section(model, script, arrays) if inner is model else _section_with_spin(script)
    if script.get("modifier"):  # the tree lacks it, and the parser refuses it
        section = section | {"modifier": script["modifier"]}
    entries = names.in_pytorch(arrays, section, "atomic_model.")
    entries |= _arrays({"@variables": tree.get("@variables")}, "", read)
    return pytorch.found_in(section, ForeignState(entries), without_slots)

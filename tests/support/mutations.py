"""Seeded damage to files. Checksums are made to fit, so that it reaches the code behind them."""

import copy
import hashlib
import io
import json
import os
import random
import struct
import time
import zipfile

ODD_VALUES = (None, True, -1, 0, 1, 3, 2**31, 10**6, 10**30, 0.5, 1e-300, 1e300, "", "x", [], [[]], [1], {}, {"a": 1})
ODD_SIZES = (-1, 0, 1, 3, 1000, 10**6, 2**31, 2**62)


def rounds(least):
    """(seed, its random source): `least` of them, and more until DPAOT_FUZZ_SECONDS have passed."""
    end, seed = time.monotonic() + float(os.environ.get("DPAOT_FUZZ_SECONDS", 0)), 0
    while seed < least or time.monotonic() < end:
        yield seed, random.Random(seed)
        seed += 1


def mutated_bytes(data, rng, start=0):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 8))):
        at, size = rng.randrange(min(start, len(data)), len(data) + 1), rng.choice((1, 2, 4, 8))
        choices = rng.randbytes(size), b"\xff" * size, bytes(size), bytes([rng.randrange(32, 127)])
        new = rng.choice(choices)
        data[at : at + rng.choice((len(new),) * 6 + (0, 40, len(data)))] = new
    return bytes(data)


def mutated_tree(tree, rng):
    """One entry of a JSON document is replaced, dropped or repeated."""
    tree, places = copy.deepcopy(tree), []
    pending = [tree]
    for node in pending:
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            pending += [node[key]] * isinstance(node[key], dict | list)
    node, key = rng.choice(places)
    action = rng.random()
    if action < 0.15:
        del node[key]
    elif action < 0.25 and isinstance(node, list):
        node.append(node[key])
    elif action < 0.5 and type(node[key]) in (int, float):
        node[key] = rng.choice((node[key] + 1, node[key] - 1, 2 * node[key], -node[key]))
    else:
        node[key] = rng.choice(ODD_VALUES)
    return tree


def mutated_json(data, rng):
    return mutated_bytes(data, rng) if rng.random() < 0.2 else json.dumps(mutated_tree(json.loads(data), rng)).encode()


def mutated_arrays(data, rng):
    """Of a safetensors file: its header, or one entry of an array."""
    (length,) = struct.unpack_from("<Q", data)
    header, body = data[8 : 8 + length], bytearray(data[8 + length :])
    if rng.random() < 0.4:
        header = mutated_json(header, rng)
    else:
        entry = rng.choice([each for each in json.loads(header).values() if len(set(each["data_offsets"])) == 2])
        code = {"I32": "<i", "F32": "<f", "F64": "<d"}[entry["dtype"]]
        values = (-1, 0, 1, 2, 7, 16383, 2**31 - 1) if code == "<i" else (0, -1, 1e-30, 3e38, 4.99, float("nan"))
        struct.pack_into(code, body, rng.randrange(*entry["data_offsets"], struct.calcsize(code)), rng.choice(values))
    return struct.pack("<Q", len(header)) + header + body


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def mutated_zip(members, rng):
    """Its directory, at the end, or any byte."""
    data = zipped(members)
    return mutated_bytes(data, rng, rng.choice((0, data.index(b"PK\1\2", len(data) - 100 * len(members) - 200))))


def mutated_artefact(members, rng, endings):
    """The damage goes to the zip itself, or to a member whose name has one of these endings."""
    if rng.random() < 0.15:
        return mutated_zip(members, rng)
    name = rng.choice([name for ending in endings for name in members if name.endswith(ending)])
    changed = {name: (mutated_json if name.endswith(".json") else mutated_arrays)(members[name], rng)}
    if name != "manifest.json":
        manifest = json.loads(members["manifest.json"])
        manifest["sha256"][name] = hashlib.sha256(changed[name]).hexdigest()
        changed["manifest.json"] = json.dumps(manifest).encode()
    return zipped(members | changed)


def mutated_frozen(members, rng):
    """The damage goes to the zip itself, a tensor, the pickle, or the config inside it."""
    name, action = next(name for name in members if name.endswith("/data.pkl")), rng.random()
    data = members[name]
    if action < 0.1:
        return mutated_zip(members, rng)
    if action < 0.2:
        name = rng.choice(list(members))
        return zipped(members | {name: mutated_bytes(members[name], rng)})
    if action < 0.6:
        return zipped(members | {name: mutated_bytes(data, rng)})
    start = data.index(b'{"', data.index(b"model_def_script"))
    (length,) = struct.unpack_from("<I", data, start - 4)
    config = mutated_json(data[start : start + length], rng)
    return zipped(
        members | {name: data[: start - 4] + struct.pack("<I", len(config)) + config + data[start + length :]}
    )


def mutated_graph(graph, rng):
    """Of a parsed TensorFlow graph: its bytes, or one of the nodes that a reader looks at."""
    if rng.random() < 0.2:
        return mutated_bytes(graph.SerializeToString(), rng)
    graph = copy.deepcopy(graph)
    signs = ("_attr/", "matrix", "bias", "idt", "ProdEnv", "Descrpt", "Tabulate", "Slice", "Tanh", "MatMul")
    node = rng.choice([node for node in graph.node if any(sign in node.name for sign in signs)])
    action = rng.random()
    if action < 0.1:
        graph.node.remove(node)
    elif action < 0.2:
        node.op = rng.choice(graph.node).op
    elif action < 0.35 and node.input:
        node.input[rng.randrange(len(node.input))] = rng.choice((node.name, rng.choice(graph.node).name))
    elif node.op == "Const":
        _mutate_tensor(node.attr["value"].tensor, rng)
    elif node.attr:
        value = node.attr[rng.choice(sorted(node.attr))]
        if value.HasField("list"):
            value.list.i[:] = [rng.choice(ODD_SIZES) for _ in range(rng.randrange(4))]
        elif value.HasField("f"):
            value.f = rng.choice((0, -1, 0.3, 1e9, float("nan"), float("inf")))
        else:
            value.i = rng.choice(ODD_SIZES)
    return graph.SerializeToString()


def _mutate_tensor(tensor, rng):
    action = rng.random()
    if tensor.string_val:
        text = tensor.string_val[0]
        tensor.string_val[0] = (mutated_json if text.startswith(b"{") else mutated_bytes)(text, rng)
    elif action < 0.4:
        dims = tensor.tensor_shape.dim
        (rng.choice(dims) if dims else dims.add()).size = rng.choice(ODD_SIZES)
        tensor.tensor_content = rng.choice((b"", tensor.tensor_content))
    elif action < 0.5:
        tensor.dtype = rng.randrange(24)
    elif tensor.int_val:
        tensor.int_val[0] = min(rng.choice(ODD_SIZES), 2**31 - 1)
    else:
        tensor.tensor_content = mutated_bytes(tensor.tensor_content, rng)

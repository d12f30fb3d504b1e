"""Graphs that DeePMD-kit's TensorFlow backend trains and compresses. They are kept, like those of peer.py."""

import json
import shutil

import numpy as np
from harness import WATER_MODEL, deepmd_tensorflow, example_input
from peer import CACHE, STEPS
from tensorboard.compat.proto import graph_pb2

from dpaot.model import load


def graphs(name, precision, trained_water=False):
    """A folder with graph.pb and its compressed form small.pb, from a short run of one of the example inputs.

    With `trained_water`, the se_e2_a graph gets the weights of the benchmarks' trained model.
    """
    folder, peer = CACHE / f"graph-{name}-{precision}{'-water' * trained_water}", deepmd_tensorflow()
    if (folder / "finished").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    steps = 1 if trained_water or name == "dpa1_attention" else STEPS  # only the speed of tables depends on weights
    length = {"numb_steps": steps, "disp_freq": steps, "save_freq": 1 + steps}
    document = example_input(name, folder, precision, {"decay_steps": 1}, **length)
    document["model"]["descriptor"].pop("temperature", None)  # TensorFlow refuses the key, and always has 1
    (folder / "input.json").write_text(json.dumps(document))
    peer.run("dp", "--tf", "train", "input.json", folder=folder, timed=True)
    peer.run("dp", "--tf", "freeze", "-o", "graph.pb", folder=folder)
    if trained_water:
        _give_weights(folder / "graph.pb", load(WATER_MODEL))
    if name != "dpa1_attention":  # attention cannot be compressed
        peer.run("dp", "--tf", "compress", "-i", "graph.pb", "-o", "small.pb", folder=folder)
    (folder / "finished").touch()
    return folder


def _give_weights(path, model):
    """DeePMD-kit can convert a checkpoint to a graph, but its `compress` then loses the model's statistics."""
    descriptor, head, n_slots = model.descriptor, model.head, sum(model.sel)
    weights = {
        "descrpt_attr/t_avg": descriptor.environment.mean.repeat(1, n_slots),
        "descrpt_attr/t_std": descriptor.environment.std.repeat(1, n_slots),
        "fitting_attr/t_bias_atom_e": head.net_bias + head.out_bias,
    }
    for t in range(len(model.type_map)):
        for k, layer in enumerate(descriptor.embedding.layers, 1):
            weights |= {f"filter_type_all/{name}_{k}_{t}": value[t] for name, value in layer.named_parameters()}
        for k, layer in enumerate(head.net.layers):
            scope = f"layer_{k}" if layer.activation else "final_layer"
            weights |= {f"{scope}_type_{t}/{name}": value[t] for name, value in layer.named_parameters()}

    graph = graph_pb2.GraphDef.FromString(path.read_bytes())
    nodes = {node.name: node for node in graph.node}
    for name, value in weights.items():
        tensor = nodes[name].attr["value"].tensor
        tensor.ClearField("float_val")
        tensor.ClearField("double_val")
        dtype = np.float32 if tensor.dtype == 1 else np.float64
        tensor.tensor_content = value.detach().numpy().astype(dtype).tobytes()
    path.write_bytes(graph.SerializeToString())

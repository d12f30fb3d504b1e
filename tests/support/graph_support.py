"""Edits DeePMD-kit's files: graphs, through TensorBoard's copy of their full format, and backend-neutral trees."""

import json

import h5py
import numpy as np
from support import model_file
from tensorboard.compat.proto import graph_pb2


class EditedGraph:
    def __init__(self, case):
        self.graph = graph_pb2.GraphDef.FromString(model_file(case).read_bytes())

    def __getitem__(self, name):
        return next(node for node in self.graph.node if node.name == name)

    def tensor(self, name):
        return self[name].attr["value"].tensor

    def add(self, name, op, *inputs):
        return self.graph.node.add(name=name, op=op, input=inputs)

    def set_text(self, name, text):
        self.tensor(name).string_val[0] = text.encode()

    def set_values(self, name, values):
        self.tensor(name).tensor_content = np.asarray(values).tobytes()

    def set_shape(self, name, *shape):
        """The values become zeros, which a graph need not store."""
        tensor = self.tensor(name)
        tensor.tensor_content = b""
        del tensor.tensor_shape.dim[:]
        for size in shape:
            tensor.tensor_shape.dim.add(size=size)

    def set_op(self, old, new):
        for node in self.graph.node:
            node.op = new if node.op == old else node.op

    def change_script(self, section, **changes):
        script = json.loads(self.tensor("train_attr/training_script").string_val[0])
        (script["model"][section] if section else script["model"]).update(changes)
        self.set_text("train_attr/training_script", json.dumps(script))

    def rename(self, old, new):
        for node in self.graph.node:
            node.name = node.name.replace(old, new)
            node.input[:] = [name.replace(old, new) for name in node.input]

    def remove(self, name):
        self.graph.node.remove(self[name])

    def save(self, path):
        path.write_bytes(self.graph.SerializeToString())
        return path


def as_version_0_12(path):
    """`tf_v1` under the names of 0.12, which has no elements either."""
    graph = EditedGraph("tf_v1")
    graph.set_op("DescrptSeA", "DescrptNorot")
    for name in ("model_attr/tmap", "model_attr/model_type", "fitting_attr/dfparam", "fitting_attr/daparam"):
        graph.remove(name)
    graph.rename("filter_type_", "DS_layer_type_")
    graph.rename("descrpt_attr/ntypes", "t_ntypes")
    graph.rename("descrpt_attr/t_", "t_")
    graph.rename("o_energy", "energy_test")
    return graph.save(path)


def inline_tree(path):
    """The tree of a .dp file, with its arrays in place as YAML and .pt2 have them."""

    def inline(node):
        if isinstance(node, dict):
            return {key: inline(value) for key, value in node.items()}
        if isinstance(node, list):
            return [inline(value) for value in node]
        if isinstance(node, str) and node.startswith("/variable"):
            array = file[node][()]
            return {"@class": "np.ndarray", "@is_variable": True, "dtype": array.dtype.name, "value": array.tolist()}
        return node

    with h5py.File(path) as file:
        return inline(json.loads(file.attrs["json"]))

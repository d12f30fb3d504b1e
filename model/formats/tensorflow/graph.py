"""A frozen graph as data: its constants, and the links between its nodes."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from google.protobuf import message, text_format
from numpy.typing import NDArray

from .messages import DATA_TYPES, graph_class

Array = NDArray[Any]

MAX_FILLED = 30_000_000  # entries that the constants of one graph may have beyond what the file stores
_TRANSPARENT = ("Identity", "Cast", "Reshape")
_NUMBERS = {
    "FLOAT": ("<f4", "float_val"),
    "DOUBLE": ("<f8", "double_val"),
    "INT32": ("<i4", "int_val"),
    "INT64": ("<i8", "int64_val"),
}
_NAMES_OF_0_12 = {"t_ntypes": "descrpt_attr/ntypes", "t_avg": "descrpt_attr/t_avg", "t_std": "descrpt_attr/t_std"}


class Damaged(Exception):
    """The file breaks its format. Whoever knows its name adds that, and the remedy."""


def is_binary_graph(start: bytes) -> bool:
    """The format has no magic bytes, but begins with a node, its length, and then its name and op."""
    return re.match(rb"\n[\x80-\xff]{0,4}[\x01-\x7f]\n[\x01-\x7f][\w./-]+\x12", start) is not None


def is_text_graph(start: str) -> bool:
    return re.match(r"(\s|#.*\n)*node\s*:?\s*[{<]", start) is not None


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: str
    inputs: list[tuple[str, int]]  # a node, and which of its outputs
    attributes: Any

    def attribute(self, key: str) -> Any:
        for entry in self.attributes:
            if entry.key == key:
                return entry.value
        raise Damaged(f"the node {self.name} lacks its {key}")


def _modern(name: str) -> str:
    return _NAMES_OF_0_12.get(name) or name.replace("DS_layer_type_", "filter_type_")


def _node(given: Any) -> Node:
    links = (link.partition(":") for link in given.input if not link.startswith("^"))
    inputs = [(_modern(name), int(output) if output.isdecimal() else 0) for name, _, output in links]
    return Node(_modern(given.name), given.op.replace("DescrptNorot", "DescrptSeA"), inputs, given.attr)


class FrozenGraph:
    """It records which constants were read, so that no weight can be left out unnoticed."""

    def __init__(self, content: bytes | str) -> None:
        parsed = graph_class()()
        try:
            if isinstance(content, bytes):
                parsed.ParseFromString(content)
            else:
                text_format.Parse(content, parsed, allow_unknown_field=True)
        except message.DecodeError:
            raise Damaged("it begins as a TensorFlow graph, but is cut short or garbled") from None
        except text_format.ParseError as error:
            cause = f"at line {error.GetLine()}" if error.GetLine() else "in its text"
            raise Damaged(f"it begins as a TensorFlow graph, but is cut short or garbled {cause}") from None
        self._nodes = {node.name: node for node in map(_node, parsed.node)}
        self._users: dict[tuple[str, int], list[Node]] = defaultdict(list)
        self.used: set[str] = set()
        self._filled = 0
        for node in self._nodes.values():
            for position, link in enumerate(node.inputs):
                if link[0] not in self._nodes:
                    raise Damaged(f"it is cut short, and lacks the node {link[0]}")
                only_shapes = node.op == "Shape" or (node.op in _TRANSPARENT and position > 0)
                if not only_shapes and not node.name.startswith("gradients"):
                    self._users[link].append(node)

    def __contains__(self, name: str) -> bool:
        return name in self._nodes

    def __getitem__(self, name: str) -> Node:
        if name not in self._nodes:
            raise ValueError(f"it lacks {name}, so it is incomplete, or a variant that dpaot does not know")
        return self._nodes[name]

    @property
    def nodes(self) -> Iterable[Node]:
        return self._nodes.values()

    def with_op(self, *ops: str) -> list[Node]:
        return [node for node in self.nodes if node.op in ops and not node.name.startswith("gradients")]

    def source(self, node: Node, position: int) -> Node:
        """What an input comes from, past the nodes that only pass it on."""
        for _ in self._nodes:  # a damaged graph may have a cycle
            if position >= len(node.inputs):
                break
            node, position = self._nodes[node.inputs[position][0]], 0
            if node.op not in _TRANSPARENT:
                return node
        raise Damaged(f"the inputs of {node.name} lead nowhere")

    def users(self, node: Node) -> list[Node]:
        """What its first output goes into, past the nodes that only pass it on."""
        pending, found = [node], {node: None}
        for each in pending:
            for user in self._users.get((each.name, 0), ()):
                if user not in found and user.op in _TRANSPARENT:
                    pending.append(user)
                found[user] = None
        return [each for each in found if each is not node and each.op not in _TRANSPARENT]

    def next_with_op(self, node: Node, ops: Collection[str], avoid: str) -> Node:
        """The nearest node downstream with one of the ops, on a path without the op `avoid`."""
        pending, seen = [node], {node}
        for each in pending:
            for user in self.users(each):
                if user.op in ops:
                    return user
                if user not in seen and user.op != avoid:
                    seen.add(user)
                    pending.append(user)
        raise ValueError(f"{node.name} is used in a way that dpaot does not know")

    def constant(self, name: str) -> Array:
        tensor = self._tensor(name)
        kind = DATA_TYPES[tensor.dtype] if 0 <= tensor.dtype < len(DATA_TYPES) else "unknown"
        if kind in ("HALF", "BFLOAT16"):
            raise ValueError(f"its weights are in half precision ({name}), which is not implemented in dpaot")
        if kind not in _NUMBERS:
            raise Damaged(f"{name} holds no numbers")
        dtype, field = _NUMBERS[kind]
        shape = [dim.size for dim in tensor.tensor_shape.dim]
        if len(shape) > 8 or min(shape, default=1) < 0:
            raise Damaged(f"{name} has the shape {shape[:9]}")
        size, content = math.prod(shape), tensor.tensor_content
        if content:
            if len(content) != size * np.dtype(dtype).itemsize:
                raise Damaged(f"{name} has the shape {shape}, but {len(content)} bytes")
            return np.frombuffer(content, dtype).reshape(shape)

        # A short list is filled with its last entry, and an empty one with zeros.
        listed = np.array(getattr(tensor, field), dtype)
        self._filled += math.prod(max(length, 1) for length in shape) - len(listed)
        if len(listed) > size or self._filled > MAX_FILLED:
            raise Damaged(f"{name} has the shape {shape}, but only {len(listed)} number(s) are stored")
        filling = np.full(size - len(listed), listed[-1] if len(listed) else 0, dtype)
        return np.concatenate([listed, filling]).reshape(shape)

    def constant_or(self, name: str, default: Any) -> Array:
        return self.constant(name) if name in self else np.asarray(default)

    def text(self, name: str) -> str:
        """Empty if the graph has no such node."""
        return b"".join(self._tensor(name).string_val).decode(errors="replace") if name in self else ""

    @cached_property
    def script(self) -> dict[str, Any]:
        """The training input, which graphs hold since 2.0; else empty."""
        try:
            return dict(json.loads(self.text("train_attr/training_script") or "{}"))
        except (ValueError, TypeError):
            raise Damaged("the training input inside it is not valid JSON") from None

    def settings(self, *path: str) -> dict[str, Any]:
        """A section of the script's `model`; empty if there is none."""
        section = self.script
        for key in ("model", *path):
            section = section.get(key) or {}
        return section

    def _tensor(self, name: str) -> Any:
        if self[name].op != "Const":
            raise ValueError(f"{name} is not a constant, so it is a variant that dpaot does not know")
        self.used.add(name)
        return self[name].attribute("value").tensor

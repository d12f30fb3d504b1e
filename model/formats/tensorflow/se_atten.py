"""The se_atten and se_atten_v2 descriptors of a graph."""

import re
from itertools import count
from typing import Any

import numpy as np

from .descriptor import Part, Site, common_part, count_types, mask_op, trained_slots
from .graph import Array, Damaged, FrozenGraph, Node
from .nets import Arrays, precision_of, read_embedding_net, read_layer, shape_of, stacked, under
from .refusals import not_implemented
from .tables import joined, read_table

DEFAULT_LN_EPS = 1e-3


def read_se_atten(graph: FrozenGraph, site: Site) -> Part:
    part, stated = common_part(graph, site, "two_body.environment"), site.stated
    n_slots = sum(site.slots)
    if not stated or not part.type_width:
        raise Damaged("it has the descriptor se_atten, but not its settings or its type embedding")
    if trained_slots(graph, site) != n_slots:
        raise not_implemented("a sel of se_atten that was changed after training")
    is_v2 = stated.get("type") == "se_atten_v2"
    smooth = is_v2 or bool(stated.get("smooth_type_embedding") or stated.get("smooth_type_embdding"))
    part.section |= {
        "type": "se_atten_v2" if is_v2 else "se_atten",
        "sel": n_slots,
        "smooth_type_embedding": smooth,
        "tensorflow": {"smoothing_radius": stated.get("rcut_smth", part.section["rcut_smth"]) if smooth else None},
    }
    if tables := graph.with_op("TabulateFusionSeAtten"):
        _add_tables(graph, tables[0], part)
    else:
        _add_nets(graph, part)
    _add_attention(graph, stated, part)
    _add_exclusions(graph, site, part)
    return part


def _add_nets(graph: FrozenGraph, part: Part) -> None:
    net = read_embedding_net(graph, "filter_type_all")
    type_net = read_embedding_net(graph, "filter_type_all", "_two_side_ebd")
    if not net:
        raise not_implemented("an unknown variant of the embedding net of se_atten")
    part.section |= shape_of(graph, [net, type_net], graph.settings("descriptor"))
    part.section["precision"] = precision_of(net[0].matrix)
    part.section["tebd_input_mode"] = "strip" if type_net else "concat"
    part.section["type_one_side"] = not type_net and len(net[0].matrix) == 1 + part.type_width
    part.arrays |= under("two_body.net", stacked([net]))
    if type_net:
        part.arrays |= under("two_body.type_net", stacked([type_net]))


def _add_tables(graph: FrozenGraph, node: Node, part: Part) -> None:
    keys, rows, arrays = joined([read_table(graph, node)], graph.settings("descriptor"))
    part.section |= keys | {"tebd_input_mode": "strip"}
    part.section["tensorflow"]["table_rows"] = rows
    part.arrays |= under("two_body.net", arrays)

    gather = graph.source(node, 4)
    if part.section["smooth_type_embedding"] and gather.op == "Mul":
        gather = graph.source(gather, 0)
    if gather.op != "GatherV2":
        raise not_implemented(f"an unknown variant of the table {node.name}")
    name, n_rows = graph.source(gather, 0).name, count_types(graph) + 1
    if (by_pair := graph.constant(name)).shape != (n_rows**2, keys["neuron"][-1]):
        raise Damaged(f"{name} has the shape {list(by_pair.shape)}")
    part.arrays["two_body.type_table"] = by_pair.reshape(n_rows, n_rows, -1)[:-1]


def _attention_layer(graph: FrozenGraph, scope: str) -> Arrays:
    def norm(weight: str) -> Array:
        pattern = re.compile(rf"{scope}/layer_normalization(_\d+)?/{weight}")
        names = (node.name for node in graph.nodes if pattern.fullmatch(node.name))
        return graph.constant(next(names, f"{scope}/layer_normalization/{weight}"))

    blocks = [read_layer(graph, f"{scope}/c_{name}/{{}}").weights for name in ("query", "key", "value")]
    if len({block["matrix"].shape for block in blocks}) > 1:
        raise Damaged(f"the queries, keys and values of {scope} differ in shape")
    project = {name: np.concatenate([block[name] for block in blocks], axis=-1) for name in ("matrix", "bias")}
    output = read_layer(graph, f"{scope}/c_out/{{}}").weights
    return (
        under("project", project) | under("output", output) | {"norm.matrix": norm("gamma"), "norm.bias": norm("beta")}
    )


def _ln_eps(graph: FrozenGraph, stated: dict[str, Any]) -> float:
    """The script of a graph that was converted from another backend leaves it to that one's default."""
    for node in graph.with_op("Const"):
        if re.fullmatch(r"attention_layer_0/layer_normalization(_\d+)?/(batchnorm/)?add/y", node.name):
            return graph.constant(node.name).item()
    return stated.get("ln_eps") or DEFAULT_LN_EPS


def _add_attention(graph: FrozenGraph, stated: dict[str, Any], part: Part) -> None:
    n_layers = next(k for k in count() if f"attention_layer_{k}/c_query/matrix" not in graph)
    part.section["attn_layer"] = n_layers
    if not n_layers:
        return
    for k in range(n_layers):
        part.arrays |= under(f"layers.{k}", _attention_layer(graph, f"attention_layer_{k}"))
    part.section |= {
        "attn": len(part.arrays["layers.0.output.matrix"]),
        "attn_dotr": stated.get("attn_dotr", True),
        "ln_eps": _ln_eps(graph, stated),
        "temperature": 1.0,
    }
    part.section["tensorflow"]["masks_self"] = stated.get("attn_mask", False)


def _add_exclusions(graph: FrozenGraph, site: Site, part: Part) -> None:
    mask = mask_op(graph, site.environment)
    if not mask:
        return
    part.section["exclude_types"] = site.exclusions
    if part.section["smooth_type_embedding"]:
        centers = np.ravel(site.exclusions).astype(int)
        if mask == "Mul" or part.arrays["two_body.environment.mean"][centers].any():
            raise not_implemented("a form of exclude_types in a smooth se_atten that is not invariant under rotation")
    elif "ln_eps" not in graph.settings("descriptor"):  # a script of 2.x
        part.section["tensorflow"]["excluded_attend"] = part.section["attn_layer"] > 0

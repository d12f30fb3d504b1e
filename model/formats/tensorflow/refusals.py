"""Recognises the graphs that dpaot cannot reproduce."""

import re

from .graph import Damaged, FrozenGraph, Node

RADIAL_OPS = ("ProdEnvMatR", "DescrptSeR")
ENVIRONMENT_OPS = ("ProdEnvMatA", "DescrptSeA", "ProdEnvMatAMix", *RADIAL_OPS)
_OUTPUTS = {"ener": ("o_energy", "energy_test"), "dipole": ("o_dipole",), "polar": ("o_polar",)}
_BY_OP = {
    "Descrpt": "the descriptor loc_frame",
    "DescrptSeAMask": "the descriptor se_a_mask",
    "DescrptSeAEf.*": "the descriptor se_a_ef",
    ".*Nvnmd.*": "quantised nets (NVNMD)",
}
_BY_NAME = {
    "modifier_attr/.*": "a long-range term (a modifier, as in DPLR)",
    "spin_attr/.*": "spin",
}
_OTHER_DESCRIPTORS = ("se_a_tpe", "se_a_ebd", "se_a_ebd_v2", "se_a_tpe_v2")
_WEIGHT = re.compile(r".*/(matrix|bias|idt|gamma|beta)(_[^/]*)?")


def not_implemented(what: str) -> ValueError:
    return ValueError(f"it has {what}, which is not implemented in dpaot; run this model with DeePMD-kit")


def model_type(graph: FrozenGraph) -> str:
    return graph.text("model_attr/model_type") or "ener"


def checked_environments(graph: FrozenGraph) -> list[Node]:
    """The nodes that build environment matrices, if the graph is one that dpaot can reproduce."""
    if graph.with_op("VariableV2", "VarHandleOp"):
        raise ValueError("it is a graph without weights, from a training checkpoint; run DeePMD-kit's `dp freeze`")
    if (kind := graph.settings().get("type", "standard")) != "standard":
        raise not_implemented(f"the model type {kind}")
    environments = graph.with_op(*ENVIRONMENT_OPS)
    descriptor = graph.settings("descriptor").get("type")
    if len(environments) > 1 and descriptor != "hybrid":
        raise not_implemented("an unknown descriptor of several parts" if graph.script else "the descriptor se_ar")
    if descriptor in _OTHER_DESCRIPTORS:
        raise not_implemented(f"the descriptor {descriptor}")
    ops = {node.op for node in graph.nodes}
    for words, signs in ((ops, _BY_OP), ([node.name for node in graph.nodes], _BY_NAME)):
        for pattern, what in signs.items():
            if any(map(re.compile(pattern).fullmatch, words)):
                raise not_implemented(what)
    if graph.settings("fitting_net").get("use_aparam_as_mask"):
        raise not_implemented("masked atoms (use_aparam_as_mask)")
    if model_type(graph) not in _OUTPUTS:
        raise not_implemented(f"a {model_type(graph)} head")

    if not environments and "descrpt_attr/ntypes" not in graph and not graph.script:
        raise ValueError("it is a TensorFlow graph, but not a model of DeePMD-kit")
    if not environments or not any(name in graph for name in _OUTPUTS[model_type(graph)]):
        raise Damaged("it is cut short, and lacks its descriptor or its output")
    return environments


def refuse_unused_weights(graph: FrozenGraph) -> None:
    for node in graph.with_op("Const"):
        if node.name not in graph.used and _WEIGHT.fullmatch(node.name):
            raise not_implemented(f"an unknown variant of a net, with the weight {node.name}")

"""From a graph to a config and named arrays."""

from ....runtime.info import placeholder_names
from ..found import Found
from .descriptor import Part, Site, count_types
from .graph import FrozenGraph, Node
from .handover import read_handover
from .head import read_head, settle_polar
from .nets import under
from .refusals import checked_environments, not_implemented, refuse_unused_weights
from .se_atten import read_se_atten
from .typed_slots import read_typed_slots


def read_model(graph: FrozenGraph) -> Found:
    environments = checked_environments(graph)
    descriptor = _read_descriptor(graph, environments)
    head, without_output = read_head(graph, shared=descriptor.type_width > 0)
    handover = read_handover(graph, environments, head.arrays)
    refuse_unused_weights(graph)
    if descriptor.section["type"] not in ("se_e2_r", "se_e3", "hybrid"):
        descriptor.section["axis_neuron"] = _axis_neuron(descriptor, head)
    if head.section["type"] == "polar":
        settle_polar(head, sum(each["neuron"][-1] for each in descriptor.section.get("list", [descriptor.section])))
    section = {
        "type_map": _type_map(graph),
        "descriptor": descriptor.section,
        "fitting_net": head.section,
        "atom_exclude_types": without_output,
        **handover.section,
    }
    arrays = under("descriptor", descriptor.arrays) | under("head", head.arrays) | under("handover", handover.arrays)
    return Found(section, arrays, graph.constant_or("train_attr/min_nbor_dist", 0.0).item())


def _read_descriptor(graph: FrozenGraph, environments: list[Node]) -> Part:
    stated = graph.settings("descriptor")
    if stated.get("type") != "hybrid":
        read = read_se_atten if environments[0].op == "ProdEnvMatAMix" else read_typed_slots
        return read(graph, Site(environments[0], stated))

    by_statistics = {graph.source(each, 5).name: each for each in environments}
    if any(each.op == "ProdEnvMatAMix" for each in environments):
        raise not_implemented("a hybrid with se_atten")
    if len(stated.get("list") or []) != len(environments):
        raise not_implemented("an unknown variant of the hybrid descriptor")
    hybrid = Part({"type": "hybrid", "list": []})
    for k, section in enumerate(stated["list"]):
        if (environment := by_statistics.get(f"descrpt_attr_{k}/t_avg")) is None:
            raise not_implemented("an unknown variant of the hybrid descriptor")
        part = read_typed_slots(graph, Site(environment, section, f"_{k}"))
        if part.section["type"] == "se_e2_a":
            part.section["axis_neuron"] = section.get("axis_neuron", section.get("n_axis_neuron", 4))
        hybrid.section["list"].append(part.section)
        hybrid.arrays |= under(f"members.{k}", part.arrays)
    return hybrid


def _axis_neuron(descriptor: Part, head: Part) -> int:
    n_inputs = head.arrays["net.layers.0.matrix"].shape[1]
    n_products = n_inputs - descriptor.type_width - head.section["numb_fparam"] - head.section["numb_aparam"]
    axis_neuron, rest = divmod(n_products, descriptor.section["neuron"][-1])
    if rest or axis_neuron < 1:
        raise not_implemented(f"an unknown variant of the fitting net, with {n_inputs} inputs")
    return axis_neuron


def _type_map(graph: FrozenGraph) -> list[str]:
    """A graph may list too many names, too few, or one twice, of which LAMMPS finds only the first."""
    names = placeholder_names(count_types(graph))
    for t, name in enumerate(graph.text("model_attr/tmap").split()[: len(names)]):
        names[t] = f"{name}_{t}" if name in names[:t] else name
    return names

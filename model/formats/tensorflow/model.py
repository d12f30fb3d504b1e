"""From a graph to a config and named arrays."""

from ....runtime.info import placeholder_names
from ..found import Found
from .descriptor import Part, count_types
from .graph import FrozenGraph
from .head import read_head, settle_polar
from .nets import under
from .refusals import checked_environment, not_implemented, refuse_unused_weights
from .se_atten import read_se_atten
from .se_e2_a import read_se_e2_a


def read_model(graph: FrozenGraph) -> Found:
    environment = checked_environment(graph)
    descriptor = (read_se_atten if environment.op == "ProdEnvMatAMix" else read_se_e2_a)(graph, environment)
    head, without_output = read_head(graph, shared=descriptor.type_width > 0)
    refuse_unused_weights(graph)
    descriptor.section["axis_neuron"] = _axis_neuron(descriptor, head)
    if head.section["type"] == "polar":
        settle_polar(head, descriptor.section["neuron"][-1])
    section = {
        "type_map": _type_map(graph),
        "descriptor": descriptor.section,
        "fitting_net": head.section,
        "atom_exclude_types": without_output,
    }
    arrays = under("descriptor", descriptor.arrays) | under("head", head.arrays)
    return Found(section, arrays, graph.constant_or("train_attr/min_nbor_dist", 0.0).item())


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

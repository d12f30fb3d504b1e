"""The pair table of a graph that was trained with use_srtab."""

import numpy as np

from .descriptor import Part, count_types
from .graph import Damaged, FrozenGraph, Node
from .nets import ADDITIONS, Arrays
from .refusals import model_type, not_implemented


def read_handover(graph: FrozenGraph, environments: list[Node], of_head: Arrays) -> Part:
    """Keys of the `model` section, and the weights of a `Handover`. It is empty if the graph has no table."""
    tables, switches = graph.with_op("PairTab", "TabInter"), graph.with_op("SoftMinSwitch")
    if not tables and not switches:
        return Part()
    if len(tables) != 1 or len(switches) != 1 or model_type(graph) != "ener":
        raise not_implemented("an unknown variant of use_srtab")
    if any(each.op == "ProdEnvMatAMix" for each in environments):
        raise not_implemented("use_srtab with se_atten")
    alpha, inner, outer = (switches[0].attribute(key).f for key in ("alpha", "rmin", "rmax"))
    if environments[0].op.startswith("ProdEnvMat"):  # such releases round the width of a switch
        outer = inner + float(np.float32(outer - inner))
    name = graph.settings().get("use_srtab") or "a table in the graph"

    n_types = count_types(graph)
    info, data = (graph.constant(graph.source(tables[0], k).name).astype(np.float64).ravel() for k in range(2))
    if len(info) != 4 or info[3] != n_types or len(data) != 4 * n_types**2 * info[2]:
        raise Damaged(f"its pair table has {len(data)} numbers, which does not fit {info[:4].tolist()}")
    adds_bias = any(node.op in ADDITIONS for node in graph.users(tables[0]))
    bias = np.zeros((n_types, 1)) + (graph.constant_or("fitting_attr/t_bias_atom_e", 0).reshape(-1, 1) * adds_bias)
    return Part(
        {"use_srtab": name, "sw_rmin": inner, "sw_rmax": outer, "smin_alpha": alpha},
        {
            "table.grid": info[:2],
            "table.coefficients": data.reshape(n_types, n_types, -1, 4),
            "bias": bias - of_head["out_bias"],  # the graph switches the net's offsets off with it
        },
    )

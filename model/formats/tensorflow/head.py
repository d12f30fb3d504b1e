"""The fitting nets of a graph, and what is done with their output."""

import numpy as np

from .descriptor import Part, count_types
from .graph import Array, Damaged, FrozenGraph
from .nets import ADDITIONS, Net, precision_of, read_layer, read_layers, shape_of, stacked, under, uses_of
from .refusals import model_type, not_implemented

_BATCHED_PRODUCTS = ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
_OUT = "model_attr/model_attr/t_out_"


def read_head(graph: FrozenGraph, shared: bool) -> tuple[Part, list[int]]:
    """Also the types that have no output. `shared`: one net serves all types."""
    kind, types = model_type(graph), range(count_types(graph))
    selected = list(types) if kind == "ener" else graph.constant("model_attr/sel_type").ravel().tolist()
    if not selected or not set(selected) <= set(types):
        raise Damaged(f"its sel_type is {selected[:20]}")
    endings = [""] if shared else [f"_type_{t}" if t in selected else None for t in types]
    nets = [[] if ending is None else _read_net(graph, ending) for ending in endings]
    present = [net for net in nets if net]

    part = Part({"type": kind, "tensorflow": True}, under("net", stacked(nets)))
    part.section |= shape_of(graph, [net[:-1] for net in present], graph.settings("fitting_net"))
    part.section["precision"] = precision_of(present[0][0].matrix)
    _add_parameters(graph, part)
    if kind == "ener":
        _add_energy(graph, nets, part)
    elif graph.constant_or(f"{_OUT}bias", 0).any() and kind == "polar":
        raise not_implemented("a polar head with a second shift")
    elif kind == "polar":
        _add_polar(graph, nets, selected, part)
    return part, [t for t in types if t not in selected]


def _read_net(graph: FrozenGraph, ending: str) -> Net:
    if shared_names := graph.settings("fitting_net").get("layer_name"):
        plain_names = [*(f"layer_{k}" for k in range(len(shared_names) - 1)), "final_layer"]
        names = [f"share_{own}" if own else plain for own, plain in zip(shared_names, plain_names, strict=True)]
        return [read_layer(graph, f"{name}{ending}/{{}}") for name in names]
    hidden = read_layers(graph, lambda k: f"layer_{k}{ending}/{{}}")
    return [*hidden, read_layer(graph, f"final_layer{ending}/{{}}")]


def _add_parameters(graph: FrozenGraph, part: Part) -> None:
    means, inverse_stds = [np.zeros(0)], [np.zeros(0)]
    for name in ("fparam", "aparam"):
        part.section[f"numb_{name}"] = size = int(graph.constant_or(f"fitting_attr/d{name}", 0).item())
        if size:
            means.append(graph.constant(f"fitting_attr/t_{name}_avg").ravel())
            inverse_stds.append(graph.constant(f"fitting_attr/t_{name}_istd").ravel())
    part.arrays |= {"parameter_mean": np.concatenate(means), "parameter_inverse_std": np.concatenate(inverse_stds)}


def _by_type(graph: FrozenGraph, name: str, default: float) -> Array:
    values = graph.constant_or(name, [default] * count_types(graph)).astype(np.float64).ravel()
    if len(values) != count_types(graph):
        raise Damaged(f"{name} has {len(values)} entries for {count_types(graph)} types")
    return values


def _last(part: Part, weight: str) -> str:
    return f"net.layers.{len(part.section['neuron'])}.{weight}"


def _add_energy(graph: FrozenGraph, nets: list[Net], part: Part) -> None:
    """E = (F(x) - F(x0) + a + bias) std + out_bias, with F(x0) and a only where a net is pinned."""
    types = range(count_types(graph))
    pinned = np.array([len(uses_of(graph, nets[t % len(nets)][-1])) > 1 for t in types])
    pins = np.array([graph.constant_or(f"atom_{t}_ener", 0.0).item() for t in types])
    std = _by_type(graph, f"{_OUT}std", 1.0)
    offset = (pins + _by_type(graph, "fitting_attr/t_bias_atom_e", 0.0)) * std + _by_type(graph, f"{_OUT}bias", 0.0)

    # Before 2.2 the last bias holds the atom's whole energy. Outside the net, it is always added in float64.
    last_bias = part.arrays[_last(part, "bias")]
    if last_bias.shape != (len(nets), 1):
        raise Damaged("its fitting nets give more than an energy")
    moved = np.where(pinned, 0.0, last_bias[:, 0]) * std
    part.arrays[_last(part, "bias")] = np.zeros_like(last_bias)
    if "fitting_attr/t_bias_atom_e" in graph:
        part.arrays["net_bias"] = moved[:, None]
    else:
        offset = offset + moved
    part.arrays |= {"out_bias": offset[:, None], "net_scale": std}
    if pinned.any():
        part.section["atom_ener"] = [float(offset[t]) if pinned[t] else None for t in types]


def _scale_and_shift(graph: FrozenGraph, t: int) -> tuple[float, float]:
    """They follow the two products with the rotation matrix. The script's are in another order than it seems."""
    product = graph[f"final_layer_type_{t}/bias"]
    for _ in range(2):
        product = graph.next_with_op(product, _BATCHED_PRODUCTS, avoid="Transpose")
    scaling = next((node for node in graph.users(product) if node.op == "Mul"), None)
    if scaling is None:
        return 1.0, 0.0
    scale = graph.constant(graph.source(scaling, 1).name).item()
    addition = next((node for node in graph.users(scaling) if node.op in ADDITIONS), None)
    if addition is None or "fitting_attr/t_constant_matrix" in graph:
        return scale, 0.0
    return scale, graph.constant(graph.source(graph.source(addition, 1), 0).name).item()


def _add_polar(graph: FrozenGraph, nets: list[Net], selected: list[int], part: Part) -> None:
    """alpha = scale B^T K B + c I, with K = diag(o) or O + O^T. Our head scales c too, and halves that sum."""
    if len(nets) != count_types(graph) or "final_layer/matrix" in graph:
        raise not_implemented("a polar head with a type embedding")
    if graph.script and "training" not in graph.script:
        raise ValueError("its polar head was converted from another backend, and has a second shift; use the original")
    scales, shifts = np.ones(len(nets)), np.zeros(len(nets))
    for position, t in enumerate(selected):
        scales[t], shifts[t] = _scale_and_shift(graph, t)
        if "fitting_attr/t_constant_matrix" in graph:
            shifts[t] = graph.constant("fitting_attr/t_constant_matrix").ravel()[position]
    factors = (scales != 0).astype(np.float64)  # a scale of 0 goes into the net, so that the shift survives
    scales[scales == 0] = 1
    for weight in ("matrix", "bias"):
        part.arrays[_last(part, weight)] = (part.arrays[_last(part, weight)].T * factors).T
    part.section["scale"] = scales.tolist()
    part.arrays["out_bias"] = (shifts / scales)[:, None] * np.eye(3).ravel()


def settle_polar(part: Part, n_axes: int) -> None:
    """Whether K is diagonal shows in the width of the output, once that of the descriptor is known."""
    part.section["fit_diag"] = part.arrays[_last(part, "bias")].shape[1] == n_axes
    if not part.section["fit_diag"]:
        for weight in ("matrix", "bias"):
            part.arrays[_last(part, weight)] = 2 * part.arrays[_last(part, weight)]

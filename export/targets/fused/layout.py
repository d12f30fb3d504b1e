"""The arrays of a fused program, as runtime/engine/programs/fused/tables.cpp reads them."""

from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import pad

from ....model.nn.lookup import Lookup
from ....model.pair_terms.core import RAMP
from ....runtime.declarations import NeighborList
from .basis import Chosen
from .factors import Factors
from .form import Dense, Form
from .restated import Restated, RestatedNet, is_of_first_release
from .series import Series
from .tables import Grid

ACTIVATION_CODES = ("linear", "tanh", "gelu", "relu", "relu6", "softplus", "sigmoid", "silu", "silut")
WIDTH_STEP = 16

Arrays = dict[str, Tensor]


def integers(value: object) -> Tensor:
    return torch.as_tensor(value).to(torch.int32)


def floats(value: object) -> Tensor:
    return torch.as_tensor(value, dtype=torch.float64)


def under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": value for name, value in arrays.items()}


def _padded(channels: Tensor) -> Tensor:
    return pad(channels, (0, -channels.shape[-1] % WIDTH_STEP))


def layer_arrays(layers: list[Dense], dtype: torch.dtype) -> Arrays:
    arrays: Arrays = {}
    for index, layer in enumerate(layers):
        entries = {name: getattr(layer, name).to(dtype) for name in ("matrix", "bias", "step")}
        entries["activation"] = integers(ACTIVATION_CODES.index(layer.activation))
        entries |= {"threshold": floats(layer.threshold), "skip": integers(layer.skip)}
        arrays |= under(str(index), entries)
    return arrays


def _lookup(lookup: Lookup, k: int) -> Arrays:
    return {
        "coefficients": lookup.of_net(k).transpose(0, 1),
        "start": lookup.start[k],
        "step": lookup.step[k],
        "first_row": integers(lookup.first_row[k]),
    }


def _of_form(k: int, arrays: Arrays) -> Arrays:
    return under(f"part.{k}", arrays) if k else arrays


def _channels(form: Form, t: int, project: Tensor, pairs: Tensor) -> Arrays:
    return {"base": _padded(form.base[t] @ project), "slot": _padded(form.slot[t] @ project), "pairs": integers(pairs)}


def _list(edges: NeighborList, n_types: int) -> Arrays:
    arrays = {"cutoff": floats(edges.cutoff)}
    if edges.cap:
        arrays |= {"cap": integers(edges.cap[:n_types]), "total_cap": integers(edges.total_cap)}
        arrays["cap_key"] = integers(list(edges.cap_key.encode()))
    return arrays


def _all_pairs(form: Form) -> Tensor:
    return torch.cartesian_prod(torch.arange(form.n_axes), torch.arange(form.width))


def _all_features(form: Form) -> Tensor:
    pairs = _all_pairs(form)
    return torch.eye(len(pairs), dtype=torch.float64)[pairs[:, 1] * form.n_axes + pairs[:, 0]]


def fixed_arrays(whole: Restated, dtype: torch.dtype) -> Arrays:
    """Everything that involves no approximation."""
    arrays = around_the_net(whole)
    for k, form in enumerate(whole.forms):
        arrays |= _of_form(k, _fixed_arrays_of(form))
    shared = whole.edges_of(whole.net) if whole.net.parts else NeighborList("edges", whole.net.cutoff)
    arrays |= under("shared", _list(shared, whole.n_types))
    # Engines that know nothing of parts and pair terms miss `embedding_scale`, and so refuse the file.
    if is_of_first_release(whole.model):
        arrays["embedding_scale"] = arrays.pop("scale")

    features = [_all_features(form) for form in whole.forms]
    for t in range(whole.n_types):
        center = {
            "offset": whole.offset[t],
            "has_energy": integers(whole.model.has_output[t]),
            "subtracts_vacuum": integers(whole.subtracts_vacuum[t]),
            **under("exact.layer", layer_arrays(whole.fitting(t, features), dtype)),
        }
        arrays |= under(f"center.{t}", center)
    return arrays


def _fixed_arrays_of(form: Form) -> Arrays:
    environment = form.environment
    arrays = {"protection": floats(environment.protection), "scale": floats(form.scale)}
    arrays |= _list(form.edges, form.n_types)
    if isinstance(form.embeddings, Lookup):
        for k in range(int(form.nets.max()) + 1):
            arrays |= under(f"lookup.{k}", _lookup(form.embeddings, k))
    else:
        for k, layers in enumerate(form.embeddings):
            arrays |= under(f"embedding.{k}", layer_arrays(layers, torch.float64))
    # Engines that know nothing of the other switch miss `pair_gain`, and so refuse the file.
    gain_name = "pair_gain"
    if form.smoothing_radius is not None:
        arrays["smoothing_radius"], gain_name = floats(form.smoothing_radius), "pair_gain_cubic"

    identity = torch.eye(form.width, dtype=torch.float64)
    for t in range(form.n_types):
        center = {
            "statistics": torch.cat([environment.mean[t, :1], environment.std[t, :2]]),
            "nets": integers(form.nets[t]),
            "rules": integers(form.rules[t]),
            **under("exact", _channels(form, t, identity, _all_pairs(form))),
        }
        if form.statistics is not environment:
            center["input_statistics"] = torch.stack([form.statistics.mean[t, 0], form.statistics.std[t, 0]])
        if form.pair_bias is not None:
            center["pair_bias"] = form.pair_bias[t]
        if form.pair_gain is not None:
            center[gain_name] = form.pair_gain[t]
        arrays |= under(f"center.{t}", center)
    return arrays


def around_the_net(whole: RestatedNet) -> Arrays:
    """The statistics of the parameters, and the pair terms."""
    model, net = whole.model, whole.net
    arrays = {"parameter_shift": whole.parameter_shift, "parameter_scale": whole.parameter_scale}

    def edges_of(declared: NeighborList) -> Arrays:
        return _list(declared, whole.n_types) | {"deleted": integers(model.prepare.deleted)}

    for k, (weight, table) in enumerate(whole.tables):
        splines = {"grid": table.table.grid, "coefficients": weight * table.table.coefficients}
        arrays |= under(f"pair_table.{k}", edges_of(whole.edges_of(table)) | splines)
    if core := model.core:
        own = {"ramp": floats(RAMP), "radius": core.radius, "strength": core.zbl.strength, "decay": core.zbl.decay}
        arrays |= under("core", edges_of(replace(model.lists[0], cutoff=float(core.radius.max()))) | own)
    if handover := net.handover:
        part = net.descriptor.part_for_srtab()
        edges = net.lists[0] if part is None else net.parts[part].lists[0]
        # The engine knows the nearest neighbour, but not the nearest one that is left.
        may_lose_nearest = bool(net.lists[0].exclusions) or 0 in edges.cap
        floor_from = -handover.alpha * handover.log_floor
        numbers = {name: getattr(handover, name) for name in ("inner", "outer", "alpha", "log_floor")}
        numbers["idle_up_to"] = 0 if may_lose_nearest and floor_from < edges.cutoff else floor_from
        own = {name: floats(value) for name, value in numbers.items()} | handover.table.state_dict()
        arrays |= under("handover", edges_of(edges) | own | {"bias": (handover.bias + net.offsets)[:, 0]})
    return arrays


def reduced_arrays(
    whole: Restated, grids: list[Grid], tables: list[list[Tensor]], chosen: Chosen, dtype: torch.dtype
) -> Arrays:
    """The tables and nets for the chosen products. `tables` go by form, and by the type of the centre."""
    arrays: Arrays = {}
    for k, (form, grid) in enumerate(zip(whole.forms, grids, strict=True)):
        _, kink, reach = grid.radii
        own = {"radii": floats([reach, kink, form.environment.rcut_smth]), "pieces": integers(grid.pieces)}
        for t, selections in enumerate(chosen):
            own[f"center.{t}.table"] = _padded(tables[k][t] @ selections[k].project).to(dtype)
            own |= under(f"center.{t}.reduced", _channels(form, t, selections[k].project, selections[k].pairs))
        arrays |= _of_form(k, own)
    for t, selections in enumerate(chosen):
        layers = whole.fitting(t, [each.features for each in selections])
        arrays |= under(f"center.{t}.reduced.layer", layer_arrays(layers, dtype))
    return arrays


def series_arrays(k: int, series: Series, coefficients: list[Tensor]) -> Arrays:
    """For form k. `coefficients` are [T, terms, channels] for each centre type."""
    arrays = {"series.radius": floats(series.radius), "series.variable": series.variable}
    return _of_form(k, arrays | {f"center.{t}.series": _padded(each) for t, each in enumerate(coefficients)})


def factor_arrays(t: int, factors: dict[int, Factors], misfit: float) -> Arrays:
    """`factors` go by the number of their layer."""
    arrays = {"most_misfit": floats(misfit**2)}
    for index, each in factors.items():
        arrays |= under(f"factors.{index}", vars(each) | {"order": integers(each.order)})
    return under(f"center.{t}.reduced", arrays)


def serialise(arrays: Arrays) -> bytes:
    return safetensors.torch.save({name: value.clone().contiguous() for name, value in arrays.items()})

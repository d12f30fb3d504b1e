"""The arrays of a fused program, as runtime/engine/programs/fused/tables.cpp reads them."""

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import pad

from ....model.nn.lookup import Lookup
from .basis import Basis
from .factors import Factors
from .form import Dense, Form
from .series import Series
from .tables import Grid

ACTIVATION_CODES = ("linear", "tanh", "gelu", "relu", "relu6", "softplus", "sigmoid", "silu", "silut")
WIDTH_STEP = 16

Arrays = dict[str, Tensor]


def _integers(value: object) -> Tensor:
    return torch.as_tensor(value).to(torch.int32)


def _floats(value: object) -> Tensor:
    return torch.as_tensor(value, dtype=torch.float64)


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": value for name, value in arrays.items()}


def _padded(channels: Tensor) -> Tensor:
    return pad(channels, (0, -channels.shape[-1] % WIDTH_STEP))


def _layers(layers: list[Dense], dtype: torch.dtype) -> Arrays:
    arrays: Arrays = {}
    for index, layer in enumerate(layers):
        entries = {name: getattr(layer, name).to(dtype) for name in ("matrix", "bias", "step")}
        entries["activation"] = _integers(ACTIVATION_CODES.index(layer.activation))
        entries |= {"threshold": _floats(layer.threshold), "skip": _integers(layer.skip)}
        arrays |= _under(str(index), entries)
    return arrays


def _lookup(lookup: Lookup, k: int) -> Arrays:
    return {
        "coefficients": lookup.of_net(k).transpose(0, 1),
        "start": lookup.start[k],
        "step": lookup.step[k],
        "first_row": _integers(lookup.first_row[k]),
    }


def _plan(form: Form, t: int, project: Tensor, pairs: Tensor, features: Tensor, dtype: torch.dtype) -> Arrays:
    return {
        "base": _padded(form.base[t] @ project),
        "slot": _padded(form.slot[t] @ project),
        "pairs": _integers(pairs),
        **_under("layer", _layers(form.fitting(t, features), dtype)),
    }


def fixed_arrays(form: Form, dtype: torch.dtype) -> Arrays:
    """Everything that involves no approximation."""
    model, environment = form.model, form.environment
    arrays = {
        "protection": _floats(environment.protection),
        "embedding_scale": _floats(form.scale),
        "parameter_shift": form.parameter_shift,
        "parameter_scale": form.parameter_scale,
    }
    if model.capped:
        edges = model.lists[0]
        arrays |= {"cap": _integers(edges.cap[: form.n_types]), "total_cap": _integers(edges.total_cap)}
    if isinstance(form.embeddings, Lookup):
        for k in range(int(form.nets.max()) + 1):
            arrays |= _under(f"lookup.{k}", _lookup(form.embeddings, k))
    else:
        for k, layers in enumerate(form.embeddings):
            arrays |= _under(f"embedding.{k}", _layers(layers, torch.float64))
    # Engines that know nothing of the other switch miss `pair_gain`, and so refuse the file.
    gain_name = "pair_gain"
    if form.smoothing_radius is not None:
        arrays["smoothing_radius"], gain_name = _floats(form.smoothing_radius), "pair_gain_cubic"

    identity = torch.eye(form.width, dtype=torch.float64)
    pairs = torch.cartesian_prod(torch.arange(form.n_axes), torch.arange(form.width))
    features = torch.eye(len(pairs), dtype=torch.float64)[pairs[:, 1] * form.n_axes + pairs[:, 0]]
    for t in range(form.n_types):
        center = {
            "statistics": torch.cat([environment.mean[t, :1], environment.std[t, :2]]),
            "nets": _integers(form.nets[t]),
            "rules": _integers(form.rules[t]),
            "offset": form.offset[t],
            "has_energy": _integers(model.has_output[t]),
            "subtracts_vacuum": _integers(form.subtracts_vacuum[t]),
            **_under("exact", _plan(form, t, identity, pairs, features, dtype)),
        }
        if form.pair_bias is not None:
            center["pair_bias"] = form.pair_bias[t]
        if form.pair_gain is not None:
            center[gain_name] = form.pair_gain[t]
        arrays |= _under(f"center.{t}", center)
    return arrays


def reduced_arrays(
    form: Form, grid: Grid, tables: list[Tensor], bases: list[Basis], chosen: list[Tensor], dtype: torch.dtype
) -> Arrays:
    """The tables and nets for the `chosen` pairs of each centre type's basis."""
    _, kink, reach = grid.radii
    arrays = {"radii": _floats([reach, kink, form.environment.rcut_smth]), "pieces": _integers(grid.pieces)}
    for t, (table, basis, pairs) in enumerate(zip(tables, bases, chosen, strict=True)):
        project = basis.project[:, : int(pairs.max()) + 1]
        arrays[f"center.{t}.table"] = _padded(table @ project).to(dtype)
        plan = _plan(form, t, project, pairs, basis.features(pairs, form.n_axes), dtype)
        arrays |= _under(f"center.{t}.reduced", plan)
    return arrays


def series_arrays(series: Series, coefficients: list[Tensor]) -> Arrays:
    """`coefficients` are [T, terms, channels] for each centre type."""
    arrays = {"series.radius": _floats(series.radius), "series.variable": series.variable}
    return arrays | {f"center.{t}.series": _padded(each) for t, each in enumerate(coefficients)}


def factor_arrays(t: int, factors: dict[int, Factors], misfit: float) -> Arrays:
    """`factors` go by the number of their layer."""
    arrays = {"most_misfit": _floats(misfit**2)}
    for index, each in factors.items():
        arrays |= _under(f"factors.{index}", vars(each) | {"order": _integers(each.order)})
    return _under(f"center.{t}.reduced", arrays)


def serialise(arrays: Arrays) -> bytes:
    return safetensors.torch.save({name: value.clone().contiguous() for name, value in arrays.items()})

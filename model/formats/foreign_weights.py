"""Fills a model from arrays that have the names of DeePMD-kit's PyTorch backend."""

import torch
from torch import Tensor, nn

from ..descriptors.parts.environment import Environment
from ..foreign import ForeignState, common_row, with_vector_columns
from ..heads.base import Head
from ..nn.mlp import MLP
from ..pair_terms.handover import Handover
from ..pair_terms.table import PairTable
from ..potentials.fitted.potential import Fitted
from ..potentials.linear.pairtab import PairTab
from ..potentials.linear.potential import Linear
from .names import foreign_name

_OF_A_FROZEN_SUM = "nsels", "rcuts", "zbl_weight"  # they follow from the config


def load_foreign(model: nn.Module, state: ForeignState) -> None:
    _load_tree(model, state)
    if leftovers := state.leftovers():
        raise ValueError(f"it has weights that dpaot would not use, such as {leftovers[0]}")


def _load_tree(module: nn.Module, state: ForeignState) -> None:
    if isinstance(module, Linear):
        return _load_sum(module, state)
    if isinstance(module, PairTab):
        return _load_table(module.table, module.out_bias, state)
    if isinstance(module, Fitted) and module.handover:
        return _load_with_handover(module, module.handover, state)
    if isinstance(module, Environment):
        return _load_environment(module, state)
    if isinstance(module, MLP):
        return _load_nets(module, state)
    if isinstance(module, Head):
        return _load_head(module, state)
    for name in module.state_dict():
        if "." not in name:  # its own, and not a child's
            state.load(getattr(module, name), foreign_name(module, name))
    _load_children(module, state)


def _load_children(module: nn.Module, state: ForeignState, without: nn.Module | None = None) -> None:
    for name, child in module.named_children():
        if child is without:
            continue
        foreign = foreign_name(module, name)
        if "{}" in foreign:
            for k, parameter in enumerate(child.parameters()):
                state.load(parameter, foreign.format(k))
        else:
            _load_tree(child, state.within(foreign) if foreign else state)


def _load_sum(model: Linear, state: ForeignState) -> None:
    _load_offsets(model.out_bias, state)
    state.discard(*_OF_A_FROZEN_SUM)
    for k, each in enumerate(model.models):
        _load_tree(each, state.within(f"models.{k}"))


def _load_with_handover(model: Fitted, handover: Handover, state: ForeignState) -> None:
    """The file has the net and the table as two models, each with offsets that are switched with it."""
    state.discard(*_OF_A_FROZEN_SUM)
    net = state.within("models.0")
    _load_children(model, net, without=handover)
    (head,) = (each for each in model.children() if isinstance(each, Head))
    head.net_bias += head.out_bias
    _load_offsets(head.out_bias, state)
    _load_table(handover.table, handover.bias, state.within("models.1"))


def _load_table(table: PairTable, offsets: Tensor, state: ForeignState) -> None:
    start, step, pieces, n_types = state.take("tab_info", [4]).tolist()
    coefficients = state.take("tab_data")
    if coefficients.numel() != 4 * pieces * n_types**2 or n_types != table.n_types:
        raise ValueError(f"{state.prefix}tab_data does not fit its tab_info or the {table.n_types} types")
    table.fill((start, step, coefficients.reshape(table.n_types, table.n_types, -1, 4)))
    _load_offsets(offsets, state)
    state.discard("bias_atom_e", "tab.vdata")  # DeePMD-kit uses neither


def _load_offsets(target: Tensor, state: ForeignState) -> None:
    (offsets,) = state.take("out_bias", (1, *target.shape))
    target.copy_(offsets.nan_to_num(0.0, torch.inf, -torch.inf))  # NaN is for types that the data lacked
    state.discard("out_std")


def _load_nets(nets: MLP, state: ForeignState) -> None:
    for k in range(nets.n_nets):
        for name, parameter in nets.named_parameters():
            state.load(parameter[k], f"networks.{k}.{name}")


def _load_environment(environment: Environment, state: ForeignState) -> None:
    for name, target in (("mean", environment.mean), ("stddev", environment.std)):
        slots = state.take(name)
        width = environment.n_columns
        if slots.dim() != 3 or not slots.numel() or slots[:, 0].shape != (len(target), width):
            raise ValueError(f"{state.prefix}{name} has shape {list(slots.shape)}, not [{len(target)}, sel, {width}]")
        target[:, :width] = common_row(slots, state.prefix + name, is_mean=name == "mean")
    if environment.n_columns == 1:
        environment.std.copy_(torch.from_numpy(with_vector_columns(environment.mean.numpy(), environment.std.numpy())))


def _load_head(head: Head, model: ForeignState) -> None:
    _load_offsets(head.out_bias, model)
    if head.scales is not None:
        head.scales.copy_(model.take("out_std", (1, *head.scales.shape))[0])
        for rows in (head.out_bias, head.scales) if head.has_one_offset else ():
            rows[1:] = rows[0]
    state = model.within("fitting_net")
    state.load(head.net_bias, "bias_atom_e")
    _load_tree(head.net, state.within("filter_layers"))
    if head.config.dim_case_embd:
        state.load(head.case_embedding, "case_embd")
    n_fparam = head.config.numb_fparam
    for name, part in (("fparam", slice(0, n_fparam)), ("aparam", slice(n_fparam, None))):
        if len(head.parameter_mean[part]):
            state.load(head.parameter_mean[part], f"{name}_avg")
            state.load(head.parameter_inverse_std[part], f"{name}_inv_std")
    state.discard("aparam_avg", "aparam_inv_std", "default_fparam_tensor", "scale", "constant_matrix", "bias_dos")

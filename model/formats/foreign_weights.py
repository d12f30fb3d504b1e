"""Fills a model from arrays that have the names of DeePMD-kit's PyTorch backend."""

import torch
from torch import nn

from ..descriptors.parts.environment import Environment
from ..foreign import ForeignState, common_row
from ..heads.base import Head
from ..nn.mlp import MLP
from .names import foreign_name


def load_foreign(model: nn.Module, state: ForeignState) -> None:
    _load_tree(model, state)
    if leftovers := state.leftovers():
        raise ValueError(f"it has weights that dpaot would not use, such as {leftovers[0]}")


def _load_tree(module: nn.Module, state: ForeignState) -> None:
    if isinstance(module, Environment):
        return _load_environment(module, state)
    if isinstance(module, MLP):
        return _load_nets(module, state)
    if isinstance(module, Head):
        return _load_head(module, state)
    for name, parameter in module.named_parameters(recurse=False):
        state.load(parameter, foreign_name(module, name))
    for name, child in module.named_children():
        foreign = foreign_name(module, name)
        if "{}" in foreign:
            for k, parameter in enumerate(child.parameters()):
                state.load(parameter, foreign.format(k))
        else:
            _load_tree(child, state.within(foreign) if foreign else state)


def _load_nets(nets: MLP, state: ForeignState) -> None:
    for k in range(nets.n_nets):
        for name, parameter in nets.named_parameters():
            state.load(parameter[k], f"networks.{k}.{name}")


def _load_environment(environment: Environment, state: ForeignState) -> None:
    for name, target in (("mean", environment.mean), ("stddev", environment.std)):
        slots = state.take(name)
        if slots.dim() != 3 or not slots.numel() or slots[:, 0].shape != target.shape:
            raise ValueError(f"{state.prefix}{name} has shape {list(slots.shape)}, not [{len(target)}, sel, 4]")
        target.copy_(common_row(slots, state.prefix + name, is_mean=name == "mean"))


def _load_head(head: Head, model: ForeignState) -> None:
    (offsets,) = model.take("out_bias", (1, *head.out_bias.shape))
    head.out_bias.copy_(offsets.nan_to_num(0.0, torch.inf, -torch.inf))  # NaN is for types that the data lacked
    model.discard("out_std")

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
    state.discard("aparam_avg", "aparam_inv_std", "default_fparam_tensor", "scale", "constant_matrix")

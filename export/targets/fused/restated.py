"""A whole model in the terms of the fused program: descriptors, one fitting net, and pair terms."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from ....model.descriptors.base import Descriptor
from ....model.descriptors.dpa4c import DPA4C
from ....model.descriptors.hybrid import Hybrid
from ....model.heads.energy import EnergyHead
from ....model.nn.mlp import MLP
from ....model.potential import Potential
from ....model.potentials.fitted.potential import Fitted
from ....model.potentials.linear.pairtab import PairTab
from ....model.potentials.linear.potential import Linear
from ....runtime.declarations import NeighborList
from .form import Dense, Form, form_of, has_form, is_plain, layers_of

MAX_CURVES = 40_000  # about 200 MB of tables
MOST_MODES = 16  # of DPA-4C, which the engine takes


def _net_of(model: Potential) -> Potential:
    """The one model of a sum that is no table, or else the model itself."""
    return model.nets[0] if isinstance(model, Linear) and len(model.nets) == 1 else model


def _descriptors_of(net: Fitted) -> list[Descriptor]:
    return list(net.descriptor.members) if isinstance(net.descriptor, Hybrid) else [net.descriptor]


def is_compact(model: Potential) -> bool:
    """Whether it is a DPA-4C, which has a fused program of its own kind."""
    net = _net_of(model)
    return isinstance(net, Fitted) and isinstance(net.descriptor, DPA4C)


def why_not_fused(model: Potential) -> str | None:
    net = _net_of(model)
    if not isinstance(net, Fitted):
        return "it serves one descriptor with one fitting net, and pair terms"
    descriptors, head = _descriptors_of(net), net.head
    if not isinstance(head, EnergyHead):
        return "it serves energy models only"
    if isinstance(net.descriptor, DPA4C):
        if net.descriptor.charge_state:
            return "its edges depend on the charge and the spin"
        if net.descriptor.config.radial_modes > MOST_MODES:
            return f"it has more than {MOST_MODES} radial_modes"
        if head.has_vacuum and head.config.n_inputs:
            return "it does not combine atom_ener, DPA-4C and fparam or aparam"
    elif not all(map(has_form, descriptors)):
        return "the descriptor's edge embedding depends on more than distance and types"
    has_types = any(each.n_type_features for each in descriptors)
    if has_types and head.has_vacuum and head.config.n_inputs and not (head.keeps_type and len(descriptors) == 1):
        return "it does not combine atom_ener, a type embedding and fparam or aparam"
    if net is not model and (net.core or net.handover or not net.has_output.all()):
        return "the net of the sum has a pair term or excluded atoms of its own"
    if model.core and model.core.radius.max() > min(each.lists()[0].cutoff for each in descriptors):
        return "the ZBL core reaches beyond the cutoff of a part of the model"
    return None


def why_too_large(model: Potential) -> str | None:
    """Tables are keyed by pairs of types, so their size goes with the square of the number of elements."""
    n_types, descriptors = len(model.type_map), _descriptors_of(cast(Fitted, _net_of(model)))
    if is_compact(model) or n_types**2 * sum(each.n_axes or each.n_features for each in descriptors) <= MAX_CURVES:
        return None
    return f"tables for all pairs of {n_types} elements would be too large; name those you use with --elements"


def is_of_first_release(model: Potential) -> bool:
    """Its engine knows one descriptor and no pair term."""
    return isinstance(model, Fitted) and not model.core and not model.handover and is_plain(model.descriptor)


def has_kernels_for_gpus(model: Potential) -> bool:
    """For a model that has a fused program."""
    net = _net_of(model)
    return is_compact(model) or (isinstance(net, Fitted) and is_plain(net.descriptor))


class RestatedNet:
    """In float64. E = net(features, parameters) + offset, before the pair terms. A subclass has the features."""

    def __init__(self, model: Potential) -> None:
        model = model.in_precision("float64")
        self.model = model = model.with_elements(model.type_map) if isinstance(model, Linear) else model
        self.net = net = cast(Fitted, _net_of(model.requires_grad_(False)))
        self.n_types, self._head = len(model.type_map), cast(EnergyHead, net.head)
        members = model.models if isinstance(model, Linear) else []
        self._edges_in_sum = {each: part.lists[0] for each, part in zip(members, model.parts, strict=False)}
        self.deleted = model.prepare.deleted | net.prepare.deleted
        self.constants = self.restate_descriptor()

        # The engine hands the net all parameters, aparam that only masks included.
        head = self._head
        unused = head.config.numb_fparam + head.config.numb_aparam - head.config.n_inputs
        self.parameter_shift = pad(head.parameter_mean, (0, unused))
        self.parameter_scale = pad(head.parameter_inverse_std, (0, unused))
        self.subtracts_vacuum = head.subtracts_vacuum & bool(head.config.n_inputs)

        self.tables: list[tuple[float, PairTab]] = []  # with their weights
        self._weight, self.offset = 1.0, self._offset_of_net()
        if isinstance(model, Linear):
            weighted = list(zip(model.config.factors, model.models, strict=True))
            self.tables = [each for each in weighted if each[1] is not net]
            (self._weight,) = (weight for weight, each in weighted if each is net)
            of_tables = sum(weight * each.out_bias for weight, each in self.tables)
            self.offset = self._weight * self.offset + (model.out_bias + of_tables)[:, 0]

    def restate_descriptor(self) -> Tensor:
        """Returns [T, features]: those that the centre's type alone gives, and zeros for the others."""
        raise NotImplementedError

    def edges_of(self, member: Potential) -> NeighborList:
        """The first list of the net or of a table, with the name that its cap has in the whole model."""
        return self._edges_in_sum.get(member, member.lists[0])

    def _offset_of_net(self) -> Tensor:
        head = self._head
        offset = head.net_bias[:, 0] + head.out_bias[:, 0]
        if head.config.n_inputs:
            return offset
        # The output for a zero descriptor is then a constant.
        vacuum = torch.cat([self.constants * head.in_vacuum, head.case_embedding.expand(self.n_types, -1)], dim=1)
        nets = torch.arange(self.n_types) % head.net.n_nets
        return offset - head.subtracts_vacuum * head.net_scale * head.net.through(vacuum[:, None], nets).flatten()

    def net_after(self, t: int, blocks: list[Tensor], constants: Tensor) -> list[Dense]:
        """The net of type t for inputs [z of each block, parameters], where the features are z @ block + constants."""
        head = self._head
        first, *rest = layers_of(cast(MLP, head.net), t % head.net.n_nets)
        of_parameters = torch.eye(len(self.parameter_shift), head.config.n_inputs, dtype=torch.float64)
        matrix = pad(torch.block_diag(*blocks, of_parameters), (0, len(head.case_embedding)))
        constants = torch.cat([pad(constants, (0, head.config.n_inputs)), head.case_embedding])
        *hidden, last = *first.after(matrix, constants), *rest
        scale = self._weight * head.net_scale[t]
        return [*hidden, replace(last, matrix=scale * last.matrix, bias=scale * last.bias)]


class Restated(RestatedNet):
    """Its features are the products of all forms."""

    forms: list[Form]

    def restate_descriptor(self) -> Tensor:
        lists = [part.lists[0] for part in self.net.parts] or [self.edges_of(self.net)]
        self.forms = [form_of(*each, self.deleted) for each in zip(_descriptors_of(self.net), lists, strict=True)]
        return torch.cat([pad(form.appended, (form.n_products, 0)) for form in self.forms], dim=1)

    def fitting(self, t: int, features: list[Tensor]) -> list[Dense]:
        """The net of type t for inputs [z of each form, parameters], where a form's A^T A is z @ its features."""
        blocks = [form.in_descriptor(each) for form, each in zip(self.forms, features, strict=True)]
        return self.net_after(t, blocks, self.constants[t])

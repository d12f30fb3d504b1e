"""A learnt vector for each type, and the base of the descriptors that use it."""

import math
from collections.abc import Collection
from typing import Annotated, Any, ClassVar

import torch
from ase.data import atomic_numbers
from pydantic import BeforeValidator, Field, PositiveInt
from torch import Tensor, nn

from ...graph.prepare import pair_table
from ...nn.activations import ActivationName
from ...nn.layers import Linear, Maker
from ...nn.mlp import MLP, random_source
from ...schema import FullPrecision, Section
from ..base import Descriptor, DescriptorConfig, renumber_pairs

_ORBITALS = {"s": 1, "p": 3, "d": 5, "f": 7}
_LISTED = "1s 2s 2p 3s 3p 3d 4s 4p 4d 4f 5s 5p 5d 5f 6s 6p 6d 7s 7p"
_FILLING = "1s 2s 2p 3s 3p 4s 3d 4p 5s 4d 5p 6s 4f 5d 6p 7s 5f 6d 7p"
# Ground states that depart from the order of filling: (from, to) -> the elements, once for each electron moved.
_MOVED = {
    ("4s", "3d"): "Cr Cu",
    ("5s", "4d"): "Nb Mo Ru Rh Pd Pd Ag",
    ("4f", "5d"): "La Ce Gd",
    ("6s", "5d"): "Pt Au",
    ("5f", "6d"): "Ac Th Th Pa U Np Cm",
    ("7s", "6d"): "Ds Rg",
}


def electron_configuration(element: str) -> list[float]:
    """118 entries, two for each orbital: positive where an electron is."""
    left, electrons = atomic_numbers.get(element, 0), {}
    if not left:
        raise ValueError(f"use_econf_tebd needs element symbols in type_map, and '{element}' is none")
    for shell in _FILLING.split():
        electrons[shell] = min(left, 2 * _ORBITALS[shell[1]])
        left -= electrons[shell]
    for (source, target), elements in _MOVED.items():
        electrons[source] -= elements.split().count(element)
        electrons[target] += elements.split().count(element)
    return [
        (1 if electrons[shell] > before else -1) / math.sqrt(118)
        for shell in _LISTED.split()
        for orbital in range(_ORBITALS[shell[1]])
        for before in (_ORBITALS[shell[1]] + orbital, orbital)
    ]


def _skip(inputs: Tensor, width: int) -> Tensor | int:
    """The skip connection of a hidden layer, which this one has too."""
    return inputs.repeat(1, width // inputs.shape[1]) if width in (inputs.shape[1], 2 * inputs.shape[1]) else 0


def _inputs(type_map: list[str], by_electrons: bool, dtype: torch.dtype) -> Tensor:
    if by_electrons:
        return torch.tensor([electron_configuration(name) for name in type_map], dtype=dtype)
    return torch.eye(len(type_map), dtype=dtype)


def pair_inputs(center: Tensor, neighbor: Tensor, one_side: bool) -> Tensor:
    """y [T, U, width] = [Y_u, Y_t], or Y_u alone, from the embeddings [T, C] of centres and [U, C] of neighbours."""
    of_neighbor = neighbor.expand(len(center), -1, -1)
    return of_neighbor if one_side else torch.cat([of_neighbor, center[:, None].expand_as(of_neighbor)], dim=-1)


class TypeEmbedding(nn.Module):
    inputs: Tensor  # [T, T] one-hot, or [T, 118]

    def __init__(self, type_map: list[str], width: int, bias: bool, by_electrons: bool, make: Maker) -> None:
        super().__init__()
        self.width, self.by_electrons = width, by_electrons
        self.register_buffer("inputs", _inputs(type_map, by_electrons, make.dtype), persistent=False)
        self.linear = Linear(self.inputs.shape[1], width, make, bias)

    def forward(self) -> Tensor:
        """[T, width]"""
        return self.linear(self.inputs) + _skip(self.inputs, self.width)

    def matrix_for(self, kept: list[int]) -> Tensor:
        """The matrix that gives these types the same vectors. The skip depends on how many types there are."""
        matrix = self.linear.matrix.detach()
        if self.by_electrons:
            return matrix
        return (matrix + _skip(self.inputs, self.width))[kept] - _skip(torch.eye(len(kept)).to(matrix), self.width)


class TypeNetConfig(Section):
    """TensorFlow's `model.type_embedding`."""

    IGNORED: ClassVar[Collection[str]] = ("precision", "use_tebd_bias")  # it has the descriptor's, and always a bias

    neuron: list[PositiveInt] = Field([8], min_length=1, description="Widths; the last is that of the embedding")
    activation_function: Annotated[ActivationName, BeforeValidator(lambda name: name or "linear")] = "tanh"
    resnet_dt: bool = False
    use_econf_tebd: bool = Field(False, description="Embed electron configurations, not one-hot types")
    trainable: bool = True
    seed: int | list[int] | None = None
    n_inputs: PositiveInt | None = Field(None, description="Set by dpaot: the first layer's, once types were cut")
    has_shifts: bool = Field(False, description="Set by dpaot: elements were added, so each type has a free vector too")


class TypeNet(nn.Module):
    """A type embedding of any depth and activation."""

    inputs: Tensor  # [U, n_inputs]; they are saved, as cutting types keeps only some rows

    def __init__(self, config: TypeNetConfig, type_map: list[str], n_rows: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.config = config
        if config.n_inputs:
            self.register_buffer("inputs", torch.eye(n_rows, config.n_inputs, dtype=dtype))
        else:
            self.register_buffer("inputs", _inputs(type_map, config.use_econf_tebd, dtype))
        widths = [self.inputs.shape[1], *config.neuron]
        self.net = MLP(1, widths, config.activation_function, config.resnet_dt, dtype, random_source(config.seed))
        self.shifts = nn.Parameter(torch.zeros(n_rows, widths[-1], dtype=dtype)) if config.has_shifts else None
        self.requires_grad_(config.trainable)

    def forward(self) -> Tensor:
        """[U, width]"""
        return self.net(self.inputs) if self.shifts is None else self.net(self.inputs) + self.shifts

    def select_types(self, kept: list[int]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What changes in the descriptor's config, and in its weights."""
        config = self.config.model_copy(update={"n_inputs": self.inputs.shape[1]})
        weights = {"type_embedding.inputs": self.inputs[kept]}
        if self.shifts is not None:
            weights["type_embedding.shifts"] = self.shifts.detach()[kept]
        elif len(set(kept)) < len(kept):  # the net alone could never tell a copy from its original
            config.has_shifts = True
            weights["type_embedding.shifts"] = self.inputs.new_zeros(len(kept), config.neuron[-1])
        return {"type_embedding": config}, weights


class TypedConfig(DescriptorConfig):
    precision: FullPrecision = "float64"
    use_tebd_bias: bool = False
    use_econf_tebd: bool = Field(False, description="Embed electron configurations, not one-hot types")
    concat_output_tebd: bool = Field(True, description="Append the centre's type embedding to the features")


class TypedDescriptor(Descriptor):
    """All types share its nets, and one fitting net."""

    TYPE_WEIGHTS = ("type_embedding.",)

    excluded: Tensor  # [T, T]

    def __init__(
        self,
        config: Any,
        type_map: list[str],
        embedding_width: int,
        n_own_features: int,
        make: Maker,
        type_net: TypeNetConfig | None = None,
    ) -> None:
        super().__init__(config, type_map)
        self.config, self.n_types = config, len(type_map)
        self.n_type_features = embedding_width * config.concat_output_tebd
        self.n_features = n_own_features + self.n_type_features
        self.register_buffer("excluded", pair_table(config.exclude_types, len(type_map)), persistent=False)
        self.type_embedding = (
            TypeNet(type_net, type_map, len(type_map), make.dtype)
            if type_net
            else TypeEmbedding(type_map, embedding_width, config.use_tebd_bias, config.use_econf_tebd, make)
        )

    def type_vectors(self) -> Tensor:
        return self.type_embedding()

    def with_own_type(self, features: Tensor, own: Tensor) -> Tensor:
        return torch.cat([features, own], dim=1) if self.config.concat_output_tebd else features

    def select_types(self, kept: list[int]) -> tuple[DescriptorConfig, dict[str, Tensor]]:
        config = self.config.model_copy(update={"exclude_types": renumber_pairs(self.config.exclude_types, kept)})
        weights = {key: value[kept] if "environment." in key else value for key, value in self.state_dict().items()}
        if isinstance(self.type_embedding, TypeNet):
            changes, own = self.type_embedding.select_types(kept)
            return config.model_copy(update=changes), weights | own
        return config, weights | {"type_embedding.linear.matrix": self.type_embedding.matrix_for(kept)}

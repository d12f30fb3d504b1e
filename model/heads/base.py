"""What all heads share: the `fitting_net` section of an input, and a net on the features."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

import torch
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from ...runtime.declarations import Output
from ..descriptors.base import Descriptor, DescriptorConfig
from ..graph.graph import Graph
from ..nn.activations import ActivationName
from ..nn.layers import Maker
from ..nn.mlp import MLP, random_source, storage_dtype
from ..schema import Precision, Section


class HeadConfig(Section):
    ALIASES: ClassVar[Mapping[str, str]] = {"n_neuron": "neuron"}
    IGNORED: ClassVar[Collection[str]] = ("rcond", "layer_name")
    OUTPUT_KEYS: ClassVar[tuple[str, ...]] = ()  # those that say what its output is

    type: str
    neuron: list[PositiveInt] = Field([120, 120, 120], description="Widths of the hidden layers")
    activation_function: ActivationName = "tanh"
    resnet_dt: bool = True
    numb_fparam: NonNegativeInt = Field(0, description="Inputs per frame")
    numb_aparam: NonNegativeInt = Field(0, description="Inputs per atom")
    default_fparam: list[float] | None = None
    dim_case_embd: NonNegativeInt = 0
    precision: Precision = "float64"
    trainable: bool | list[bool] = True
    seed: int | list[int] | None = None
    tensorflow: bool = Field(False, description="Set by dpaot: the net came from a TensorFlow graph, and has its rules")

    @model_validator(mode="after")
    def _default_fits(self) -> Self:
        if self.default_fparam is not None and len(self.default_fparam) != self.numb_fparam:
            raise ValueError(
                f"default_fparam has {len(self.default_fparam)} entries; numb_fparam is {self.numb_fparam}"
            )
        return self

    @property
    def outputs(self) -> tuple[Output, ...]:
        """The head computes the first."""
        raise NotImplementedError

    @property
    def selected(self) -> list[int] | None:
        """The only types that have an output, if the input names them here."""
        return None

    @property
    def n_inputs(self) -> int:
        """How many of [fparam, aparam] reach the net."""
        return self.numb_fparam + self.numb_aparam

    def check(self, n_types: int) -> None:
        """Raises if the section does not fit a type_map of this length."""

    def check_descriptor(self, descriptor: DescriptorConfig) -> None:
        """Raises if the head cannot read that descriptor."""

    def select_types(self, kept: list[int]) -> Self:
        return self


class Head(nn.Module):
    """forward(features, axes, graph) gives a float64 row for each centre."""

    Config: ClassVar[type[HeadConfig]]
    READS_AXES: ClassVar[bool] = False

    has_one_offset = False  # see `Potential`
    parameter_mean: Tensor  # [n_inputs]
    parameter_inverse_std: Tensor  # [n_inputs]
    case_embedding: Tensor  # [dim_case_embd]
    net_bias: Tensor  # [T, net outputs]; DeePMD-kit's bias_atom_e
    out_bias: Tensor  # [T, output size]

    def __init__(self, config: Any, n_types: int, descriptor: Descriptor, n_out: int = 1) -> None:
        super().__init__()
        self.config, self.dtype = config, getattr(torch, config.precision)
        self.net = self.make_net(n_types if descriptor.net_per_type else 1, descriptor.n_features, n_out)
        self.register_buffer("parameter_mean", torch.zeros(config.n_inputs, dtype=torch.float64))
        self.register_buffer("parameter_inverse_std", torch.ones(config.n_inputs, dtype=torch.float64))
        self.register_buffer("case_embedding", torch.zeros(config.dim_case_embd, dtype=torch.float64))
        self.register_buffer("net_bias", torch.zeros(n_types, n_out, dtype=torch.float64))
        self.register_buffer("out_bias", torch.zeros(n_types, config.outputs[0].width, dtype=torch.float64))

    @property
    def scales(self) -> Tensor | None:
        """See `Potential`."""
        return None

    def make_net(self, n_nets: int, n_features: int, n_out: int) -> Any:
        """It has `n_nets`, and is called like an `MLP`."""
        config = self.config
        widths = [n_features + config.n_inputs + config.dim_case_embd, *config.neuron]
        make = Maker(storage_dtype(config.precision), random_source(config.seed))
        return MLP(n_nets, widths, config.activation_function, config.resnet_dt, *make, n_out, config.tensorflow)

    def run_net(self, features: Tensor, graph: Graph) -> Tensor:
        x = self._net_inputs(features, graph)
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 is too coarse for an energy
            return self.net(x, graph.groups("fitting")).double()

    def last_hidden(self, features: Tensor, graph: Graph) -> Tensor:
        """[N, width]: the input of the net's last layer."""
        return self.net(self._net_inputs(features, graph), graph.groups("fitting"), without_last=True)

    def _net_inputs(self, features: Tensor, graph: Graph) -> Tensor:
        parts = [features]
        if self.config.n_inputs:
            given = graph.parameters[:, : self.config.n_inputs]
            parts.append((given - self.parameter_mean) * self.parameter_inverse_std)
        if self.config.dim_case_embd:
            parts.append(self.case_embedding.expand(features.shape[0], -1))
        return torch.cat([part.to(self.dtype) for part in parts], dim=1) if parts[1:] else features.to(self.dtype)

    def config_for(self, kept: list[int]) -> HeadConfig:
        """The config of the same function on these types alone, in this order."""
        return self.config.select_types(kept)

    def select_types(self, kept: list[int]) -> dict[str, Tensor]:
        by_type = ("net_bias", "net_scale", "out_bias", "out_std", *(["net."] if self.net.n_nets > 1 else []))
        return {key: value[kept] if key.startswith(by_type) else value for key, value in self.state_dict().items()}

"""Fitting heads: from the features of an atom to its energy, dipole or polarizability."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ...runtime.info import OUTPUT_SIZES
from ..descriptors.base import Descriptor
from ..descriptors.dpa4.config import default_width
from ..descriptors.dpa4.head import GatedNet
from ..foreign import ForeignState
from ..graph.graph import Graph
from ..nn.layers import Maker
from ..nn.mlp import MLP, random_source, storage_dtype
from .config import EnergyConfig, GatedConfig, HeadConfig, PolarConfig, TensorConfig


class Head(nn.Module):
    """forward(features, axes, graph) gives a float64 row for each centre."""

    Config: ClassVar[type[HeadConfig]]
    OUTPUT: ClassVar[str]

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
        self.register_buffer("out_bias", torch.zeros(n_types, OUTPUT_SIZES[self.OUTPUT], dtype=torch.float64))

    def make_net(self, n_nets: int, n_features: int, n_out: int) -> MLP | GatedNet:
        config = self.config
        widths = [n_features + config.n_inputs + config.dim_case_embd, *config.neuron]
        make = Maker(storage_dtype(config.precision), random_source(config.seed))
        return MLP(n_nets, widths, config.activation_function, config.resnet_dt, *make, n_out, config.tensorflow)

    def run_net(self, features: Tensor, graph: Graph) -> Tensor:
        parts = [features]
        if self.config.n_inputs:
            given = graph.parameters[:, : self.config.n_inputs]
            parts.append((given - self.parameter_mean) * self.parameter_inverse_std)
        if self.config.dim_case_embd:
            parts.append(self.case_embedding.expand(features.shape[0], -1))
        x = torch.cat([part.to(self.dtype) for part in parts], dim=1) if parts[1:] else features.to(self.dtype)
        with torch.autocast(x.device.type, enabled=False):  # bfloat16 is too coarse for an energy
            return self.net(x, graph.groups("fitting")).double()

    def config_for(self, kept: list[int]) -> HeadConfig:
        """The config of the same function on these types alone, in this order."""
        return self.config.select_types(kept)

    def select_types(self, kept: list[int]) -> dict[str, Tensor]:
        by_type = ("net_bias", "net_scale", "out_bias", *(["net."] if self.net.n_nets > 1 else []))
        return {key: value[kept] if key.startswith(by_type) else value for key, value in self.state_dict().items()}

    def import_weights(self, model: ForeignState) -> None:
        # DeePMD-kit stores NaN for types that its sample lacked.
        self.out_bias.copy_(model.take("out_bias", (1, *self.out_bias.shape))[0].nan_to_num(0.0, torch.inf, -torch.inf))
        state = model.within("fitting_net")
        state.load(self.net_bias, "bias_atom_e")
        state.within("filter_layers").load_tree(self.net)
        if self.config.dim_case_embd:
            state.load(self.case_embedding, "case_embd")
        n = self.config.numb_fparam
        for name, part in (("fparam", slice(0, n)), ("aparam", slice(n, None))):
            if len(self.parameter_mean[part]):
                state.load(self.parameter_mean[part], f"{name}_avg")
                state.load(self.parameter_inverse_std[part], f"{name}_inv_std")
        state.discard("aparam_avg", "aparam_inv_std", "default_fparam_tensor", "scale", "constant_matrix")
        model.discard("out_std", "dens_force_rmsd")


class EnergyHead(Head):
    Config: ClassVar[type[HeadConfig]] = EnergyConfig
    OUTPUT = "energy"

    subtracts_vacuum: Tensor  # [T]
    net_scale: Tensor  # [T]; only TensorFlow applies out_std
    in_vacuum: Tensor  # [n_features]: those that are not set to zero. TensorFlow keeps the centre's type embedding

    def __init__(self, config: EnergyConfig, n_types: int, descriptor: Descriptor) -> None:
        super().__init__(config, n_types, descriptor)
        self.has_vacuum = any(value is not None for value in config.atom_ener)
        by_type = descriptor.net_per_type or config.pins_lone_atoms
        exempt = [t for t, value in enumerate(config.atom_ener) if value is None and by_type]
        subtracts = [self.has_vacuum and t not in exempt for t in range(n_types)]
        self.register_buffer("subtracts_vacuum", torch.tensor(subtracts), persistent=False)
        self.register_buffer("net_scale", torch.ones(n_types, dtype=torch.float64), persistent=config.tensorflow)
        # The type embedding of se_e2_a is always TensorFlow's.
        self.keeps_type = config.tensorflow or config.pins_lone_atoms or descriptor.NAME == "se_e2_a"
        n_zeroed = descriptor.n_features - (descriptor.n_type_features if self.keeps_type else 0)
        self.register_buffer("in_vacuum", torch.arange(descriptor.n_features) >= n_zeroed, persistent=False)

    def forward(self, features: Tensor, axes: Tensor, graph: Graph) -> Tensor:
        t = graph.center_types
        energy = self.run_net(features, graph)
        if self.has_vacuum:
            vacuum = features * self.in_vacuum if self.keeps_type else torch.zeros_like(features)
            energy = energy - self.subtracts_vacuum[t, None] * self.run_net(vacuum, graph)
        if self.config.tensorflow:
            energy = energy * self.net_scale[t, None]
        return energy + self.net_bias[t] + self.out_bias[t]

    def config_for(self, kept: list[int]) -> HeadConfig:
        config = self.config.select_types(kept)
        # Where types share a net, one entry has them all subtract the vacuum, and that entry may be dropped.
        if self.subtracts_vacuum[kept].any() and all(value is None for value in config.atom_ener):
            return config.model_copy(update={"atom_ener": [0.0] * len(kept)})
        return config


class GatedHead(EnergyHead):
    Config = GatedConfig

    def make_net(self, n_nets: int, n_features: int, n_out: int) -> GatedNet:
        widths = [n_features, *(width or default_width(n_features) for width in self.config.neuron)]
        return GatedNet(widths, Maker(self.dtype, random_source(self.config.seed)))


class DipoleHead(Head):
    Config = TensorConfig
    OUTPUT = "dipole"

    def __init__(self, config: TensorConfig, n_types: int, descriptor: Descriptor) -> None:
        super().__init__(config, n_types, descriptor, descriptor.n_axes)

    def forward(self, features: Tensor, axes: Tensor, graph: Graph) -> Tensor:
        weights = self.run_net(features, graph) + self.net_bias[graph.center_types]
        return (weights[:, :, None] * axes).sum(1)  # out_bias would not rotate, and is not applied


class PolarHead(Head):
    Config = PolarConfig
    OUTPUT = "polar"

    scale: Tensor  # [T]

    def __init__(self, config: PolarConfig, n_types: int, descriptor: Descriptor) -> None:
        super().__init__(config, n_types, descriptor, descriptor.n_axes ** (1 if config.fit_diag else 2))
        self.n_axes = descriptor.n_axes
        scale = torch.tensor(config.scale, dtype=torch.float64).expand(n_types).clone()
        self.register_buffer("scale", scale, persistent=False)

    def forward(self, features: Tensor, axes: Tensor, graph: Graph) -> Tensor:
        t, B = graph.center_types, axes.double()
        K = self.run_net(features, graph) + self.net_bias[t]
        alpha = B.mT @ (K[:, :, None] * B if self.config.fit_diag else K.unflatten(1, (self.n_axes, self.n_axes)) @ B)
        alpha = (alpha + alpha.mT) / 2
        if self.config.shift_diag:
            alpha = alpha + self.out_bias[t, ::4].mean(1)[:, None, None] * torch.eye(3, dtype=B.dtype, device=B.device)
        return self.scale[t, None] * alpha.flatten(1)


HEADS: dict[str, type[Head]] = {
    **{"ener": EnergyHead, "dipole": DipoleHead, "polar": PolarHead},
    **dict.fromkeys(("dpa4_ener", "sezm_ener"), GatedHead),
}

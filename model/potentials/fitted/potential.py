"""A descriptor and a head, joined."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ....runtime.frames import Frame
from ....runtime.info import ModelInfo
from ... import kept_frames
from ...descriptors import DESCRIPTORS
from ...descriptors.base import renumber_pairs
from ...graph.graph import Graph, Prepare, pair_table
from ...heads.base import HEADS
from .config import ModelConfig


class Model(nn.Module):
    """A Deep Potential model, as `load` returns it. Pass it to `Runtime` or to `export`.

    Of its attributes only `type_map` and `cutoff` are public.
    """

    has_output: Tensor  # [T]

    def __init__(self, config: ModelConfig, capped: bool = False, min_distance: float | None = None) -> None:
        """capped: drop neighbours beyond `sel` as DeePMD-kit does. min_distance: the least seen in training."""
        super().__init__()
        self.config, self.capped, self.min_distance = config, capped, min_distance
        self.frames: list[Frame] = []  # a few of those that it was trained on; an imported model has none
        n_types = len(config.type_map)
        self.descriptor = DESCRIPTORS[config.descriptor.type](config.descriptor, config.type_map)
        self.head = HEADS[config.fitting_net.type](config.fitting_net, n_types, self.descriptor)
        self.descriptor.needs_axes = self.head.OUTPUT != "energy"
        deleted = pair_table(config.pair_exclude_types, n_types)
        self.prepare = Prepare(
            torch.zeros_like(deleted) if self.descriptor.DELETES_PAIRS else deleted,
            self.descriptor.cap if capped else [],
            self.head.net.n_nets,
            self.descriptor.indexer(capped, deleted),
            self.descriptor.total_cap,
        )
        has_output = torch.tensor([t not in config.atom_exclude_types for t in range(n_types)])
        self.register_buffer("has_output", has_output, persistent=False)

    def forward(self, graph: Graph) -> Tensor:
        """[N, output size], float64: the energy or the tensor of each centre."""
        features, axes = self.descriptor(graph)
        return self.head(features, axes, graph) * self.has_output[graph.center_types, None]

    def program(
        self, inputs: dict[str, Tensor], for_training: bool = False, graph: type[Graph] = Graph
    ) -> Sequence[Tensor]:
        """What every backend computes: (atom_energy [N], dU/dvec [E, 3]), or (atom_tensor [N, d],)."""
        if self.head.OUTPUT != "energy":
            with torch.set_grad_enabled(for_training):
                return (self(graph(inputs)),)
        with torch.enable_grad():
            vec = inputs["vec"].detach().requires_grad_()
            energy = self(graph({**inputs, "vec": vec}))[:, 0]
            (gradient,) = torch.autograd.grad(energy, vec, torch.ones_like(energy), create_graph=for_training)
        return energy if for_training else energy.detach(), gradient

    @property
    def type_map(self) -> list[str]:
        return list(self.config.type_map)

    @property
    def cutoff(self) -> float:
        return self.config.descriptor.cutoff

    @property
    def precisions(self) -> set[str]:
        return {self.config.descriptor.precision, self.config.fitting_net.precision}

    @property
    def info(self) -> ModelInfo:
        head = self.config.fitting_net
        return ModelInfo(
            type_map=self.type_map,
            cutoff=self.cutoff,
            descriptor=self.descriptor.NAME,
            output=self.head.OUTPUT,
            precision=max(self.precisions),  # the widest, as it happens
            numb_fparam=head.numb_fparam,
            numb_aparam=head.numb_aparam,
            default_fparam=head.default_fparam,
            halo_width=self.descriptor.halo_width,
            center_share=0.5 if self.config.type == "dpa4" else 0.0,
        )

    def description(self) -> dict[str, Any]:
        """With the weights, all that is needed to build this model again; plain JSON."""
        return {
            "config": self.config.model_dump(mode="json"),
            "capped": self.capped,
            "min_distance": self.min_distance,
            "frames": [kept_frames.to_plain(frame) for frame in self.frames],
        }

    def rebuilt(self, config: ModelConfig, weights: dict[str, Tensor] | None = None) -> "Model":
        model = Model(config, self.capped, self.min_distance)
        model.load_state_dict(self.state_dict() if weights is None else weights)
        model.frames = list(self.frames)
        return model

    def in_precision(self, precision: str) -> "Model":
        config = copy.deepcopy(self.config)
        config.descriptor.precision = config.fitting_net.precision = precision  # type: ignore[assignment]
        return self.rebuilt(config)

    def with_names(self, names: Sequence[str]) -> "Model":
        """The same function, with its types called otherwise."""
        if len(names) != len(self.type_map) or len(set(names)) != len(names):
            raise ValueError(f"the model has {len(self.type_map)} type(s); name each once, not {', '.join(names)}")
        return self.rebuilt(self.config.model_copy(update={"type_map": list(names)}))

    def with_elements(self, names: Sequence[str]) -> "Model":
        """The same function for systems of these elements alone, whose types then follow this order."""
        if unknown := [name for name in names if name not in self.type_map]:
            raise ValueError(f"unknown element {', '.join(unknown)}: the model has {', '.join(self.type_map)}")
        if not names or len(set(names)) != len(names):
            raise ValueError(f"list at least one element, and each once, not {list(names)}")
        kept, old = [self.type_map.index(name) for name in names], self.config
        descriptor, descriptor_weights = self.descriptor.select_types(kept)
        presets = old.preset_out_bias and {key: [row[t] for t in kept] for key, row in old.preset_out_bias.items()}
        changes = {
            "type_map": list(names),
            "descriptor": descriptor,
            "fitting_net": self.head.config_for(kept),
            "pair_exclude_types": renumber_pairs(old.pair_exclude_types, kept),
            "atom_exclude_types": [kept.index(t) for t in old.atom_exclude_types if t in kept],
            "preset_out_bias": presets,
        }
        weights = {f"descriptor.{key}": value for key, value in descriptor_weights.items()}
        weights |= {f"head.{key}": value for key, value in self.head.select_types(kept).items()}
        model = self.rebuilt(old.model_copy(update=changes), weights)
        model.frames = kept_frames.select_types(self.frames, kept)
        return model

    def keep_frames(self, frames: Sequence[Frame], source: "Model | None") -> None:
        """After `frames` come those of the model that this one started from, which may have had more types."""
        inherited: list[Frame] = []
        if source is not None:
            # A source that names no elements has lent its types in their order.
            position = {name: t for t, name in enumerate(source.type_map)}
            kept = [position.get(name, t) for t, name in enumerate(self.type_map)]
            inherited = kept_frames.select_types(source.frames, kept)
        self.frames = kept_frames.merged(frames, inherited)

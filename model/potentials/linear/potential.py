"""A weighted sum of energy models."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from ....runtime.declarations import NeighborList
from ...descriptors.base import exclusions_among
from ...graph.graph import Graph, Views
from ...graph.prepare import Part
from ...potential import POTENTIALS, Potential
from .config import LinearConfig
from .pairtab import PairTab, PairTabConfig


class Linear(Potential):
    """E = the sum of weight[k] E_k, plus an offset. Each model sees the edges within its own cutoff."""

    Config = LinearConfig
    config: LinearConfig

    out_bias: Tensor  # [T, 1]
    own_types: Tensor  # [models, T]: the number that each gives to a type

    def __init__(self, config: LinearConfig, capped: bool = False, min_distance: float | None = None) -> None:
        super().__init__(config, capped, min_distance)
        models: list[Potential] = []
        for k, each in enumerate(config.models):
            kind = PairTab if isinstance(each, PairTabConfig) else POTENTIALS[each.type]
            has_cap = config.frozen[k].capped if k in config.frozen else capped and each.type in ("standard", "pairtab")
            models.append(kind(each, has_cap))
        self.models: Any = nn.ModuleList(models)
        self.halo_width = max(each.halo_width for each in models)
        self.center_share = min((each.center_share for each in self.nets), default=0.0)
        self.has_output[config.atom_exclude_types] = False
        own_types = [[each.type_map.index(name) for name in config.type_map] for each in config.models]
        self.register_buffer("own_types", torch.tensor(own_types), persistent=False)
        self.register_buffer("out_bias", torch.zeros(len(config.type_map), 1, dtype=torch.float64))
        edges = NeighborList("edges", config.cutoff, exclusions=config.pair_exclude_types)
        self.declare_lists([edges], parts=[self._part(k, types) for k, types in enumerate(own_types)])

    def _part(self, k: int, types: list[int]) -> Part:
        model = self.models[k]
        edges, *further = model.lists
        edges = replace(edges, cap_key=f"models.{k}.{edges.cap_key}")
        return Part(f"model{k}", [edges, *further], model.groupings, model.parts, types, len(model.type_map))

    def forward(self, graph: Graph) -> dict[str, Tensor]:
        energy = self.out_bias[graph.center_types]
        for k, (weight, model) in enumerate(zip(self.config.factors, self.models, strict=True)):
            energy = energy + weight * model(self._view(graph, k))["atom_energy"]
        return {"atom_energy": energy * self.has_output[graph.center_types, None]}

    @property
    def has_features(self) -> bool:
        return any(each.has_features for each in self.models)

    def graded_features(self, graph: Graph) -> Sequence[Tensor]:
        with_features = [(k, model) for k, model in enumerate(self.models) if model.has_features]
        return [each for k, model in with_features for each in model.graded_features(self._view(graph, k))]

    def _view(self, graph: Graph, k: int) -> Graph:
        return graph.part(f"model{k}", self.own_types[k], self._own_columns(graph.parameters, k))

    def _own_columns(self, parameters: Tensor, k: int) -> Tensor:
        """Of [..., the widths of all inputs], those that one of the models takes."""
        columns = [parameters[..., self.columns_of(declared.name)] for declared in self.config.models[k].inputs]
        return torch.cat(columns, dim=-1) if columns else parameters

    @property
    def nets(self) -> list[Potential]:
        """The models that are no tables."""
        return [each for each in self.models if not isinstance(each, PairTab)]

    def _learned(self) -> list[tuple[int, Potential]]:
        return [(k, each) for k, each in enumerate(self.models) if k not in self.config.frozen]

    @property
    def sel(self) -> list[int]:
        """As many as the first net is made for, at the same density."""
        if not self.nets or not (first := self.nets[0]).sel:
            return []
        return [round(sum(first.sel) * (self.cutoff / first.cutoff) ** 3)]

    @property
    def observed_elements(self) -> list[str] | None:
        """Those that the training of the sum has seen, or else that of every net."""
        known = [set(each.observed_elements) for each in self.nets if each.observed_elements]
        if self.config.observed_elements or not known:
            return self.config.observed_elements
        return [name for name in self.type_map if all(name in each for each in known)]

    @property
    def offsets(self) -> Tensor:
        return self.out_bias

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        for k, model in self._learned():
            model.fit_statistics(Views(graphs, partial(self._view, k=k)))

    def fit_inputs(self, mean: Tensor, deviation: Tensor) -> None:
        for k, model in self._learned():
            model.fit_inputs(self._own_columns(mean, k), self._own_columns(deviation, k))

    def usual_inputs(self) -> tuple[Tensor, Tensor]:
        both = super().usual_inputs()
        for model in self.models:
            for declared in model.config.inputs:
                for target, source in zip(both, model.usual_inputs(), strict=True):
                    target[self.columns_of(declared.name)] = source[model.columns_of(declared.name)]
        return both

    def with_models(self, config: LinearConfig, models: Sequence[Potential], capped: bool) -> Self:
        """With the configs and weights of these models."""
        config = config.model_copy(update={"models": [each.config for each in models]})
        model = type(self)(config, capped, self.min_distance)
        model.load_state_dict(_weights_of(models) | {"out_bias": self.out_bias})
        return model

    def keys_with_names(self, names: Sequence[str]) -> dict[str, Any]:
        new_name = dict(zip(self.type_map, names, strict=True))
        models = [each.with_names([new_name.get(name, name) for name in each.type_map]) for each in self.models]
        return {"models": [each.config for each in models]}

    def select_types(self, kept: list[int]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        models = [each.with_elements([self.type_map[t] for t in kept]) for each in self.models]
        changes = {
            "models": [each.config for each in models],
            **exclusions_among(self.config, kept),
        }
        return changes, _weights_of(models) | {"out_bias": self.out_bias[kept]}


def _weights_of(models: Sequence[Potential]) -> dict[str, Tensor]:
    return {f"models.{k}.{key}": value for k, each in enumerate(models) for key, value in each.state_dict().items()}

"""What every model is. Export, training and the runtime see a model only through this class and its config."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import torch
from torch import Tensor, nn

from ..runtime.declarations import NeighborList, Partners, returned_names
from ..runtime.frames import Floats, Frame
from ..runtime.info import ModelInfo, is_unnamed
from ..runtime.torch_private import is_traced
from . import kept_frames, pair_distances
from .extrapolation.grade import KEY as GRADE_KEY
from .extrapolation.grade import Grade
from .graph.graph import Graph
from .graph.prepare import Grouping, Part, Prepare
from .pair_terms.core import Core, Wish, radii_among, resolved_radii
from .pair_terms.table import PairTable, fill_tables
from .pair_terms.zbl import ZBL
from .potential_config import PotentialConfig

NO_OFFSET = 1e-12  # eV: what rounding leaves in a fit, for an element that no frame has


class Tables(Protocol):
    """An approximation that speeds up training."""

    def is_accurate(self) -> bool:
        """For the weights as they are now."""

    def reaches(self, vec: Tensor) -> bool:
        """Whether it covers all these edges."""


@dataclass(frozen=True)
class Tabulated:
    model: "Potential"  # it shares the weights of the exact one
    tables: Tables


class Potential(nn.Module):
    """A model, as `load` returns it. Pass it to `Runtime` or to `export`.

    Of its attributes only `type_map` and `cutoff` are public.
    """

    # A subclass names its `Config`, calls `declare_lists` in its constructor, and defines `forward`.
    Config: ClassVar[type[PotentialConfig]]

    halo_width = 0  # of the widest features that pass through `Graph.halo`
    center_share = 0.0  # of an edge's term in the per-atom virials; the rest goes to the neighbour
    has_plain_indices = False  # it can do with `Prepare.plain`, so that an ONNX graph needs no `prepare`
    has_output: Tensor  # [T]; false for types whose rows are zero, and which no loss counts

    def __init__(self, config: Any, capped: bool = False, min_distance: float | None = None) -> None:
        """capped: drop neighbours beyond `sel` as DeePMD-kit does. min_distance: the least seen in training."""
        super().__init__()
        self.config: PotentialConfig = config
        self.capped = capped
        self.min_distance = min_distance
        self.frames: list[Frame] = []  # a few of those that it was trained on; an imported model has none
        self.pair_distances: Floats | None = None  # [T, T], the least seen in training; infinite if none was near
        self._grade: Grade | None = None
        radii = config.zbl and resolved_radii(config.zbl, config.type_map, config.cutoff, None, {})
        self.core = Core(config.type_map, radii) if radii else None
        self.register_buffer("has_output", torch.ones(len(config.type_map), dtype=torch.bool), persistent=False)

    def declare_lists(
        self, lists: Sequence[NeighborList], groupings: Sequence[Grouping] = (), parts: Sequence[Part] = ()
    ) -> None:
        """`forward` then finds their index arrays in its graph."""
        if lists[0].cutoff != self.cutoff or any(each.cutoff > self.cutoff for each in lists):
            raise ValueError("the first list must have the model's cutoff, and no other a longer one")
        self.lists, self.groupings, self.parts = tuple(lists), tuple(groupings), tuple(parts)
        self.prepare = Prepare(lists, groupings, len(self.has_output), parts)

    def forward(self, graph: Graph) -> Mapping[str, Tensor]:
        """[N, width] in float64, for each output that is neither a sum nor a derivative."""
        raise NotImplementedError

    # A subclass may also define these.

    @property
    def family(self) -> str:
        return self.config.type

    @property
    def sel(self) -> list[int]:
        """How many neighbours it is made for: one number, one for each type, or none if it does not care."""
        return []

    @property
    def offsets(self) -> Tensor | None:
        """[T, width]: what each type adds to the first output. Training fits them to the data, in place."""
        return None

    @property
    def scales(self) -> Tensor | None:
        """[T, width]: what a net's output is multiplied by. Training sets them to the spread that the offsets leave."""
        return None

    @property
    def has_one_offset(self) -> bool:
        """Whether all types are to have the same."""
        return False

    @property
    def partners(self) -> Partners | None:
        """With them, its graphs and `has_output` have twice as many types."""
        return None

    def on_points(self) -> "Potential":
        """The model without `partners` that its programs compute."""
        return self

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        """Before a new model is trained. `graphs` may be walked more than once."""

    def fit_inputs(self, mean: Tensor, deviation: Tensor) -> None:
        """The same, given how each column of `Graph.parameters` is spread in the data."""

    def usual_inputs(self) -> tuple[Tensor, Tensor]:
        """The mean and the deviation of each column of `Graph.parameters`, as far as they are known."""
        n_columns = sum(each.width for each in self.config.inputs)
        return torch.zeros(n_columns, dtype=torch.float64), torch.ones(n_columns, dtype=torch.float64)

    def select_types(self, kept: list[int]) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """For the same function on these types alone, in this order: its own keys that change, and all weights."""
        raise ValueError(f"a model of the type {self.config.type} cannot be cut to some of its elements")

    def keys_with_names(self, names: Sequence[str]) -> dict[str, Any]:
        """Its own keys that change if its types are called so."""
        return {}

    def check_new_types(self) -> None:
        """Raises unless `select_types` may be given a type again, at the end, for a copy that can be trained."""
        raise ValueError(f"a model of the type {self.config.type} cannot be given new elements")

    def features_of(self, graph: Graph) -> tuple[Tensor, Tensor]:
        """[N, width] each: the descriptor, and the input of the fitting net's last layer."""
        self.check_has_features()
        raise NotImplementedError

    def check_has_features(self) -> None:
        """Raises unless it defines `features_of`."""
        if type(self).features_of is Potential.features_of:
            raise ValueError(
                f"a model of the type {self.config.type} has no one descriptor; take that of one of its parts"
            )

    @property
    def has_features(self) -> bool:
        """Whether it has `graded_features`. A sum has those of its parts, but no `features_of`."""
        return type(self).features_of is not Potential.features_of

    def graded_features(self, graph: Graph) -> Sequence[Tensor]:
        """[N, width] each: what the extrapolation grade goes by. No core comes first, as it would hide a close pair."""
        return self.features_of(graph)

    def type_vectors(self) -> Tensor:
        """[T, width]: its type embedding."""
        raise ValueError(f"a model of the type {self.config.type} has no type embedding")

    def tabulated(self, shortest_distance: float) -> Tabulated | None:
        """A form that trains faster, for data with no closer pair."""
        return None

    # What follows from those.

    def __call__(self, graph: Graph) -> Mapping[str, Tensor]:
        """`forward`, within the repulsive core if there is one."""
        if self.core is None:
            return self.forward(graph)
        graph, repulsion = self.core(graph)
        rows = dict(self.forward(graph))
        return rows | {"atom_energy": rows["atom_energy"] + repulsion * self.has_output[graph.center_types, None]}

    def features(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """`features_of`, from the result of `prepare`."""
        graph = Graph(inputs, self.halo_width)
        return self.features_of(graph if self.core is None else self.core(graph)[0])

    @property
    def grade(self) -> Grade | None:
        """Its extrapolation grade. That is gone once a weight has changed."""
        return self._grade if self._grade and self._grade.holds_for(self) else None

    @grade.setter
    def grade(self, grade: Grade | None) -> None:
        self._grade = grade

    def grader(self) -> "Potential":
        """The potential whose output is this one's grade."""
        from .extrapolation.grader import Grader  # which is a Potential, and so imports this module

        grade = self.grade
        assert grade is not None
        return Grader(self, grade)

    def _with_grade_of(self, source: "Potential", kept: Sequence[int] | None = None) -> Self:
        """For a new model that gives the same features as `source`, perhaps for some of its types alone."""
        if grade := source.grade:
            self.grade = grade.carried_to(self, kept)
        return self

    @property
    def has_pair_terms(self) -> bool:
        return any(isinstance(each, PairTable | ZBL) for each in self.modules())

    @property
    def least_distance(self) -> float:
        """Below it the model is not defined, as its pair tables have no rows."""
        start = max((each.start for each in self.modules() if isinstance(each, PairTable)), default=0.0)
        return 0.0 if self.core and self.core.closest >= start else start

    @property
    def observed_elements(self) -> list[str] | None:
        """Those that it was trained on, if that is known. Where it is not recorded, the others have no offset."""
        if self.config.observed_elements or self.offsets is None or self.config.kind != "energy":
            return self.config.observed_elements
        has_offset = (self.offsets[:, 0].abs() > NO_OFFSET).tolist()
        if not any(has_offset):
            return None
        presets = (self.config.preset_out_bias or {}).get("energy") or [None] * len(has_offset)
        return [name for t, name in enumerate(self.type_map) if has_offset[t] or presets[t] is not None]

    @property
    def unseen_types(self) -> tuple[int, ...]:
        observed = self.observed_elements or self.type_map
        return tuple(t for t, name in enumerate(self.type_map) if name not in observed and self.has_output[t])

    @property
    def type_map(self) -> list[str]:
        return list(self.config.type_map)

    @property
    def cutoff(self) -> float:
        return self.config.cutoff

    @property
    def precisions(self) -> set[str]:
        return self.config.precisions

    @property
    def info(self) -> ModelInfo:
        return ModelInfo(
            type_map=self.type_map,
            cutoff=self.cutoff,
            family=self.family,
            precision=max(self.precisions),  # the widest, as it happens
            inputs=tuple(self.config.inputs),
            outputs=tuple(self.config.outputs),
            lists=self.lists,
            halo_width=self.halo_width,
            center_share=self.center_share,
            least_distance=self.least_distance,
            unseen_types=self.unseen_types,
            partners=self.partners,
        )

    def program(
        self, inputs: dict[str, Tensor], for_training: bool = False, graph: type[Graph] = Graph
    ) -> Sequence[Tensor]:
        """What every backend computes from the result of `prepare`, in the order of `ModelInfo.returned`."""
        if self.config.kind == "energy":
            found = self._with_derivatives(inputs, for_training, graph)
        else:
            with torch.set_grad_enabled(for_training):
                found = self._checked_rows(graph(inputs, self.halo_width))
        names = returned_names(self.config.outputs)
        return tuple(found[name] if for_training else found[name].detach() for name in names)

    def _checked_rows(self, graph: Graph) -> dict[str, Tensor]:
        """Drivers read arrays by the declared widths, so another shape would give wrong numbers."""
        found = dict(self(graph))
        for output in self.config.outputs:
            if not output.is_returned or output.derivative_of:
                continue
            rows = found.get(output.name)
            if rows is None or rows.dtype != torch.float64 or not _has_shape(rows, graph, output.width):
                given = "none" if rows is None else f"{list(rows.shape)} in {rows.dtype}"
                raise ValueError(
                    f"forward must give {output.name} as [centres, {output.width}] in float64, not {given}"
                )
        return found

    def _with_derivatives(self, inputs: dict[str, Tensor], for_training: bool, graph: type[Graph]) -> dict[str, Tensor]:
        """The rows of `forward`, with `gradient`, which is dU/dvec, and the declared derivatives by inputs."""
        by_inputs = [each for each in self.config.outputs if each.is_returned and each.derivative_of]
        names = ["vec", "parameters"] if by_inputs else ["vec"]
        with torch.enable_grad():
            variables = {name: _as_variable(inputs[name]) for name in names}
            found = self._checked_rows(graph(inputs | variables, self.halo_width))
            energy = found["atom_energy"] = found["atom_energy"][:, 0]
            weights = torch.ones_like(energy)
            gradients = torch.autograd.grad(energy, list(variables.values()), weights, create_graph=for_training)
            slopes = dict(zip(names, gradients, strict=True))
            for output in by_inputs:
                found[output.name] = -slopes["parameters"][:, self.columns_of(str(output.by))]
        return found | {"gradient": slopes["vec"]}

    def columns_of(self, name: str) -> slice:
        """Where an input lies in `Graph.parameters`."""
        start = 0
        for declared in self.config.inputs:
            if declared.name == name:
                return slice(start, start + declared.width)
            start += declared.width
        raise ValueError(f"the model declares no input {name}")

    def description(self) -> dict[str, Any]:
        """With the weights, all that is needed to build this model again; plain JSON."""
        config = self.config.model_dump(mode="json")
        if grade := self.grade:
            config["info"][GRADE_KEY] = grade.to_plain()
        return {
            "config": config,
            "capped": self.capped,
            "min_distance": self.min_distance,
            "frames": [kept_frames.to_plain(frame) for frame in self.frames],
            "pair_distances": pair_distances.to_plain(self.pair_distances),
        }

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        fill_tables(self, state_dict)
        return super().load_state_dict(state_dict, strict, assign)

    def rebuilt(self, config: PotentialConfig, weights: dict[str, Tensor] | None = None) -> Self:
        """Without the grade, as another config may give other features."""
        model = type(self)(config, self.capped, self.min_distance)
        model.load_state_dict(self.state_dict() if weights is None else weights)
        model.frames, model.pair_distances = list(self.frames), self.pair_distances
        return model

    def with_core(self, wish: Wish, shortest: Floats | None = None) -> Self:
        """With this core, or with none. Pairs that it leaves open keep their radii, or else go by `shortest` [T, T]."""
        self.config.check_core(wish)
        shortest = self.pair_distances if shortest is None else shortest
        kept = self.config.zbl if isinstance(self.config.zbl, dict) else {}
        radii = resolved_radii(wish, self.type_map, self.cutoff, shortest, kept) if wish else None
        return self.rebuilt(self.config.model_copy(update={"zbl": radii}))._with_grade_of(self)

    def in_precision(self, precision: str) -> Self:
        return self.rebuilt(copy.deepcopy(self.config).in_precision(precision))._with_grade_of(self)

    def with_hessian_mode(self, is_on: bool) -> Self:
        return self.rebuilt(self.config.model_copy(update={"hessian_mode": is_on}))._with_grade_of(self)

    def with_names(self, names: Sequence[str]) -> Self:
        """The same function, with its types called otherwise."""
        if len(names) != len(self.type_map) or len(set(names)) != len(names):
            raise ValueError(f"the model has {len(self.type_map)} type(s); name each once, not {', '.join(names)}")
        changes = self.keys_with_names(names) | {"type_map": list(names)}
        if observed := self.config.observed_elements:
            renamed = [new for old, new in zip(self.type_map, names, strict=True) if old in observed]
            changes["info"] = self.config.info | {"observed_type": renamed}
        return self.rebuilt(self.config.model_copy(update=changes))._with_grade_of(self)

    def with_elements(self, names: Sequence[str]) -> Self:
        """The same function for systems of these elements alone, whose types then follow this order."""
        if unknown := [name for name in names if name not in self.type_map]:
            raise ValueError(f"unknown element {', '.join(unknown)}: the model has {', '.join(self.type_map)}")
        if not names or len(set(names)) != len(names):
            raise ValueError(f"list at least one element, and each once, not {list(names)}")
        kept = [self.type_map.index(name) for name in names]
        changes, weights = self.select_types(kept)
        changes["type_map"] = list(names)
        if self.unseen_types:  # the offsets that are left may no longer tell
            changes["info"] = self.config.info | {"observed_type": self.observed_elements}
        if presets := self.config.preset_out_bias:
            changes["preset_out_bias"] = {key: [row[t] for t in kept] for key, row in presets.items()}
        if isinstance(self.config.zbl, dict):
            changes["zbl"] = radii_among(self.config.zbl, list(names))
        model = self.rebuilt(self.config.model_copy(update=changes), weights)
        model.pair_distances = None if self.pair_distances is None else self.pair_distances[kept][:, kept]
        model.frames = kept_frames.select_types(self.frames, kept)
        return model._with_grade_of(self, kept)

    def keep_frames(self, frames: Sequence[Frame], source: "Potential | None") -> None:
        """After `frames` come those of the model that this one started from, which may have had more types."""
        inherited: list[Frame] = []
        if source is not None:
            # A source that names no elements has lent its types in their order.
            names = self.type_map if is_unnamed(source.type_map) else source.type_map
            kept = [names.index(name) if name in names else -1 for name in self.type_map]
            inherited = kept_frames.select_types(source.frames, kept)
        self.frames = kept_frames.merged(frames, inherited)


POTENTIALS: dict[str, type[Potential]] = {}  # by their `type` in the config; the package `potentials` fills it


def _as_variable(values: Tensor) -> Tensor:
    """A caller who has made it one already wants second derivatives by it."""
    return values if values.requires_grad else values.detach().requires_grad_()


def _has_shape(rows: Tensor, graph: Graph, width: int) -> bool:
    """Comparing the numbers of centres while they are traced would tie sizes that must stay free."""
    return rows.shape[1:] == (width,) and (is_traced(rows) or len(rows) == len(graph.center_types))

"""What the rest of dpaot asks of a descriptor."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import torch
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from ...runtime.declarations import Input, NeighborList
from ..graph.graph import Graph
from ..graph.indexing import NeighborCounts
from ..graph.prepare import Grouping, Part
from ..nn.layers import Maker
from ..nn.mlp import random_source, storage_dtype
from ..schema import Precision, Section

TypePairs = list[tuple[NonNegativeInt, NonNegativeInt]]


def _check_auto(rule: str) -> str:
    if not re.fullmatch(r"auto(:\d+\.?\d*)?", rule):
        raise ValueError(f"'{rule}' is not a sel; give numbers, 'auto' or 'auto:FACTOR'")
    return rule


AutoSel = Annotated[str, AfterValidator(_check_auto)]


TotalSel = Annotated[
    PositiveInt | AutoSel,
    BeforeValidator(lambda sel: sum(sel) if isinstance(sel, list) and all(isinstance(n, int) for n in sel) else sel),
]


def auto_sel(rule: str, count: int) -> int:
    return 4 * max(1, math.ceil(int(float(rule.partition(":")[2] or 1.1) * count) / 4))


def resolved(sel: int | str, counts: NeighborCounts, cutoff: float) -> int:
    return sel if isinstance(sel, int) else auto_sel(sel, counts(cutoff)[1])


def check_radii(section: Section, inner: str, outer: str) -> None:
    if getattr(section, inner) >= getattr(section, outer):
        raise ValueError(f"{inner} ({getattr(section, inner)}) must be less than {outer} ({getattr(section, outer)})")


def check_axis_neuron(axis_neuron: int, neuron: Sequence[int]) -> None:
    if axis_neuron > neuron[-1]:
        raise ValueError(f"axis_neuron ({axis_neuron}) must not exceed the last neuron ({neuron[-1]})")


def check_types(key: str, values: Sequence[Any], n_types: int) -> None:
    """`values` holds types, or pairs of them."""
    if values and (largest := int(torch.tensor(values).max())) >= n_types:
        raise ValueError(f"{key} names type {largest}, but type_map has only types 0 to {n_types - 1}")


def exclusions_among(config: Any, kept: list[int]) -> dict[str, Any]:
    """The excluded pairs and atoms of a model's config, for these of its types."""
    return {
        "pair_exclude_types": renumber_pairs(config.pair_exclude_types, kept),
        "atom_exclude_types": [kept.index(t) for t in config.atom_exclude_types if t in kept],
    }


def renumber_pairs(pairs: TypePairs, kept: list[int]) -> TypePairs:
    return [(kept.index(a), kept.index(b)) for a, b in pairs if a in kept and b in kept]


def without_caps(lists: Sequence[NeighborList]) -> list[NeighborList]:
    return [replace(each, cap=(), total_cap=0) for each in lists]


class Jump(NamedTuple):
    """A place where a model's output is not continuous."""

    where: str
    remedy: str


EXCLUDED_PAIR_JUMPS = Jump(
    "a pair of descriptor.exclude_types crosses the cutoff", "list the pair in model.pair_exclude_types instead"
)


class DescriptorConfig(Section):
    DIVIDES_BY_SEL: ClassVar[bool] = True
    TAKES_PARTNERS: ClassVar[bool] = True  # the virtual atoms of a spin model

    type: str
    exclude_types: TypePairs = Field([], description="Pairs of types that do not see each other")
    env_protection: float = Field(0.0, ge=0, description="Added to r in the environment row, in Angstrom")
    precision: Precision = "float64"
    use_amp: bool = Field(False, description="Train float32 nets in bfloat16 on a GPU")
    trainable: bool = True
    seed: int | list[int] | None = None

    @property
    def cutoff(self) -> float:
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[Input, ...]:
        """What it reads from the last columns of `Graph.parameters`."""
        return ()

    @property
    def precisions(self) -> set[str]:
        return {self.precision}

    def in_precision(self, precision: str) -> Self:
        return self.model_copy(update={"precision": precision})

    def maker(self) -> Maker:
        """Each call starts from the seed again."""
        return Maker(storage_dtype(self.precision), random_source(self.seed))

    def check(self, n_types: int) -> None:
        """Raises if the section does not fit a type_map of this length."""
        check_types("descriptor.exclude_types", self.exclude_types, n_types)

    def check_model(self, model: Any) -> None:
        """Raises if the rest of the `model` section asks for what this descriptor cannot do."""

    def with_sel(self, counts: NeighborCounts) -> Self:
        """With every `auto` resolved. `counts` reads the training data, so call it only if needed."""
        return self

    def sel_cutoffs(self) -> dict[str, float]:
        """The dotted key of each `sel` that is in use, and the cutoff within which it counts neighbours."""
        return {"sel": self.cutoff} if hasattr(self, "sel") else {}

    def jumps(self) -> list[Jump]:
        """Those of a new model with these options."""
        return []


class Descriptor(nn.Module):
    """forward(graph) gives the features [N, n_features] and the rotating matrix [N, n_axes, 3] of each centre."""

    Config: ClassVar[type[DescriptorConfig]]
    NAME: ClassVar[str]
    HAS_PLAIN_INDICES: ClassVar[bool] = False  # see `Potential.has_plain_indices`
    CAN_BE_A_PART: ClassVar[bool] = True  # of a hybrid
    # For multi-task models, the beginnings of names in the state dict:
    TYPE_WEIGHTS: ClassVar[tuple[str, ...]] = ()  # all that heads share at level 1; without any, there is no such level
    UNSHARED_WEIGHTS: ClassVar[tuple[str, ...]] = ()  # what stays each head's own even at level 0

    n_features: int
    n_axes: int
    n_type_features = 0  # how many of the features, at their end, are the centre's type embedding
    net_per_type = False  # whether each type needs its own fitting net
    keeps_type_in_vacuum = False  # whether atom_ener leaves those features as they are
    needs_axes = True  # the model clears this if its head does not read the rotating matrix
    halo_width = 0  # of the widest features that it passes to `Graph.halo`

    def __init__(self, config: Any, type_map: list[str]) -> None:
        super().__init__()

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def lists(self) -> list[NeighborList]:
        """The first holds its edges. Give the caps that DeePMD-kit applies; they stay only in an imported model."""
        raise NotImplementedError

    def groupings(self) -> list[Grouping]:
        return []

    def parts(self, capped: bool) -> list[Part]:
        """Descriptors within this one."""
        return []

    def part_for_srtab(self) -> int | None:
        """The part whose edges that table gets, if it does not get the model's."""
        return None

    @property
    def sel(self) -> list[int]:
        """See `Potential.sel`."""
        return list(self.lists()[0].cap)

    def fit_statistics(self, graphs: Iterable[Graph]) -> None:
        """Before a new model is trained. `graphs` may be walked more than once."""

    def type_vectors(self) -> Tensor | None:
        """[T, width]: its type embedding, if it has one."""
        return None

    def select_types(self, kept: list[int]) -> tuple[DescriptorConfig, dict[str, Tensor]]:
        """The config and weights of the same function on these types alone, in this order."""
        raise ValueError(f"the descriptor {self.NAME} cannot be cut to some of its elements")


DESCRIPTORS: dict[str, type[Descriptor]] = {}  # by their `type` in the config; the package fills it

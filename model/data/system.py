"""What all data formats have in common."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...runtime.declarations import DIPOLE_OUTPUTS, ENERGY_OUTPUTS, HESSIAN, POLAR_OUTPUTS, Input, Output
from ...runtime.frames import Floats, Frame
from ...runtime.info import is_unnamed
from ..potential_config import PotentialConfig


class Layout(NamedTuple):
    per_atom: bool
    width: int

    def sized(self, n_atoms: int) -> "Layout":
        """For a frame of so many atoms."""
        return self


class PairLayout(Layout):
    """Of a label of the frame that has `width` numbers for each pair of its atoms."""

    def sized(self, n_atoms: int) -> Layout:
        return Layout(False, self.width * n_atoms**2)


WEIGHT_LABELS = {"atom_pref": Layout(True, 1), "atomic_weight": Layout(True, 1)}  # they are no output of any model
OPTIONAL_INPUTS = ("fparam", "aparam", "charge_spin", "spin")  # data may hold them for a model that takes none
NAME_THE_TYPES = (
    "the model names no elements. Name its types with `dp-export --type-map`, or for training with model.type_map"
)


def label_layouts(outputs: Sequence[Output]) -> dict[str, Layout]:
    own = {output.label: Layout(output.per_atom, output.width) for output in outputs if output.label}
    return own | WEIGHT_LABELS | {HESSIAN.name: PairLayout(False, HESSIAN.width)}


def spellings_of(label: str) -> list[str]:
    """DeePMD-kit's releases differ in how they begin the names of atomic labels."""
    quantity = re.sub("^atom(ic)?_", "", label)
    return [label] if quantity == label else [f"atom_{quantity}", f"atomic_{quantity}"]


@dataclass(frozen=True)
class Request:
    """What to read. Other labels are left alone, however broken."""

    type_map: list[str]
    cutoff: float
    labels: Collection[str] = ()
    inputs: Sequence[Input] = ()
    outputs: Sequence[Output] = (*ENERGY_OUTPUTS, *DIPOLE_OUTPUTS, *POLAR_OUTPUTS)  # they say what the labels are
    unlabelled_types: Collection[int] = ()  # old atomic labels have no rows for them
    # For structure files. energy, force, virial or stress -> the key that holds it, if the user has chosen one
    label_keys: Mapping[str, str] = field(default_factory=dict)
    # The names of the types 1, 2, ... in files that number them. If empty, such a file is refused;
    # if None, it gets the names of type_map, with a warning.
    type_names: Sequence[str] | None = None
    is_for_model: bool = False  # then `inputs` are all that a model will be told of a frame

    @classmethod
    def of(cls, config: PotentialConfig, labels: Collection[str] = ()) -> "Request":
        declared = config.inputs, config.outputs, config.unlabelled_types
        return cls(config.type_map, config.cutoff, labels, *declared, is_for_model=True)

    @cached_property
    def layouts(self) -> dict[str, Layout]:
        """Of the labels, and of the model's inputs."""
        known = label_layouts(self.outputs)
        labels = {name: known[name] for name in self.labels}
        return labels | {each.name: Layout(each.per_atom, each.width) for each in self.inputs}

    def type_indices(self, names: Sequence[str], where: str) -> NDArray[np.int32]:
        if unknown := sorted(name[:20] for name in set(names) - set(self.type_map))[:20]:
            if is_unnamed(self.type_map):
                raise ValueError(f"{where} has the element {', '.join(unknown)}, but {NAME_THE_TYPES}")
            raise ValueError(
                f"{where}: the element {', '.join(unknown)} is not in the model's type_map ({', '.join(self.type_map)})"
            )
        position = {name: t for t, name in enumerate(self.type_map)}
        return np.array([position[name] for name in names], dtype=np.int32)


@dataclass(frozen=True)
class Sample:
    frame: Frame
    labels: dict[str, Floats]  # [width], or [N, width] with zeros for virtual atoms
    where: str  # file and frame, for messages
    defaults: Collection[str] = ()  # the frame's inputs that come from the model, as the data lack them

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.where}: {error}") from None


class System:
    """Frames from one source. They are read when asked for."""

    name: str
    sizes: NDArray[np.int64]  # atoms in each frame, padding included
    has: dict[str, NDArray[np.bool_]]  # label -> the frames that have it
    request: Request
    ignored_names: Sequence[str] = ()  # type_map.raw, if the model names no elements to match it with
    unused_inputs: Collection[str] = ()  # those of OPTIONAL_INPUTS that it holds, and that are not asked for

    @property
    def n_frames(self) -> int:
        return len(self.sizes)

    @property
    def labels(self) -> set[str]:
        return {name for name, frames in self.has.items() if frames.any()}

    def doubts(self) -> dict[str, str]:
        """What may have been misread, for warnings: each doubt, and where it first arose."""
        return {}

    def compositions(self) -> list[NDArray[np.int64]]:
        """The frames, grouped by chemical formula."""
        groups: dict[bytes, list[int]] = {}
        for k in range(self.n_frames):
            types = self.types(k)
            groups.setdefault(np.sort(types[types >= 0]).tobytes(), []).append(k)
        return [np.array(frames) for frames in groups.values()]

    def types(self, k: int) -> NDArray[np.int32]:
        raise NotImplementedError

    def sample(self, k: int) -> Sample:
        raise NotImplementedError

    def _checked(
        self, where: str, coords: Any, types: NDArray[np.int32], box: Any, pbc: Sequence[bool], values: dict[str, Any]
    ) -> Sample:
        """`values` holds the frame's labels and inputs, in any shape of the right size."""
        request, n = self.request, len(types)
        layouts, labels = request.layouts, {}
        for name, value in values.items():
            per_atom, width = layouts[name].sized(n)
            array = np.array(value, dtype=np.float64).reshape((n, width) if per_atom else (width,))
            if per_atom:
                array[types < 0] = 0
            if not np.isfinite(array).all():
                raise ValueError(f"{where}: {name} is not finite; correct or remove the frame")
            labels[name] = array
        given = {each.name: labels.pop(each.name) for each in request.inputs if each.name in labels}
        inputs = {each.name: _input(each, given.get(each.name), n, where) for each in request.inputs}

        cell = np.array(box, dtype=np.float64).reshape(3, 3) if any(pbc) else None
        periodic = bool(pbc[0]), bool(pbc[1]), bool(pbc[2])
        frame = Frame(np.array(coords, dtype=np.float64).reshape(n, 3), types, cell, periodic, inputs)
        try:
            if cell is not None and not np.isfinite(cell).all():
                raise ValueError("the cell is not finite")
            frame.check(request.cutoff)
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        return Sample(frame, labels, where, tuple(inputs.keys() - given.keys()))


def _input(declared: Input, given: Floats | None, n_atoms: int, where: str) -> Floats:
    if given is not None:
        declared.check(given, f"{where}: {declared.name}")
        return given
    if declared.zero_if_absent:
        return np.zeros((n_atoms, declared.width) if declared.per_atom else declared.width)
    if declared.default is None:
        owner = "atom" if declared.per_atom else "frame"
        raise ValueError(
            f"{where}: {declared.name} is missing, and the model needs it "
            f"({declared.width} number(s) for each {owner}); add it to the data under that name"
        )
    return np.array(declared.default, dtype=np.float64)

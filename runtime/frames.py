"""One structure, with the inputs of a model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from ctypes import byref
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import library

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Frame:
    """For a backend on a GPU, the arrays that have a row for each atom may be tensors."""

    coords: Floats  # [N, 3]
    types: NDArray[np.int32]  # [N]; -1 is a virtual atom
    box: Floats | None  # [3, 3], vectors as rows
    pbc: tuple[bool, bool, bool]
    inputs: Mapping[str, Floats] = field(default_factory=dict)  # [width] or [N, width], in the model's order

    @property
    def volume(self) -> float:
        """0 without a full cell."""
        if self.box is None:
            return 0.0
        (a, b, c), (d, e, f), (g, h, i) = self.box.tolist()
        return abs(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))

    @property
    def has_tensors(self) -> bool:
        return any(map(is_tensor, [self.coords, self.types, *self.inputs.values()]))

    def of_atoms(self, atoms: Any) -> "Frame":
        """`atoms` is a mask, a slice or indices."""
        inputs = {name: values[atoms] if values.ndim == 2 else values for name, values in self.inputs.items()}
        return replace(self, coords=self.coords[atoms], types=self.types[atoms], inputs=inputs)

    def without_virtual(self) -> "Frame":
        real = self.types >= 0
        return self if real.all() else self.of_atoms(real)

    def on_host(self) -> "Frame":
        """With NumPy arrays in the place of tensors."""
        inputs = {name: _on_host(values) for name, values in self.inputs.items()}
        return replace(self, coords=_on_host(self.coords), types=_on_host(self.types), inputs=inputs)

    def parameters(self) -> Floats:
        """[N, any]: the inputs side by side, as a program takes them."""
        n_atoms = len(self.types)
        columns = [np.broadcast_to(values, (n_atoms, values.shape[-1])) for values in self.inputs.values()]
        return np.hstack([np.zeros((n_atoms, 0)), *columns])

    def for_engine(self) -> library.Atoms:
        return library.Atoms.of(len(self.types), self.coords, self.types, self.box, self.pbc)

    def check(self, cutoff: float) -> None:
        """Refuses positions that are not finite, and a cell that is flat or far too small for the cutoff."""
        if not is_tensor(self.coords) and not is_tensor(self.types):
            atoms = self.for_engine()
        elif len(self.types) and not abs(self.coords).max() < library.limits().farthest / 3:
            atoms = self.on_host().for_engine()
        else:  # the positions are sound, and stay on their device
            atoms = library.Atoms.of(int((self.types >= 0).sum()), None, None, self.box, self.pbc)
        library.check(library.engine().dpaot_private_check(byref(atoms), cutoff))


@contextmanager
def naming_frame(k: int, frames: Sequence[Frame]) -> Iterator[None]:
    """If there are several frames, a fault in the block names frame k."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"frame {k}: {error}" if len(frames) > 1 else str(error)) from None


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")  # without importing torch


def _on_host(value: Any) -> Any:
    return value.cpu().numpy() if is_tensor(value) else value

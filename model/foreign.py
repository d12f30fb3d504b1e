"""DeePMD-kit's side of a model: its tensors by name, and how a family of descriptors appears in its files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from ..runtime.frames import Floats
from .plain_data import Keys

# class -> its own name for a parameter or a submodule -> the foreign one, where that differs.
# An empty name adds no level, and in that of a list of parameters {} is the position.
Names = Mapping[type, Mapping[str, str]]

# Second names of tensors, tables of compressed models, and constants that follow from the config.
_REDUNDANT = ("._networks.", ".compress_info", ".compress_data", ".type_embd_data", "type_mask", ".econf_tebd")


def common_row(slots: Any, name: str, is_mean: bool) -> Any:
    """[T, 4] from statistics [T, S, 4], a tensor or an array, which DeePMD-kit repeats for every slot."""
    vector_part = 0 if is_mean else slots[:, :1, 1:2]
    if (slots != slots[:, :1]).any() or (slots[..., 1:] != vector_part).any():
        raise ValueError(f"{name} differs between slots or directions, which dpaot cannot express")
    return slots[:, 0]


def with_vector_columns(mean: Floats, std: Floats) -> Floats:
    """std [T, 4] from the first columns, which are all that se_e2_r stores. Export tells the density by the others."""
    of_vectors = ((mean[:, :1] ** 2 + std[:, :1] ** 2) / 3) ** 0.5
    return np.hstack([std[:, :1], of_vectors.repeat(3, axis=1)])


class ForeignState:
    """A view below a prefix. It records what was taken, so that no weight can be left out unnoticed."""

    def __init__(self, entries: dict[str, Any], prefix: str = "", taken: set[str] | None = None) -> None:
        self._entries, self.prefix = entries, prefix
        self._taken = set() if taken is None else taken

    def within(self, name: str) -> "ForeignState":
        return ForeignState(self._entries, f"{self.prefix}{name}.", self._taken)

    def get(self, name: str) -> Any:
        return self._entries.get(self.prefix + name)

    def settings(self, *names: str) -> dict[str, Any]:
        """Those of the named attributes that the file has; only frozen files have any."""
        return {name: self.get(name) for name in names if self.get(name) is not None}

    def discard(self, *names: str) -> None:
        self._taken.update(self.prefix + name for name in names)

    def discard_containing(self, *parts: str) -> None:
        self._taken.update(name for name in self._entries if any(part in name for part in parts))

    def take(self, name: str, shape: Sequence[int] | None = None) -> Tensor:
        value = self.get(name)
        if not isinstance(value, Tensor):
            raise ValueError(f"the tensor {self.prefix}{name} is missing")
        if shape is not None and value.shape != tuple(shape):
            raise ValueError(f"{self.prefix}{name} has shape {list(value.shape)}, but the config gives {list(shape)}")
        self.discard(name)
        return value

    def load(self, target: Tensor, name: str) -> None:
        target.detach().copy_(self.take(name, target.shape))

    def names(self) -> list[str]:
        return [name.removeprefix(self.prefix) for name in self._entries if name.startswith(self.prefix)]

    def replace(self, name: str, value: Tensor | None) -> None:
        """None removes it."""
        self._entries[self.prefix + name] = value

    def leftovers(self) -> list[str]:
        return [
            name
            for name, value in self._entries.items()
            if name.startswith(self.prefix)
            and isinstance(value, Tensor)
            and value.numel()
            and name not in self._taken
            and not any(part in name for part in _REDUNDANT)
        ]


@dataclass(frozen=True)
class Family:
    names: Names = field(default_factory=dict)
    # (pattern, replacement): from a name in a backend-neutral file to that in the PyTorch backend.
    neutral_names: Sequence[tuple[str, str]] = ()
    # The descriptor's section, with what old files leave out filled in.
    completed: Callable[[Keys, ForeignState], Keys] = lambda section, state: section
    # Its section as pt-expt runs it on all edges, with neither a cap nor empty slots; None where that cannot.
    without_slots: Callable[[Keys], Keys | None] = lambda section: None
    # If so, the script in a backend-neutral file may have TensorFlow's defaults.
    is_in_tensorflow: bool = False

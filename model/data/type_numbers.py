"""The integers that DeePMD-kit's formats have for the types of atoms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...runtime.info import is_unnamed
from .system import Request

MAX_UNNAMED_TYPES = 1000  # a larger integer is a fault, not a count


class TypeTranslation:
    """From the data's integers to the model's types: by name, or as they are if either side has no names."""

    def __init__(self, names: Sequence[str] | None, request: Request, place: str, owner: str = "type_map.raw") -> None:
        """For messages, `place` is where the names are, and `owner` what they are called."""
        self.ignored_names: Sequence[str] = ()
        self._table = np.arange(len(request.type_map), dtype=np.int32)
        self._owner = "the model's type_map"
        # dpdata writes placeholders too, and those say which type they mean.
        if names and is_unnamed(request.type_map) and not set(names) <= set(request.type_map):
            self.ignored_names = names
        elif names:
            self._table, self._owner = request.type_indices(names, place), owner

    def __call__(self, types: NDArray[Any], where: str, lowest: int) -> NDArray[np.int32]:
        """`lowest` is -1 where there may be padding."""
        known = len(self._table)
        if len(bad := types[(types < lowest) | (types >= known) | (types != np.round(types))]):
            raise ValueError(f"{where}: type {bad[0]:g} is outside {self._owner}, which has types 0 to {known - 1}")
        return np.where(types < 0, -1, self._table[types.astype(int)]).astype(np.int32)


def count_types_in(integers: NDArray[Any], where: str) -> int:
    largest = integers.max()
    if not 0 <= largest < MAX_UNNAMED_TYPES:
        raise ValueError(f"{where} has the type {largest:g}; number the types from 0")
    return int(largest) + 1

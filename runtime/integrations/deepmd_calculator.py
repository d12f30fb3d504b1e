"""DeePMD-kit's ASE calculator."""

import os
from collections.abc import Mapping
from typing import Any

from ase import Atoms

from ..host.files import PathLike
from .calculator import Calculator
from .evaluators import DeepPot


class DP(Calculator):
    """`type_dict` maps element symbols to the model's types; by default they go by name."""

    name = "DP"
    implemented_properties = (*Calculator.implemented_properties, "virial")

    def __init__(
        self,
        model: PathLike,
        label: str = "DP",
        type_dict: Mapping[str, int] | None = None,
        neighbor_list: Any = None,
        head: str | None = None,
        nlist_backend: str = "auto",
        *,
        atoms: Atoms | None = None,
        directory: PathLike | None = None,
        **kwargs: Any,
    ) -> None:
        self.dp = DeepPot(model, head=head, **kwargs)
        super().__init__(self.dp._runtime)
        self.label = label
        if directory is not None:
            self.directory = os.fspath(directory)
        self.type_dict = dict(type_dict or {name: t for t, name in enumerate(self.dp.get_type_map())})
        if not self.type_dict:
            raise ValueError(f"{model} names no elements; give their types, as in type_dict={{'O': 0, 'H': 1}}")
        if atoms is not None:
            atoms.calc = self

    def _types(self, atoms: Atoms) -> Any:
        symbols = atoms.get_chemical_symbols()
        if unknown := sorted(set(symbols) - set(self.type_dict)):
            raise ValueError(f"unknown element {', '.join(unknown)}: the model has {', '.join(self.type_dict)}")
        return [self.type_dict[symbol] for symbol in symbols]

"""Names for the types of a structure file that has numbers where the elements should be."""

from collections.abc import Collection
from pathlib import Path

from ase.data import chemical_symbols

from ....runtime.info import is_unnamed
from ..system import Request

MAX_DIGITS = 6


def is_number(symbol: str) -> bool:
    return symbol.isdecimal() and len(symbol) <= MAX_DIGITS


def unnamed_types_error(path: Path, symbols: Collection[str]) -> ValueError:
    listed = ", ".join(sorted(symbols, key=int)[:8])
    return ValueError(
        f"{path} has numbers ({listed}) where the elements should be. Name its types, from type 1 on, with --type-map, "
        "or for training with model.type_map. In XYZ, atomic numbers belong in a column Z:I:1"
    )


def name_types(
    path: Path, symbols: Collection[str], request: Request, maybe_atomic: bool
) -> tuple[dict[str, str], list[str]]:
    """A name for each of the numbers in a file, and any doubt about them.

    Types count from 1, as in LAMMPS. `maybe_atomic` says that the format also allows atomic numbers there.
    """
    names = request.type_names or request.type_map
    as_types = {symbol: names[int(symbol) - 1] for symbol in symbols if 1 <= int(symbol) <= len(names)}
    elements = {z: name for z, name in enumerate(chemical_symbols) if name in request.type_map}
    as_atomic = {symbol: elements[int(symbol)] for symbol in symbols if int(symbol) in elements}
    could_be_atomic = maybe_atomic and len(as_atomic) == len(symbols)

    if len(as_types) < len(symbols):
        if could_be_atomic:
            return as_atomic, []
        stray = min(set(symbols) - set(as_types), key=int)
        raise ValueError(
            f"{path} has the type {stray}, but the type map ({' '.join(names[:8])}) names the types 1 to {len(names)}; "
            "number them from 1, and give a name for each"
        )
    if is_unnamed(request.type_map) and not request.type_names:
        return as_types, []  # numbers stay numbers
    if request.type_names is not None and not request.type_names:
        raise unnamed_types_error(path, symbols)

    listed = ", ".join(f"{symbol} = {as_types[symbol]}" for symbol in sorted(symbols, key=int)[:8])
    if could_be_atomic and as_atomic != as_types:
        return as_types, [f"the species are read as types ({listed}). Atomic numbers belong in a column Z:I:1"]
    if request.type_names is None:
        return as_types, [f"the types are numbered, and are named in the order of the model's type_map: {listed}"]
    return as_types, []

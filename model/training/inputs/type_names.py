"""The `type_map` of a new model whose input has none."""

from collections.abc import Sequence
from pathlib import Path

from ....runtime.info import is_unnamed, placeholder_names
from ...data.deepmd_system import agreed_names
from ...data.lmdb import Database
from ...data.sources import Numbered, elements_of_file, find_sources, names_of_types, number_of_types
from ...data.stores import OpenFiles
from ...plain_data import Keys
from ...potentials.keys_by_type import key_by_type, length_of_sel
from ..task import Say


def type_map_from_data(model: Keys, paths: Sequence[str], say: Say) -> list[str]:
    """The integers of type.raw stay as they are, so that lists by type keep their meaning."""
    open_files = OpenFiles()
    sources = [source for path in paths for source in find_sources(path, open_files)]
    files = [source for source in sources if isinstance(source, Path)]
    stores = [source for source in sources if not isinstance(source, Path)]

    names = _numbered_types(stores, length_of_sel(model))
    origin = "from type_map.raw" if any(not isinstance(each, Database) for each in stores) else "from the LMDB metadata"
    if files and is_unnamed(names) and stores:
        raise ValueError(f"{stores[0]} numbers its types, while {files[0]} names them; give model.type_map")
    if files and (key := key_by_type(model)):
        if not stores:
            raise ValueError(f"{key} goes by type, but {files[0]} puts its elements in no order; give model.type_map")
    elif files:
        names += sorted(_elements(files, names) - set(names))
        origin = "with the elements of structure files in alphabetical order"

    if is_unnamed(names):
        say(f"neither the input nor the data name the elements, so the types are called {' '.join(names)}")
    else:
        say(f"the input has no type_map; it is {' '.join(names)}, {origin}")
    return names


def _numbered_types(stores: Sequence[Numbered], n_sel: int | None) -> list[str]:
    """The names in type_map.raw, and placeholders for the types beyond them."""
    if not stores:
        return []
    named = {str(store): own for store in stores if (own := names_of_types(store)) is not None}
    names = agreed_names(named, "give model.type_map")
    if n_sel is None:
        n_types = max([len(names)] + [number_of_types(store) for store in stores if str(store) not in named])
    elif n_sel < len(names):
        raise ValueError(
            f"descriptor.sel has {n_sel} number(s), but the data have the types {' '.join(names)}; give one for each"
        )
    else:
        n_types = n_sel
    return names + placeholder_names(n_types)[len(names) :]


def _elements(files: Sequence[Path], known: Sequence[str]) -> set[str]:
    symbols = {symbol for file in files for symbol in elements_of_file(file)}
    if not symbols:
        raise ValueError(f"{files[0]} holds no frames")
    return {symbol if symbol in known else symbol.capitalize() for symbol in symbols}

"""DeePMD-kit's Python interface: `from dpaot.runtime.compat import DeepPot, calc_model_devi, DP`."""

import warnings
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import Any

import numpy as np
from ase import Atoms

from .artefact import is_artefact
from .ase import Calculator
from .committee import Committee, deviation_table, deviation_text
from .files import PathLike, append_text
from .frames import Floats, Frame, to_frames
from .info import ModelInfo
from .runtime import Runtime

__all__ = ["DP", "DeepPot", "calc_model_devi"]


def _open(path: PathLike, head: str | None) -> Runtime:
    if is_artefact(path):
        if head is not None:
            raise ValueError(f"{path} holds a single model, not a head '{head}'; choose the head in dp-export")
        return Runtime(path)
    model = metadata.entry_points(group="dpaot.loaders")["checkpoint"].load()(path, head)
    warnings.warn(f"{path} runs eagerly, which is slow; `dp-export {path}` compiles it", RuntimeWarning, stacklevel=3)
    return Runtime(model)


def _refuse(keywords: Mapping[str, Any]) -> None:
    idle = ("auto_batch_size", "neighbor_list", "nlist_backend", "no_jit")  # they cannot change a result
    if given := [name for name, value in keywords.items() if value is not None and name not in idle]:
        raise ValueError(f"the argument {given[0]} is not implemented in dpaot")


def _frames(info: ModelInfo, coords: Any, cells: Any, types: Any, mixed: bool, fparam: Any, aparam: Any) -> list[Frame]:
    """DeePMD-kit goes by the size of an array, whatever its shape."""

    def shaped(name: str, values: Any, *shape: int) -> Any:
        if values is None or not np.prod(shape):
            return values
        if np.size(values) % np.prod(shape):
            raise ValueError(f"{name} has {np.size(values)} numbers, which is no multiple of {np.prod(shape)}")
        return np.reshape(values, (-1, *shape))

    types = np.atleast_2d(types) if mixed else np.ravel(types)
    n, width = types.shape[-1], info.numb_aparam
    aparam = np.ravel(aparam) if aparam is not None and np.size(aparam) == width else shaped("aparam", aparam, n, width)
    coords, cells = shaped("coords", coords, n, 3), shaped("cells", cells, 3, 3)
    return to_frames(info, coords, types, cells, None, shaped("fparam", fparam, info.numb_fparam), aparam)[0]


class DeepPot:
    """`model_file` is an artefact, or a checkpoint or frozen file, which then runs eagerly."""

    def __init__(self, model_file: PathLike, *, head: str | None = None, **kwargs: Any) -> None:
        _refuse(kwargs)
        self._runtime = _open(model_file, head)
        if (output := self._runtime._info.output) != "energy":
            raise ValueError(f"DeepPot needs an energy model, and {model_file} is a {output} model; use Runtime")

    def eval(
        self,
        coords: Any,
        cells: Any,
        atom_types: Any,
        atomic: bool = False,
        fparam: Any = None,
        aparam: Any = None,
        mixed_type: bool = False,
        **kwargs: Any,
    ) -> tuple[Floats, ...]:
        """Energy [F, 1], forces [F, N, 3] and virial [F, 9]; with `atomic` also [F, N, 1] and [F, N, 9]."""
        _refuse(kwargs)
        frames = _frames(self._runtime._info, coords, cells, atom_types, mixed_type, fparam, aparam)
        results, n = self._runtime._compute(frames, atomic), np.shape(atom_types)[-1]
        shapes = {"energy": [1], "forces": [n, 3], "virial": [9]}
        shapes |= {"atom_energy": [n, 1], "atom_virial": [n, 9]} if atomic else {}
        return tuple(
            np.reshape([getattr(result, name) for result in results], [len(frames), *shape])
            for name, shape in shapes.items()
        )

    def get_type_map(self) -> list[str]:
        return self._runtime.type_map

    def get_ntypes(self) -> int:
        return len(self._runtime.type_map)

    def get_sel_type(self) -> list[int]:
        """Empty, which means all types."""
        return []

    def get_rcut(self) -> float:
        return self._runtime.cutoff

    def get_dim_fparam(self) -> int:
        return self._runtime._info.numb_fparam

    def get_dim_aparam(self) -> int:
        return self._runtime._info.numb_aparam

    def has_default_fparam(self) -> bool:
        return self._runtime._info.default_fparam is not None


def calc_model_devi(
    coord: Any,
    box: Any,
    atype: Any,
    models: Sequence[DeepPot | PathLike],
    fname: PathLike | None = None,
    frequency: int = 1,
    mixed_type: bool = False,
    fparam: Any = None,
    aparam: Any = None,
    real_data: Mapping[str, Any] | None = None,
    atomic: bool = False,
    relative: float | None = None,
    relative_v: float | None = None,
) -> Floats:
    """[F, 8], or [F, 8 + N] with `atomic`: the rows of `dp model-devi`, which are also appended to `fname`."""
    runtimes = [(model if isinstance(model, DeepPot) else DeepPot(model))._runtime for model in models]
    committee = Committee(runtimes)
    frames = _frames(runtimes[0]._info, coord, box, atype, mixed_type, fparam, aparam)
    known = {name: np.reshape(value, (len(frames), -1)) for name, value in (real_data or {}).items() if name in _LABELS}
    labels = [{name: value[k] for name, value in known.items()} for k in range(len(frames))]
    results = committee._compute(frames, False, relative, relative_v, labels)
    table = deviation_table([result.deviation for result in results], frequency, atomic)
    if fname:
        append_text(fname, deviation_text(table, "", atomic))
    return table


_LABELS = ("energy", "force", "virial")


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
        **kwargs: Any,
    ) -> None:
        _refuse(kwargs)
        self.dp = DeepPot(model, head=head)
        super().__init__(self.dp._runtime)
        self.label = label
        self.type_dict = dict(type_dict or {name: t for t, name in enumerate(self.runtime.type_map)})

    def _types(self, atoms: Atoms) -> Any:
        symbols = atoms.get_chemical_symbols()
        if unknown := sorted(set(symbols) - set(self.type_dict)):
            raise ValueError(f"unknown element {', '.join(unknown)}: the model has {', '.join(self.type_dict)}")
        return [self.type_dict[symbol] for symbol in symbols]

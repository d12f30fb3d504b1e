"""Turns what callers pass into checked frames."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .host.forks import fork_safe
from .info import HOW_TO_NAME, ModelInfo, is_unnamed

Floats = NDArray[np.float64]

FARTHEST = 1e9  # Angstrom; beyond it, float64 resolves distances worse than 1e-7
MAX_IMAGES = 1e5  # periodic images of one atom within the cutoff
MAX_SPARE_IMAGES = 2e6  # of all atoms together, beyond 30 for each
MAX_NEIGHBORS = 20_000  # of one atom

# A distance this close to a cutoff is at the cutoff. Searches wrap atoms and place images in their own ways, so without
# a margin each would keep other pairs of a lattice. It is no round decimal, which a file's coordinates could hit.
ROUNDING = 2.0**-35  # Angstrom; 3e-11


@dataclass(frozen=True)
class Frame:
    """For a backend on a GPU, coords, types and aparam may be tensors."""

    coords: Floats  # [N, 3]
    types: NDArray[np.int32]  # [N]; -1 is a virtual atom
    box: Floats | None  # [3, 3], vectors as rows
    pbc: tuple[bool, bool, bool]
    fparam: Floats  # [numb_fparam]
    aparam: Floats  # [N, numb_aparam]

    @property
    def volume(self) -> float:
        """0 without a full cell."""
        if self.box is None:
            return 0.0
        (a, b, c), (d, e, f), (g, h, i) = self.box.tolist()
        return abs(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))

    def without_virtual(self) -> "Frame":
        real = self.types >= 0
        if real.all():
            return self
        return replace(self, coords=self.coords[real], types=self.types[real], aparam=self.aparam[real])


def check_cell(box: Floats, pbc: tuple[bool, bool, bool], types: NDArray[np.int32], cutoff: float) -> None:
    """Refuses cells that are flat, or so small that the neighbour list would exhaust memory."""
    vectors = box[list(pbc)]
    if not len(vectors):
        return
    n_atoms = int((types >= 0).sum())
    metric = vectors @ vectors.T
    lengths = np.sqrt(metric.diagonal())
    size = np.sqrt(max(np.linalg.det(metric), 0.0))
    if not size > 1e-7 * lengths.prod():
        raise ValueError(
            "the cell is flat: its periodic vectors must be independent and not zero. "
            "For an open system give no box, or switch off pbc"
        )
    images = np.prod(1 + 2 * cutoff * np.sqrt(np.linalg.inv(metric).diagonal()))
    crowded = len(vectors) == 3 and n_atoms / size * 4 / 3 * np.pi * cutoff**3 > MAX_NEIGHBORS
    if images > MAX_IMAGES or (images - 30) * n_atoms > MAX_SPARE_IMAGES or crowded:
        raise ValueError(
            f"the cell (vectors of {', '.join(f'{length:.3g}' for length in lengths)} A) is too small or too flat "
            f"for {n_atoms} atom(s) and a cutoff of {cutoff:g} A; check that it is in Angstrom"
        )


def check_coords(coords: Floats, types: NDArray[np.int32]) -> None:
    if not len(coords) or abs(coords).max() < FARTHEST / 3:
        return
    coords, types = _array(coords, "coords"), _array(types, "types")
    bad = np.flatnonzero(~(np.abs(coords).sum(axis=1) < FARTHEST) & (types >= 0))
    if len(bad):
        raise ValueError(
            f"the coordinates of atom {bad[0]} are not finite, or beyond {FARTHEST:g} A: {coords[bad[0]].tolist()}"
        )


def to_frames(
    info: ModelInfo, coords: Any, types: Any, box: Any, pbc: Any, fparam: Any, aparam: Any, resident: bool = False
) -> tuple[list[Frame], bool]:
    """The frames in a call's arguments, and whether they came with a frame axis.

    With `resident`, the tensors that have a row for each atom are not copied from their device.
    """
    types = _type_indices(types, info.type_map, resident)
    n = types.shape[-1]
    coords = _floats(coords, "coords", resident)
    if coords.shape in ((n, 3), (3 * n,)):
        count, stacked = 1, False
    elif coords.shape[1:] in ((n, 3), (3 * n,)):
        count, stacked = len(coords), True
    else:
        raise ValueError(
            f"coords has shape {list(coords.shape)}, but types has {n} atoms; "
            f"expected [{n}, 3], [frames, {n}, 3] or [frames, {3 * n}]"
        )
    coords = coords.reshape(count, n, 3)
    types = _per_frame(types, "types", count, (n,))
    periodic = _periodicity(pbc, box is not None)
    boxes = None if box is None else _per_frame(_finite(box, "box"), "box", count, (3, 3))
    fparams = _per_frame(_frame_parameters(info, fparam), "fparam", count, (info.numb_fparam,))
    aparams = _per_frame(_atom_parameters(info, aparam, n, resident), "aparam", count, (n, info.numb_aparam))

    frames = []
    for k in range(count):
        frame = Frame(coords[k], types[k], None if boxes is None else boxes[k], periodic, fparams[k], aparams[k])
        try:
            check_coords(frame.coords, frame.types)
            if frame.box is not None:
                check_cell(frame.box, periodic, frame.types, info.cutoff)
        except ValueError as error:
            raise ValueError(f"frame {k}: {error}" if stacked else str(error)) from None
        frames.append(frame)
    return frames, stacked


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")  # without importing torch


def _array(value: Any, name: str) -> NDArray[Any]:
    if is_tensor(value):
        value = value.detach().cpu()
        value = fork_safe(value.double)() if value.is_floating_point() else value
        return value.numpy()
    try:
        return np.asarray(value)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in length; evaluate_batch takes frames of any size") from None


def _floats(value: Any, name: str, resident: bool = False) -> Floats:
    if resident and is_tensor(value) and value.is_floating_point():
        return value.detach().double()
    array = _array(value, name)
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{name} must be real numbers, not {array.dtype}")
    return np.asarray(array, dtype=np.float64, order="C")


def _finite(value: Any, name: str) -> Floats:
    array = _floats(value, name)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} is not finite")
    return array


def _type_indices(value: Any, type_map: list[str], resident: bool) -> NDArray[np.int32]:
    keeps = resident and is_tensor(value) and value.ndim in (1, 2) and str(value.dtype).startswith("torch.int")
    if keeps and ((value >= -1) & (value < len(type_map))).all():
        return value
    types = _array(value, "types")
    if types.ndim not in (1, 2):
        raise ValueError(f"types has shape {list(types.shape)}; give one integer or element name for each atom")
    if types.dtype.kind in "USO":
        names, inverse = np.unique(types.astype(str), return_inverse=True)
        if unknown := [str(name) for name in names if name not in type_map]:
            hint = "; to pad with -1, give integer types" * ("-1" in unknown)
            if is_unnamed(type_map):
                hint = f". Give integer types, or {HOW_TO_NAME}"
            raise ValueError(f"unknown element {', '.join(unknown)}: the model has {', '.join(type_map)}{hint}")
        return np.array([type_map.index(name) for name in names], dtype=np.int32)[inverse].reshape(types.shape)
    if types.dtype.kind not in "iu" and not (types.dtype.kind == "f" and (types == np.round(types)).all()):
        raise ValueError(f"types must be integers or element names, not {types.dtype}")
    if types.size and (types.min() < -1 or types.max() >= len(type_map)):
        bad = types.max() if types.max() >= len(type_map) else types.min()
        known = ", ".join(f"{index} ({name})" for index, name in enumerate(type_map))
        raise ValueError(f"unknown type {bad}: the model has {known}")
    return np.asarray(types, dtype=np.int32, order="C")


def _periodicity(pbc: Any, has_box: bool) -> tuple[bool, bool, bool]:
    if pbc is None:
        return has_box, has_box, has_box
    flags = _array(pbc, "pbc")
    if flags.shape not in ((), (3,)) or flags.dtype.kind not in "biu":
        raise ValueError(f"pbc must be one boolean or three, not {pbc!r}")
    if flags.any() and not has_box:
        raise ValueError("pbc is on, but box is None; give the cell vectors")
    x, y, z = np.broadcast_to(flags.astype(bool), 3).tolist()
    return x, y, z


def _per_frame(array: NDArray[Any], name: str, count: int, shape: tuple[int, ...]) -> list[NDArray[Any]]:
    """One entry per frame, from an array for all frames or for each, flattened or not."""
    forms = (shape, (int(np.prod(shape)),))
    if array.shape in forms or (array.shape[1:] in forms and len(array) == 1):
        return [array.reshape(shape)] * count
    if array.shape[1:] in forms and len(array) == count:
        return list(array.reshape(count, *shape))
    raise ValueError(f"{name} has shape {list(array.shape)}; expected {list(shape)} or {[count, *shape]}")


def _frame_parameters(info: ModelInfo, fparam: Any) -> Floats:
    if fparam is None:
        if info.numb_fparam and info.default_fparam is None:
            raise ValueError(f"the model needs fparam ({info.numb_fparam} per frame) and has no default")
        return np.array(info.default_fparam or [], dtype=np.float64)
    values = np.atleast_1d(_finite(fparam, "fparam"))
    if values.size and not info.numb_fparam:
        raise ValueError("fparam was given, but the model takes none")
    return values[:, None] if info.numb_fparam == 1 and values.ndim == 1 else values


def _atom_parameters(info: ModelInfo, aparam: Any, n: int, resident: bool) -> Floats:
    if aparam is None:
        if info.numb_aparam:
            raise ValueError(f"the model needs aparam ({info.numb_aparam} per atom)")
        return np.zeros((n, 0))
    if resident and is_tensor(aparam) and aparam.ndim > 1 and info.numb_aparam and aparam.isfinite().all():
        return _floats(aparam, "aparam", resident)
    values = np.atleast_1d(_finite(aparam, "aparam"))
    if values.size and not info.numb_aparam:
        raise ValueError("aparam was given, but the model takes none")
    return np.tile(values, (n, 1)) if values.shape == (info.numb_aparam,) else values

"""Turns what callers pass into checked frames."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .declarations import Input
from .frames import Floats, Frame, is_tensor
from .host.forks import fork_safe
from .info import HOW_TO_NAME, USUAL_INPUTS, ModelInfo, is_unnamed


def to_frames(
    info: ModelInfo, coords: Any, types: Any, box: Any, pbc: Any, inputs: Mapping[str, Any], resident: bool = False
) -> tuple[list[Frame], bool]:
    """The frames in a call's arguments, and whether they came with a frame axis.

    With `resident`, the tensors that have a row for each atom are not copied from their device, and the backend
    checks the positions and types of frames that have any.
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

    _refuse_undeclared(info, inputs)
    columns = {}
    for declared in info.inputs:
        values = _input_values(declared, inputs.get(declared.name), n, resident)
        columns[declared.name] = _per_frame(values, declared.name, count, declared.shape(n))
        declared.check(values)

    frames = []
    for k in range(count):
        own_inputs = {name: values[k] for name, values in columns.items()}
        frame = Frame(coords[k], types[k], None if boxes is None else boxes[k], periodic, own_inputs)
        try:
            if not frame.has_tensors:
                frame.check(info.cutoff)
        except ValueError as error:
            raise ValueError(f"frame {k}: {error}" if stacked else str(error)) from None
        frames.append(frame)
    return frames, stacked


def _refuse_undeclared(info: ModelInfo, inputs: Mapping[str, Any]) -> None:
    declared = [each.name for each in info.inputs]
    for name, value in inputs.items():
        if name in declared:
            continue
        if name not in (*USUAL_INPUTS, "charge_spin", "spin"):
            raise TypeError(f"unexpected keyword argument '{name}'; the model's inputs are {declared}")
        if value is not None and _finite(value, name).size:
            raise ValueError(f"{name} was given, but the model takes none{_as_fparam(info, name)}")


def _as_fparam(info: ModelInfo, name: str) -> str:
    """Some published models take the charge and the multiplicity in that way."""
    may_be = name == "charge_spin" and info.width_of("fparam") == 2
    return "; if its two fparam are the charge and the multiplicity, give them as fparam" * may_be


def _input_values(declared: Input, given: Any, n_atoms: int, resident: bool) -> Floats:
    name, width = declared.name, declared.width
    if given is None:
        if declared.per_atom:
            raise ValueError(f"the model needs {name} ({width} per atom)")
        if declared.default is None:
            raise ValueError(f"the model needs {name} ({width} per frame) and has no default")
        return np.array(declared.default, dtype=np.float64)

    if declared.per_atom and resident and is_tensor(given) and given.ndim > 1 and given.isfinite().all():
        return _floats(given, name, resident)
    values = np.atleast_1d(_finite(given, name))
    if name == "spin" and values.ndim == 1:
        raise ValueError("spin must be [N, 3], with a moment of three components for each atom")
    if declared.per_atom and values.shape == (width,):  # the same for all atoms
        return np.tile(values, (n_atoms, 1))
    if not declared.per_atom and width == 1 and values.ndim == 1:  # a number for each frame
        return values[:, None]
    return values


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
    if resident and is_tensor(value) and value.ndim in (1, 2) and str(value.dtype).startswith("torch.int"):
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
    check_types(types, type_map)
    return np.asarray(types, dtype=np.int32, order="C")


def check_types(types: NDArray[Any], type_map: list[str]) -> None:
    """Whole numbers, which may be a tensor."""
    if math.prod(types.shape) and (types.min() < -1 or types.max() >= len(type_map)):
        bad = types.max() if types.max() >= len(type_map) else types.min()
        known = ", ".join(f"{index} ({name})" for index, name in enumerate(type_map))
        raise ValueError(f"unknown type {bad}: the model has {known}")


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
    forms = (shape, (math.prod(shape),))
    if array.shape in forms or (array.shape[1:] in forms and len(array) == 1):
        return [array.reshape(shape)] * count
    if array.shape[1:] in forms and len(array) == count:
        return list(array.reshape(count, *shape))
    raise ValueError(f"{name} has shape {list(array.shape)}; expected {list(shape)} or {[count, *shape]}")

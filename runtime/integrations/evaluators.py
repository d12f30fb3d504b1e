"""DeePMD-kit's `DeepEval` and its subclasses."""

import json
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from ..artefact import CONFIG, Artefact
from ..artefact.conversion import artefact_for, convert
from ..frames import Floats, Frame
from ..host.files import PathLike
from ..host.forks import fork_safe
from ..info import is_unnamed
from ..result import Result
from ..runtime import Runtime
from .arguments import check_atomic, frames_of, refuse_unknown


def _lacking(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"dpaot stands in for DeePMD-kit here, and has no {name}; run this script with DeePMD-kit itself"
    )


def _n_atoms(atom_types: Any, mixed_type: bool) -> int:
    """From the types, as a call may have no frames."""
    return np.shape(atom_types)[-1] if mixed_type else np.size(atom_types)


def _stacked(results: list[Result], name: str, *shape: int) -> Floats:
    values = [getattr(result, name) for result in results]
    return np.reshape(values, (len(results), *shape))


class DeepEval:
    """Opens any model file. Called as `DeepEval`, it gives the subclass that fits the model's output.

    Further positional arguments are those of DeePMD-kit 1.x and 2.x, such as `load_prefix`, and change nothing.
    """

    OUTPUTS: ClassVar[tuple[str, ...]] = ("energy", "dipole", "polar", "property", "dos")  # the models that it takes

    has_efield = False
    has_spin = False
    has_hessian = False  # it was trained on Hessians, and `eval` so gives one

    def __new__(cls, model_file: PathLike | None = None, *args: Any, head: str | None = None, **kwargs: Any) -> Any:
        if model_file is None or cls not in (DeepEval, DeepTensor):  # a script's subclass may take other arguments
            return super().__new__(cls)
        converted = convert(model_file, "auto", "auto", head)  # __init__ gives its warnings
        output = Artefact(converted.path).info.kind
        return super().__new__(_CLASSES[output] if output in cls.OUTPUTS else cls)

    def __init__(self, model_file: PathLike, *args: Any, head: str | None = None, **kwargs: Any) -> None:
        refuse_unknown(kwargs)
        self._runtime = Runtime(artefact_for(model_file, head=head))
        self._info = self._runtime._info
        if (output := self._info.kind) not in self.OUTPUTS:
            raise ValueError(
                f"{type(self).__name__} cannot run {model_file}, whose output is the {output}; "
                f"use {_CLASSES.get(output, Runtime).__name__}"
            )
        self.has_spin = self._info.width_of("spin") > 0
        self.has_hessian = self.get_model_def_script().get("hessian_mode", False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Does nothing: the model is freed with this object."""

    @property
    def use_spin(self) -> list[bool]:
        return [t in self._info.magnetic_types for t in range(self.get_ntypes())] if self.has_spin else []

    def get_type_map(self) -> list[str]:
        """Empty if the file names no elements."""
        return [] if is_unnamed(self._info.type_map) else self._runtime.type_map

    def get_ntypes(self) -> int:
        return len(self._info.type_map)

    def get_ntypes_spin(self) -> int:
        return 0

    def get_sel_type(self) -> list[int]:
        """Empty, which means all types."""
        return []

    def get_rcut(self) -> float:
        return self._info.cutoff

    def get_dim_fparam(self) -> int:
        return self._info.width_of("fparam")

    def get_dim_aparam(self) -> int:
        return self._info.width_of("aparam")

    def has_default_fparam(self) -> bool:
        return self._info.default_of("fparam") is not None

    def has_chg_spin_ebd(self) -> bool:
        return self._info.width_of("charge_spin") > 0

    def has_default_chg_spin(self) -> bool:
        return self._info.default_of("charge_spin") is not None

    def get_model_def_script(self) -> dict[str, Any]:
        """The `model` section of an input, with the defaults filled in."""
        return json.loads(self._runtime._artefact().read(CONFIG))["config"]

    def get_observed_types(self) -> dict[str, Any]:
        """The elements that it was trained on; or all that it lists, if that is not known."""
        names = [name for t, name in enumerate(self._info.type_map) if t not in self._info.unseen_types]
        return {"type_num": len(names), "observed_type": names}

    def eval_embedding(
        self,
        coords: Any,
        cells: Any,
        atom_types: Any,
        fparam: Any = None,
        aparam: Any = None,
        mixed_type: bool = False,
        dtype: str = "fp32",
        charge_spin: Any = None,
        **kwargs: Any,
    ) -> tuple[Floats, Floats, Floats]:
        """The results of `eval_descriptor` and `eval_fitting_last_layer`, and the sum of the second, [F, width].

        dtype: "fp32", "fp64", or "native" for the model's precision.
        """
        spin = kwargs.pop("spin", None)
        refuse_unknown(kwargs)
        dtypes = {"fp32": "float32", "fp64": "float64", "native": self._info.precision}
        if dtype not in dtypes:
            raise ValueError(f"dtype is {dtype!r}; choose {', '.join(dtypes)}")
        frames = frames_of(self._info, coords, cells, atom_types, fparam, aparam, mixed_type, charge_spin, spin)
        descriptors, last_layers = fork_safe(self._features().of_atoms)(frames)
        excluded = self.get_model_def_script()["atom_exclude_types"]
        counts = ~np.isin([frame.types for frame in frames], excluded)
        totals = (last_layers * counts[..., None]).sum(1)
        return descriptors.astype(dtypes[dtype]), last_layers.astype(dtypes[dtype]), totals.astype(dtypes[dtype])

    def eval_descriptor(
        self,
        coords: Any,
        cells: Any,
        atom_types: Any,
        fparam: Any = None,
        aparam: Any = None,
        mixed_type: bool = False,
        dtype: str = "native",
        charge_spin: Any = None,
        **kwargs: Any,
    ) -> Floats:
        """[F, N, width]"""
        arguments = coords, cells, atom_types, fparam, aparam, mixed_type, dtype, charge_spin
        return self.eval_embedding(*arguments, **kwargs)[0]

    def eval_fitting_last_layer(
        self,
        coords: Any,
        cells: Any,
        atom_types: Any,
        fparam: Any = None,
        aparam: Any = None,
        mixed_type: bool = False,
        dtype: str = "native",
        charge_spin: Any = None,
        **kwargs: Any,
    ) -> Floats:
        """[F, N, width]: the input of the fitting net's last layer."""
        arguments = coords, cells, atom_types, fparam, aparam, mixed_type, dtype, charge_spin
        return self.eval_embedding(*arguments, **kwargs)[1]

    def eval_typeebd(self) -> Floats:
        """[T + 1, width]: the type embedding, and a row of zeros."""
        vectors = fork_safe(self._features().of_types)()
        return np.pad(vectors, ((0, 1), (0, 0))).astype(self._info.precision)

    def _features(self) -> Any:
        from .features import Features  # torch takes seconds to import

        return self._runtime._on_weights(Features)

    def get_model(self) -> NoReturn:
        raise _lacking("get_model")

    def get_model_size(self) -> NoReturn:
        raise _lacking("get_model_size")

    def serialize(self) -> NoReturn:
        raise _lacking("serialize")


class DeepPot(DeepEval):
    """An energy model."""

    OUTPUTS = ("energy",)

    def eval(
        self,
        coords: Any,
        cells: Any,
        atom_types: Any,
        atomic: bool = False,
        fparam: Any = None,
        aparam: Any = None,
        mixed_type: bool = False,
        charge_spin: Any = None,
        spin: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Energy [F, 1], forces [F, N, 3] and virial [F, 9]; with `atomic` also [F, N, 1] and [F, N, 9].

        A spin model appends the magnetic forces [F, N, 3], and which atoms are magnetic [F, N, 1].
        One that `has_hessian` appends that, [F, 3 N, 3 N].
        """
        refuse_unknown(kwargs)
        check_atomic(atomic)
        frames = frames_of(self._info, coords, cells, atom_types, fparam, aparam, mixed_type, charge_spin, spin)
        results = self._runtime._compute(frames, bool(atomic), hessian=self.has_hessian)
        n = _n_atoms(atom_types, mixed_type)
        found: list[Any] = [
            _stacked(results, "energy", 1),
            _stacked(results, "forces", n, 3),
            _stacked(results, "virial", 9),
        ]
        if atomic:
            found += [_stacked(results, "atom_energy", n, 1), _stacked(results, "atom_virial", n, 9)]
        if self.has_spin:
            is_magnetic = np.isin([frame.types for frame in frames], self._info.magnetic_types)
            found += [_stacked(results, "force_mag", n, 3), is_magnetic.reshape(len(frames), n, 1)]
        if self.has_hessian:
            found.append(_stacked(results, "hessian", 3 * n, 3 * n))
        return tuple(found)


class DeepTensor(DeepEval):
    """A model whose output has D components: 3 for a dipole, and 9 for a polarizability."""

    OUTPUTS: ClassVar[tuple[str, ...]] = ("dipole", "polar")

    def eval(
        self,
        coords: Any,
        cells: Any,
        atom_types: Any,
        atomic: bool = True,
        fparam: Any = None,
        aparam: Any = None,
        mixed_type: bool = False,
        charge_spin: Any = None,
        **kwargs: Any,
    ) -> Floats:
        """[F, N, D], with zeros for the types that have no output; without `atomic` their sum, [F, D]."""
        refuse_unknown(kwargs)
        frames = frames_of(self._info, coords, cells, atom_types, fparam, aparam, mixed_type, charge_spin)
        results = self._runtime._compute(frames, False)
        return np.array([result.atom_tensor if atomic else result.tensor for result in results])

    def eval_full(
        self,
        coords: Any,
        cells: Any,
        atom_types: Any,
        atomic: bool = False,
        fparam: Any = None,
        aparam: Any = None,
        mixed_type: bool = False,
        charge_spin: Any = None,
        **kwargs: Any,
    ) -> tuple[Floats, ...]:
        """The tensor [F, D], and the forces [F, D, N, 3] and virial [F, D, 9] of each component, as of an energy.

        With `atomic`, also the tensors [F, N, D] and virials [F, D, N, 9] of the atoms.
        """
        refuse_unknown(kwargs)
        frames = frames_of(self._info, coords, cells, atom_types, fparam, aparam, mixed_type, charge_spin)
        atom_tensor, forces, atom_virial = fork_safe(self._with_derivatives)(frames)
        totals = atom_tensor.sum(1), forces, atom_virial.sum(2)
        return (*totals, atom_tensor, atom_virial) if atomic else totals

    def get_sel_type(self) -> list[int]:
        """The types that have an output."""
        excluded = self.get_model_def_script()["atom_exclude_types"]
        return [t for t in range(self.get_ntypes()) if t not in excluded]

    def _with_derivatives(self, frames: list[Frame]) -> tuple[Floats, Floats, Floats]:
        """The exported programs of a tensor model have no derivatives, so these come from its weights."""
        from .tensor_derivatives import TensorDerivatives  # torch takes seconds to import

        return self._runtime._on_weights(TensorDerivatives).compute(frames)


class DeepDipole(DeepTensor):
    """A dipole model."""

    OUTPUTS = ("dipole",)


class DeepPolar(DeepTensor):
    """A polarizability model."""

    OUTPUTS = ("polar",)


class DeepGlobalPolar(DeepPolar):
    """A polarizability model, whose `eval` gives the sum over the atoms by default."""

    def eval(self, coords: Any, cells: Any, atom_types: Any, atomic: bool = False, *args: Any, **kwargs: Any) -> Floats:
        return super().eval(coords, cells, atom_types, atomic, *args, **kwargs)


class _DeepInvariant(DeepEval):
    """A model whose output has D numbers that no rotation changes."""

    def eval(
        self,
        coords: Any,
        cells: Any,
        atom_types: Any,
        atomic: bool = False,
        fparam: Any = None,
        aparam: Any = None,
        mixed_type: bool = False,
        charge_spin: Any = None,
        **kwargs: Any,
    ) -> tuple[Floats, ...]:
        """A tuple of the frames' outputs [F, D]; with `atomic` also those of the atoms [F, N, D]."""
        refuse_unknown(kwargs)
        check_atomic(atomic)
        frames = frames_of(self._info, coords, cells, atom_types, fparam, aparam, mixed_type, charge_spin)
        results = self._runtime._compute(frames, False)
        rows, total = self._info.outputs
        n = _n_atoms(atom_types, mixed_type)
        totals = _stacked(results, total.name, total.width)
        return (totals, _stacked(results, rows.name, n, rows.width)) if atomic else (totals,)


class DeepProperty(_DeepInvariant):
    """A model of any property, such as a band gap."""

    OUTPUTS = ("property",)

    def get_task_dim(self) -> int:
        return self._info.width_of("property")

    def get_intensive(self) -> bool:
        return self._info.outputs[1].is_mean

    def get_var_name(self) -> str:
        return str(self._info.outputs[1].label)


class DeepDOS(_DeepInvariant):
    """A model of the density of states."""

    OUTPUTS = ("dos",)

    def get_numb_dos(self) -> int:
        return self._info.width_of("dos")


_CLASSES: dict[str, type[DeepEval]] = {
    kind.OUTPUTS[0]: kind for kind in (DeepPot, DeepDipole, DeepPolar, DeepProperty, DeepDOS)
}

DeepPotential = DeepEval  # its name in DeePMD-kit 2.x

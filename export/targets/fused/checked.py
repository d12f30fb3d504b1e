"""A fused program that is held to its tolerance, on frames that its tuning did not see."""

import warnings
from dataclasses import replace
from functools import cached_property

from ....model.potential import Potential
from ....runtime.host.files import PathLike
from ...packing import Built, reloaded
from ...verify import probes
from ...verify.reference import ROUNDING_ALLOWANCE, Errors, Reference, WrongProgram
from .build import FusedBuilder, OutOfReach
from .compact.build import CompactBuilder
from .frames import FusedFrames, fused_frames
from .restated import is_compact
from .smoothing import smoothed

TOLERANCES = {"float64": 1e-6, "float32": 1e-4}  # eV/A
FUSED_ROUNDING_ALLOWANCE = 3  # rounding errors of the eager model, where those alone are beyond the tolerance
MAX_TABLE_NOISE = 1e-3  # eV per atom. Rounding moves energies far less, however much it shakes the forces


class CheckedFused:
    def __init__(self, model: Potential, source: Potential, tolerance: float | None, data: PathLike | None) -> None:
        """`source`, which the program must agree with, is the model before it was cut or cast."""
        self._model = model
        self._source = source
        self._tolerance = tolerance
        self._data = data
        # DPA-4C's one approximation is tuned in float64, so what is left is the rounding that any exact program has.
        self._allowance = ROUNDING_ALLOWANCE if is_compact(model) else FUSED_ROUNDING_ALLOWANCE

    @cached_property
    def on_cpu(self) -> Built:
        kind = CompactBuilder if is_compact(self._model) else FusedBuilder
        builder = kind(self._smooth, self._frames, self._tuning_reference())
        aim = self._tolerance or TOLERANCES[self._model.info.precision]
        for margin in (1, 2, 4, 16):
            program = builder.build(aim / margin)
            errors = self._reference.errors(reloaded(self._model, program))
            largest = max(errors.values())
            if largest <= aim or self._is_only_rounding(largest, aim):
                break
        if not largest <= aim:
            self._accept_rounding(program, errors, aim)
        if self._smooth is not self._model:
            errors = self._errors_with_noise(program, max(aim, largest))

        kinds = {"data": self._data is not None, "training frames": self._model.frames, "generated frames": True}
        details = program.entry.details | {
            "tolerance": aim,
            "measured_on": " and ".join(kind for kind, used in kinds.items() if used),
            "up_to_density": self._frames.density,
        }
        return Built(replace(program.entry, error=errors, details=details), program.members)

    def on_gpu(self, program: Built, device: str) -> Built:
        """Checks a package that was compiled from the tables of `on_cpu`."""
        on_cpu = self.on_cpu.entry
        backend = reloaded(self._model, program, device)
        errors = self._reference.errors(backend)
        aim = max(on_cpu.details["tolerance"], self._allowance * self._unavoidable_error)
        if not max(errors.values()) <= aim:
            raise OutOfReach(f"its force error is {errors['forces']:.1e} eV/A on the GPU, above {aim:.2g}")
        if self._smooth is not self._model:
            errors = on_cpu.error
            aim += on_cpu.error["forces"]

        close = Reference(self._model, [probes.close_frame(self._model, self._frames.reach)], self._source)
        error = close.errors(backend)["forces"]
        if not error <= aim + ROUNDING_ALLOWANCE * close.rounding()["forces"]:
            raise WrongProgram("fused", error, "the forces of a close pair")
        return Built(replace(program.entry, error=errors, details=on_cpu.details), program.members)

    @cached_property
    def _smooth(self) -> Potential:
        """What the tables approximate."""
        return smoothed(self._model)

    @cached_property
    def _frames(self) -> FusedFrames:
        return fused_frames(self._model, self._data)

    @cached_property
    def _reference(self) -> Reference:
        """On the frames for tuning, and then on the others."""
        source = self._smooth if self._source is self._model else smoothed(self._source)
        return Reference(self._smooth, self._frames.tuning + self._frames.unseen, source)

    def _tuning_reference(self) -> Reference:
        """Of the weights that the tables are made of: no finer table makes up for their rounding in a cut or cast."""
        if self._source is self._model:
            return self._reference.only(self._frames.tuning)
        return Reference(self._smooth, self._frames.tuning)

    @cached_property
    def _unavoidable_error(self) -> float:
        """Where float32 itself misses the default, a program about as good as the eager model is worth having."""
        by_default = self._model.info.precision == "float32" and self._tolerance is None
        return self._reference.rounding()["forces"] if by_default else 0.0

    def _is_only_rounding(self, error: float, aim: float) -> bool:
        """Then finer tables would cost time, and gain nothing."""
        rounding = self._unavoidable_error
        return error <= rounding or (aim < rounding and error <= self._allowance * rounding)

    def _accept_rounding(self, program: Built, errors: Errors, aim: float) -> None:
        if not max(errors.values()) <= self._allowance * self._unavoidable_error:
            precision = self._model.info.precision
            raise OutOfReach(f"its force error is {errors['forces']:.1e} eV/A in {precision}, above {aim:g}")
        if self._meets_aim_on_real_frames(program, aim):
            return
        message = (
            f"float32 rounding alone moves this model's forces by {self._unavoidable_error:.1e} eV/A on the test "
            f"frames. The fused program is within {errors['forces']:.1e}; for less, export with --precision float64"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=7)

    def _meets_aim_on_real_frames(self, program: Built, aim: float) -> bool:
        """Generated frames may have forces of 1,000 eV/A, whose rounding says nothing about a simulation."""
        if not self._frames.real:
            return False
        errors = self._reference.only(self._frames.real).errors(reloaded(self._model, program))
        return max(errors.values()) <= aim

    def _errors_with_noise(self, program: Built, aim: float) -> Errors:
        """Against the model's own tables, not the smoothed ones."""
        errors = Reference(self._model, self._reference.frames, self._source).errors(reloaded(self._model, program))
        noise = (
            f"its tables were compressed in float32, which puts noise of {errors['forces']:.1e} eV/A into its forces"
        )
        if not errors["atom_energy"] <= MAX_TABLE_NOISE or (self._tolerance and errors["forces"] > self._tolerance):
            raise OutOfReach(noise)
        if max(errors.values()) > aim:
            message = f"{noise}. The fused program leaves that noise out, and the backend torchscript keeps it"
            warnings.warn(message, RuntimeWarning, stacklevel=7)
        return errors

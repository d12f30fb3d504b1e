"""`export`: chooses the programs, has them built and checked, and only then names the file."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from ..model.extrapolation.fitting import is_gradable
from ..model.formats import find_model, load_with_training
from ..model.potential import Potential
from ..runtime.artefact import KINDS, Artefact, is_artefact
from ..runtime.artefact.published import default_artefact_name
from ..runtime.artefact.selection import check_device
from ..runtime.hessian import check_has_hessian
from ..runtime.host import gpu
from ..runtime.host.files import PathLike, atomic_path, check_writable
from ..runtime.host.forks import fork_safe
from ..runtime.info import is_unnamed, placeholder_names
from .building import Programs, Step, Terms, build_all, has_program
from .core import with_core
from .grade import build_grade, with_fitted_grade
from .lower import CannotBuild
from .packing import Built, write
from .programs import Builder
from .targets.fused.checked import TOLERANCES
from .targets.fused.restated import has_kernels_for_gpus, why_not_fused, why_too_large
from .verify.reference import check_same_function


@fork_safe
def export(
    model: PathLike | Potential,
    output: PathLike | None = None,
    *,
    programs: Sequence[str] | None = None,
    device: str = "auto",
    precision: str | None = None,
    head: str | None = None,
    tolerance: float | None = None,
    data: PathLike | None = None,
    elements: Sequence[str] | None = None,
    type_map: Sequence[str] | None = None,
    zbl: bool | float | Mapping[str, float] | None = None,
    refit_grade: bool = False,
    hessian_mode: bool | None = None,
    thorough: bool = True,
    report: Callable[[str], None] = lambda line: None,
) -> Path:
    """Writes an artefact and returns its path. The arguments are those of `dp-export`.

    Unless `thorough`, a CPU's aoti, which takes longest by far, is left out when a faster program exists.
    `hessian_mode` says whether `DeepPot` and `dp test` are to give Hessians; by default, as for the model.
    `report` is called with a line of text as each stage begins.
    """
    _check_arguments(programs, device, precision, tolerance)
    if refit_grade and data is None:
        raise ValueError("--refit-grade needs the model's training data; name them with --data")
    source = None if isinstance(model, Potential) else find_model(model)
    target = _target(source, output, changes_model=bool(precision or elements or type_map or zbl is not None))
    original, run = (model, None) if isinstance(model, Potential) else load_with_training(model, head)
    if run and run["step"] == 0:
        warnings.warn(f"{source} is from step 0 of its run, which has taught it nothing", RuntimeWarning, stacklevel=3)
    if data is not None and original.partners:
        raise ValueError("a spin model with virtual atoms has no use for --data, as it has no grade; leave it out")
    named = _named(original, type_map, source)
    if zbl is not None:
        named = with_core(named, zbl, elements, data, report)
    is_same_function = named is original
    if data is not None and (refit_grade or (is_gradable(named) and not named.grade)):
        report(f"fitting the extrapolation grade, with {data} as the training data")
        named = with_fitted_grade(named, data)
    elif data is not None and named.grade:
        report(f"the model keeps its extrapolation grade; --refit-grade would fit it to {data}")
    model = _adapted(named, precision, elements)
    if hessian_mode:
        check_has_hessian(model.info)

    inherits = is_same_function and model is named
    built = _inherited(source) if source and is_artefact(source) and inherits else {}
    usable = "cpu" if device.startswith("cpu") else gpu.usable_device(device, "exporting for the CPU")
    computed, its_source = model.on_points(), named.on_points()
    plan = _plan(model, _kinds(model, programs), usable)
    builder = Builder(computed, tolerance, data, its_source)
    if programs is None:  # what runs here stays: fused may have been tuned with options that are not repeated
        plan = [step for step in plan if not has_program(built, *step) or (step[0] == "fused" and (tolerance or data))]

    if model is not named:
        check_same_function(computed, its_source)

    _advise_on_precision(model, usable)
    build_all(plan, builder, built, Terms(programs is not None, device != "auto", thorough), report)

    grade = _grade_program(model, report)
    if hessian_mode not in (None, model.config.hessian_mode):
        model = model.with_hessian_mode(bool(hessian_mode))
    with atomic_path(target) as scratch:
        write(scratch, model, list(built.values()), grade)
        Artefact(scratch).verify()
    return target


export_quickly = partial(export, thorough=False)


def advice_to_distil(model: Potential) -> str | None:
    """For an energy model that no fused program can serve."""
    if model.info.kind != "energy" or any(each.per_atom for each in model.info.inputs) or not why_not_fused(model):
        return None
    return "For long MD, `dp distill` teaches a small model that has one, and so runs many times faster"


def _check_arguments(
    programs: Sequence[str] | None, device: str, precision: str | None, tolerance: float | None
) -> None:
    if programs is not None and (isinstance(programs, str) or not programs or set(programs) - set(KINDS)):
        raise ValueError(f"programs must be a list of one or more of {', '.join(KINDS)}, not {programs!r}")
    check_device(device)
    if precision not in (None, *TOLERANCES):
        raise ValueError(f"the precision must be float32 or float64, not {precision!r}")
    if tolerance is not None and not 0 < tolerance < math.inf:
        raise ValueError(f"the tolerance must be a positive force error in eV/A, not {tolerance}")


def _target(source: Path | None, output: PathLike | None, changes_model: bool) -> Path:
    if output is not None:
        target = Path(output)
    elif source is None:
        raise ValueError("a loaded model has no file name to go by; give `output`")
    else:
        target = default_artefact_name(source)
    check_writable(target)
    if source and target.exists() and target.samefile(source) and (changes_model or not is_artefact(source)):
        raise ValueError(f"the output would replace {source} and lose part of it; give another name with -o")
    return target


def _named(model: Potential, names: Sequence[str] | None, source: Path | None) -> Potential:
    if names is None and source and is_unnamed(model.type_map):
        message = f"{source} names no elements, so its types go by number alone; name them with --type-map"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    if names is None or list(names) == model.type_map:
        return model
    if isinstance(names, str):
        raise ValueError(f"type_map must be a list of names, not {names!r}")
    placeholders = placeholder_names(len(model.type_map))
    if any(own not in (name, blank) for own, name, blank in zip(model.type_map, names, placeholders, strict=False)):
        raise ValueError(f"the model's types are {', '.join(model.type_map)} already; --elements selects and reorders")
    return model.with_names(names)


def _adapted(model: Potential, precision: str | None, elements: Sequence[str] | None) -> Potential:
    if precision is None and model.precisions - set(TOLERANCES):
        precision = "float32"
        warnings.warn("programs have no half precision; exporting in float32", RuntimeWarning, stacklevel=4)
    if precision is not None and model.precisions != {precision}:
        model = model.in_precision(precision)
    return model if elements is None else model.with_elements(elements)


def _kinds(model: Potential, programs: Sequence[str] | None) -> list[str]:
    computed = model.on_points()
    why_not = why_not_fused(computed)
    if not why_not and (why_not := why_too_large(computed)) and programs is None:
        warnings.warn(f"the fused program, by far the fastest, is left out: {why_not}", RuntimeWarning, stacklevel=4)
    if programs is None:
        return [kind for kind in KINDS if kind != "onnx" and (kind != "fused" or not why_not)]
    if "fused" in programs and why_not:
        refusal = f"this model can have no fused program: {why_not}"
        advice = advice_to_distil(model)
        raise ValueError(f"{refusal}. {advice}" if advice else refusal)
    return [kind for kind in KINDS if kind in programs]


def _advise_on_precision(model: Potential, device: str) -> None:
    if device == "cpu" or model.info.precision != "float64":
        return
    if not gpu.has_fast_float64(capability := gpu.capabilities()[gpu.index_of(device)]):
        message = f"float64 is at least 32 times slower than float32 on this GPU (sm_{capability}); see --precision"
        warnings.warn(message, RuntimeWarning, stacklevel=4)


def _grade_program(model: Potential, report: Callable[[str], None]) -> Built | None:
    if not model.grade:
        return None
    report("building the program of the extrapolation grade")
    try:
        return build_grade(model)
    except CannotBuild as reason:
        warnings.warn(f"the extrapolation grade is left out: {reason}", RuntimeWarning, stacklevel=4)
        return None


def _inherited(source: Path) -> Programs:
    artefact = Artefact(source)
    return {
        entry.key: Built(entry, {name: artefact.read(name) for name in entry.members.values()})
        for entry in artefact.programs
    }


def _plan(model: Potential, kinds: list[str], device: str) -> list[Step]:
    """Portable programs are checked on the CPU."""
    is_fused_on_gpus = not model.partners and has_kernels_for_gpus(model)
    places = {"fused": ["cpu", device] if is_fused_on_gpus else ["cpu"], "aoti": [device]}
    return [(kind, place) for kind in kinds for place in dict.fromkeys(places.get(kind, ["cpu"]))]

"""Builds the programs of a plan, and decides which failures are errors."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

from ..runtime.artefact import KINDS
from ..runtime.artefact.selection import obstacle
from .lower import CannotBuild
from .packing import Built
from .programs import Builder
from .verify.reference import WrongProgram

Step = tuple[str, str]  # a kind of program, and the device that it is built on
Programs = dict[tuple[str, ...], Built]


class Terms(NamedTuple):
    named_programs: bool
    named_device: bool
    thorough: bool


def build_all(plan: list[Step], builder: Builder, built: Programs, terms: Terms, report: Callable[[str], None]) -> None:
    """Adds to `built`. A program that cannot be built is an error only if the user has asked for that very one."""
    lost: set[str] = set()
    while plan:
        (kind, place), *plan = plan
        has_faster = any(has_program(built, other, place) for other in KINDS[: KINDS.index(kind)])
        is_spared = not terms.thorough and not terms.named_programs and (kind, place) == ("aoti", "cpu") and has_faster
        if kind in lost or is_spared:
            continue
        name = f"the {kind} program" + " for the GPU" * (place != "cpu")
        report(f"building {name}")
        try:
            program = builder.build(kind, place)
            built[program.entry.key] = program
        except (RuntimeError, ValueError) as reason:
            if place != "cpu" and not terms.named_device:  # whatever a GPU does, the CPU's programs stay
                cause = reason.finding if isinstance(reason, WrongProgram) else str(reason).strip().partition("\n")[0]
                warnings.warn(f"{name} is left out: {cause}", RuntimeWarning, stacklevel=4)
                plan = plan if has_program(built, kind, "cpu") else [(kind, "cpu"), *plan]
                continue
            if not isinstance(reason, CannotBuild):
                raise
            if terms.named_programs or (place != "cpu" and kind == "aoti"):
                raise ValueError(f"{name} cannot be built: {reason}") from reason
            effect = "" if has_faster else ", so a slower one will run"
            warnings.warn(f"{name} is left out{effect}: {reason}", RuntimeWarning, stacklevel=4)
            lost.add(kind)


def has_program(built: Programs, kind: str, device: str) -> bool:
    places = device.partition(":")[0], "any"
    return any(e.kind == kind and e.device in places and not obstacle(e, device) for e, _ in built.values())

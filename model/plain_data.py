"""Access to an input that has not been validated yet. What is of the wrong kind is left for the parser to report."""

import math
from collections.abc import Iterable
from typing import Any, TypeGuard

Keys = dict[str, Any]
SEL_TYPE_NAMES = ("sel_type", "pol_type", "dipole_type")


def section_at(document: Keys, *path: str) -> Keys:
    """The section itself, or an empty stand-in if it is absent or is no section."""
    section = document
    for name in path:
        entry = section.get(name)
        section = entry if isinstance(entry, dict) else {}
    return section


def take(section: Keys, keys: Iterable[str]) -> Keys:
    """Removes those of `keys` that the section has, and returns them with their values."""
    return {key: section.pop(key) for key in keys if key in section}


def as_number(value: Any) -> float | None:
    """None unless it is a finite number. As for the parser, a number in quotes counts."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def is_type_list(value: Any) -> TypeGuard[list[int]]:
    return isinstance(value, list) and all(isinstance(entry, int) and entry >= 0 for entry in value)


def selected_types(fitting: Keys) -> list[int]:
    """`sel_type` under any of its names. Empty if it is absent or faulty."""
    for name in SEL_TYPE_NAMES:
        if name in fitting:
            selected = [fitting[name]] if isinstance(fitting[name], int) else fitting[name]
            return selected if is_type_list(selected) else []
    return []

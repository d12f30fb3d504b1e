"""The names by which a head of a multi-task file is asked for."""

from collections.abc import Mapping

from ..plain_data import Keys

DEFAULT = "Default"  # the name or alias of the head that is taken if none is asked for

Heads = Mapping[str, Keys]  # the `model` section of each, in the order of the file


def aliases_in(section: Keys) -> list[str]:
    return list(section.get("model_branch_alias") or [])


def exact_head(heads: Heads, wanted: str) -> str | None:
    """The head with this name, or else with this alias."""
    if wanted in heads:
        return wanted
    return next((name for name, section in heads.items() if wanted in aliases_in(section)), None)


def find_head(heads: Heads, wanted: str) -> str | None:
    """An exact match, or else the first in any letter case."""
    if (exact := exact_head(heads, wanted)) is not None:
        return exact
    for name, section in heads.items():
        if wanted.lower() in (spelling.lower() for spelling in (name, *aliases_in(section))):
            return name
    return None


def listed(heads: Heads) -> str:
    """For a message."""
    return ", ".join(sorted(heads))

"""The second line of a frame in extended XYZ, as keys and values. Time is linear in its length."""

import re
from collections.abc import Iterator

from .units import is_unit

MAX_WORD = 100_000  # characters

# A backslash escapes a quote, unless it ends the value, as in dir="C:\runs\" Lattice="...".
_WITH_ESCAPES = r'"(?:\\.|[^"\\])*+(?<!=)"(?=[\s,;]|$)'
_QUOTED = rf'{_WITH_ESCAPES}|"[^"]*+"'
_KEY = rf"{_QUOTED}|[^\s=]++"
_BRACKETED = r"'[^']*+'|\{[^}=]*+\}|\[[^=]*\]"
_BARE = r"(?:[^\s,;]|[,;](?!\w++=))++"  # a comma or semicolon may part two entries
_EMPTY = rf"(?=\s++(?:{_KEY})\s*+=)"  # what follows is the next key
_ENTRY = re.compile(rf"(?P<key>{_KEY})(?P<equals>\s*+=(?:{_EMPTY}|\s*+(?P<value>{_QUOTED}|{_BRACKETED}|{_BARE}))?)?")
_AROUND_KEYS = "\"'#!%,;\\"
_FLAGS = ("t", "f", "true", "false", "0", "1")


def parse_comment(line: str) -> tuple[dict[str, str], dict[str, str]]:
    """Values by key in lower case, and the file's own spelling of each key."""
    if len(line) > MAX_WORD and (longest := max(map(len, line.split()), default=0)) > MAX_WORD:
        raise ValueError(f"the comment line has a word of {longest} characters; the limit is {MAX_WORD}. Remove it")
    entries: dict[str, str] = {}
    spellings = {}
    for spelling, value, words_after in _entries(line):
        key = spelling.lower()
        if key == "pbc":  # pbc=T T F, with no quotes
            value = " ".join([value, *(word for word in words_after[:2] if word.lower() in _FLAGS)])
        elif words_after and is_unit(unit := words_after[0].strip("()[],;")):  # energy=-1.5 Ha
            entries.setdefault(f"{key}_unit", unit)
        if entries.setdefault(key, value) != value:
            raise ValueError(f"the comment line gives {key[:60]} twice")
        spellings[key] = spelling
    return entries, spellings


def _entries(line: str) -> Iterator[tuple[str, str, list[str]]]:
    """Each key, its value, and the words between that and the next key."""
    key, value = "", ""
    words_after: list[str] = []
    for match in _ENTRY.finditer(line):
        if not match["equals"]:
            words_after.append(match["key"])
            continue
        if key:
            yield key, value, words_after
        key, value, words_after = match["key"].strip(_AROUND_KEYS), match["value"] or "", []
        if value.startswith('"') and value.endswith('="') and line[match.end() : match.end() + 1].strip():
            raise ValueError(f"the value of {key[:60]} has no closing quote")
        value = value.strip("\"'")
    if key:
        yield key, value, words_after

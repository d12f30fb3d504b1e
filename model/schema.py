"""The base of every config section: DeePMD-kit's spellings, and errors that name the key."""

import difflib
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, ValidationError, model_validator

_default_precision = BeforeValidator(lambda name: "float64" if name == "default" else name)
Precision = Annotated[Literal["float64", "float32", "float16", "bfloat16"], _default_precision]
FullPrecision = Annotated[Literal["float64", "float32"], _default_precision]


def suggest(word: str, choices: Collection[str]) -> str:
    nearest = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0)
    return f"; the nearest valid one is '{nearest[0]}'" if nearest else ""


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=())

    ALIASES: ClassVar[Mapping[str, str]] = {}
    IGNORED: ClassVar[Collection[str]] = ()  # keys that cannot change the result
    UNSUPPORTED: ClassVar[Mapping[str, tuple[Any, ...]]] = {}  # key -> the values that switch its feature off

    @model_validator(mode="before")
    @classmethod
    def _normalise(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        found: dict[str, Any] = {}
        for spelling, value in given.items():
            spelling = str(spelling)
            key = cls.ALIASES.get(spelling, spelling)
            if key.startswith("_") or key in cls.IGNORED:
                continue
            if key in cls.UNSUPPORTED:
                if value not in cls.UNSUPPORTED[key]:
                    raise ValueError(f"'{spelling}' changes the result and is not implemented in dpaot{known_as(key)}")
            elif key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'{suggest(key, [*cls.model_fields, *cls.ALIASES, *cls.IGNORED])}")
            elif key in found:
                raise ValueError(f"'{spelling}' is another name for '{key}', which is given too; keep one")
            else:
                found[key] = value
        return found


S = TypeVar("S", bound=Section)


def known_as(word: Any) -> str:
    """Users know these features by another name than that of their key."""
    names = {"modifier": "DPLR", "pairwise_dprc": "DPRc", "nvnmd": "NVNMD", "se_a_mask": "masked atoms"}
    return f" ({names[word]})" if isinstance(word, str) and word in names else ""


def by_type(section: Any, classes: Mapping[str, type[S]], default: str | None = None) -> S:
    """Builds the class that the section's `type` selects."""
    if not isinstance(section, dict):
        raise ValueError("must be a section of keys and values")
    name = section.get("type", default)
    if not isinstance(name, str) or name not in classes:
        problem = "'type' is missing" if name is None else f"the type '{name}' is not implemented in dpaot"
        raise ValueError(f"{problem}{known_as(name)}; choose from {', '.join(classes)}")
    return classes[name].model_validate({**section, "type": name})


def each_by_type(sections: Any, classes: Mapping[str, type[S]], default: str | None = None) -> Any:
    """`by_type` for a list of sections. A fault's location has the position of its section."""
    if not isinstance(sections, list):
        return sections
    entry: Any = Annotated[Any, BeforeValidator(lambda section: by_type(section, classes, default))]
    return TypeAdapter(list[entry]).validate_python(sections)


def parse(kind: type[S], given: Any, source: str, prefix: str = "") -> S:
    """Validates a section. Every fault becomes a line of one ValueError."""
    try:
        return kind.model_validate(given)
    except ValidationError as failure:
        faults: dict[str, str] = {}
        for error in failure.errors():
            parts = [str(part) for part in error["loc"] if not _names_a_type(str(part))]
            text = error["msg"].removeprefix("Value error, ")
            if error["type"] == "missing":
                text = "is required"
            elif error["type"] != "value_error":
                text = f"{text[0].lower()}{text[1:]}, not {repr(error['input'])[:60]}"
            key = ".".join(filter(None, [prefix, *parts]))
            if key not in faults or error["type"] == "value_error":  # of a union's branches, ours says most
                faults[key] = text
        lines = [f"{source}: {key}: {text}" if key else f"{source}: {text}" for key, text in faults.items()]
        raise ValueError("\n".join(lines[:8])) from None


def _names_a_type(part: str) -> bool:
    """pydantic puts the branches of a union into an error's location."""
    return "[" in part or part in ("int", "float", "str", "bool") or part.startswith("constrained-")

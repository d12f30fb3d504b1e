"""`dp show`."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from typing import Any

from torch import nn

from ...model import Model
from ...model.extrapolation.fitting import is_gradable
from ...model.extrapolation.grade import KEY as GRADE_KEY
from ...model.extrapolation.grade import UNKNOWN
from ...model.formats import ModelFile
from ...model.formats.head_names import Heads, aliases_in
from ...runtime.artefact import Artefact, is_artefact
from ..files.inputs import model_named
from ..files.outputs import program_lines
from ..files.overwrites import Files, attempt
from ..options import HEAD_HELP, MODEL_HELP

ATTRIBUTES = (
    "type-map",
    "cutoff",
    "output",
    "precision",
    "size",
    "neighbours",
    "descriptor",
    "fitting-net",
    "pair-terms",
    "extrapolation",
    "model-branch",
    "observed-type",
    "serialization-tree",
)
PAIR_TERM_KEYS = "zbl", "use_srtab", "sw_rmin", "sw_rmax", "bridging_method", "weights", "models"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", help=MODEL_HELP)
    add("attributes", nargs="*", help=f"print only these: {', '.join(ATTRIBUTES)}")
    add("--head", "--model-branch", help=HEAD_HELP)
    parser.set_defaults(run=run, files=_files)


def _files(arguments: Namespace) -> Files:
    return Files([attempt(model_named, arguments.model, arguments.backend)])


def _observed_types(model: Model) -> str:
    observed = model.observed_elements
    if observed is None:
        return "unknown, as the model does not record them, and its offsets do not tell"
    return " ".join(name for name in model.type_map if name in observed)


def _output(model: Model) -> str:
    output = model.info.kind + ", with Hessians" * model.config.hessian_mode
    if not model.info.width_of("spin"):
        return output
    magnetic = " ".join(model.type_map[t] for t in model.info.magnetic_types) or "no element"
    return f"{output}, from the spins of {magnetic} too" + ", by virtual atoms" * bool(model.partners)


def _grade(model: Model, artefact: Artefact | None) -> str:
    grade = model.grade
    if not is_gradable(model):
        return "no grade, which needs an energy model with features"
    if grade is None:
        return "no grade; dp-export --data fits one to its training data"
    if artefact and not artefact.grade:
        return "a grade for the eager backend alone, as export could not build its program"
    lacked = [name for name, entry in zip(model.type_map, grade.entry_of_type, strict=True) if entry == UNKNOWN]
    return f"a grade, fitted to {grade.n_atoms:,} atoms" + f", none of them {' '.join(lacked)}" * bool(lacked)


def _head_lines(heads: Heads) -> Iterator[str]:
    """The aliases and the notes of each head that has any."""
    for name, section in sorted(heads.items()):
        facts = {"aliases": aliases_in(section), **(section.get("info") or {})}
        facts.pop(GRADE_KEY, None)
        lines = [f"    {key}: {_as_text(value)}" for key, value in facts.items() if value not in ([], "", None)]
        if lines:
            yield from [f"  {name}", *lines]


def _as_text(value: Any) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _of_nets(section: dict[str, Any], key: str) -> Any:
    """For a sum, a list with that of each of its nets."""
    return [each[key] for each in section["models"] if key in each] if "models" in section else section.get(key)


def _tree(module: nn.Module, indent: str = "  ") -> Iterator[str]:
    for name, weight in module.named_parameters(recurse=False):
        yield f"{indent}{name} {list(weight.shape)}"
    for name, child in module.named_children():
        yield f"{indent}{name}: {type(child).__name__}"
        yield from _tree(child, indent + "  ")


def run(arguments: Namespace) -> None:
    if unknown := [name for name in arguments.attributes if name not in ATTRIBUTES]:
        raise ValueError(f"unknown attribute {unknown[0]}; choose from {', '.join(ATTRIBUTES)}")
    file = ModelFile(model_named(arguments.model, arguments.backend))
    if not file.heads or arguments.head is not None:
        _show(file, arguments.head, arguments.attributes)
        return

    print(f"model-branch: {_branches(file, arguments.attributes)}")
    attributes = [name for name in arguments.attributes if name != "model-branch"]
    if not attributes:
        print("This is a multi-task model; add --head to see one of these.")
        return
    for head in sorted(file.heads):
        print(f"\nhead {head}")
        _show(file, head, attributes)


def _branches(file: ModelFile, attributes: list[str]) -> str:
    """With their aliases and notes, if the heads are asked for by name."""
    details = _head_lines(file.heads) if "model-branch" in attributes else ()
    return "\n".join([" ".join(sorted(file.heads)) or "none (a single model)", *details])


def _show(file: ModelFile, head: str | None, attributes: list[str]) -> None:
    model, training, path = file.model(head), file.training, file.path
    section, info = model.config.model_dump(mode="json"), model.info
    artefact = Artefact(path) if is_artefact(path) else None
    if artefact:
        artefact.verify()
    terms = {key: section[key] for key in PAIR_TERM_KEYS if section.get(key)}
    facts = {
        "type-map": " ".join(info.type_map),
        "cutoff": f"{info.cutoff:g} A",
        "output": _output(model),
        "precision": " and ".join(sorted(model.precisions)),
        "size": f"{sum(parameter.numel() for parameter in model.parameters()):,} weights",
        "neighbours": f"the nearest {model.sel}, as in DeePMD-kit" if model.capped else "all within the cutoff",
        "descriptor": json.dumps(_of_nets(section, "descriptor")),
        "fitting-net": json.dumps(_of_nets(section, "fitting_net")),
        "pair-terms": json.dumps(terms) if terms else "none",
        "extrapolation": _grade(model, artefact),
        "model-branch": _branches(file, attributes),
    }
    if "observed-type" in attributes:
        facts["observed-type"] = _observed_types(model)
    if "serialization-tree" in attributes:
        facts["serialization-tree"] = "\n".join(["Model", *_tree(model)])
    for name in attributes or facts:
        print(f"{name + ':':<13} {facts[name]}")
    if training and not attributes:
        print(f"{'steps:':<14}{training['step']}")
    if artefact and not attributes:
        versions = ", ".join(f"{name} {version}" for name, version in artefact.manifest["versions"].items())
        print(
            f"{'format:':<14}{artefact.manifest['version']} ({versions})",
            "programs:",
            *program_lines(artefact),
            sep="\n",
        )

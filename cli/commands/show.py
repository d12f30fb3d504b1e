"""`dp show`."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import nn

from ...model import Model
from ...model.formats import list_heads, load_with_training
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
    """An element that the training data lacked has no offset."""
    if model.offsets is None:
        return "unknown, as the model has no offsets"
    has_offset = (model.offsets.abs() > 1e-6).any(dim=1).tolist()
    names = [name for name, seen in zip(model.type_map, has_offset, strict=True) if seen]
    return " ".join(names) or "unknown, as no element has an offset"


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
    path = model_named(arguments.model, arguments.backend)
    heads = list_heads(path)
    if not heads or arguments.head is not None:
        _show(path, arguments.head, heads, arguments.attributes)
        return

    print(f"model-branch: {' '.join(heads)}")
    attributes = [name for name in arguments.attributes if name != "model-branch"]
    if not attributes:
        print("This is a multi-task model; add --head to see one of these.")
        return
    for head in heads:
        print(f"\nhead {head}")
        _show(path, head, heads, attributes)


def _show(path: Path, head: str | None, heads: list[str], attributes: list[str]) -> None:
    model, training = load_with_training(path, head)
    section, info = model.config.model_dump(mode="json"), model.info
    terms = {key: section[key] for key in PAIR_TERM_KEYS if section.get(key)}
    facts = {
        "type-map": " ".join(info.type_map),
        "cutoff": f"{info.cutoff:g} A",
        "output": info.kind,
        "precision": " and ".join(sorted(model.precisions)),
        "size": f"{sum(parameter.numel() for parameter in model.parameters()):,} weights",
        "neighbours": f"the nearest {model.sel}, as in DeePMD-kit" if model.capped else "all within the cutoff",
        "descriptor": json.dumps(_of_nets(section, "descriptor")),
        "fitting-net": json.dumps(_of_nets(section, "fitting_net")),
        "pair-terms": json.dumps(terms) if terms else "none",
        "model-branch": " ".join(heads) or "none (a single model)",
    }
    if "observed-type" in attributes:
        facts["observed-type"] = _observed_types(model)
    if "serialization-tree" in attributes:
        facts["serialization-tree"] = "\n".join(["Model", *_tree(model)])
    artefact = Artefact(path) if is_artefact(path) else None
    if artefact:
        artefact.verify()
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

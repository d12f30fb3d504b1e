"""`dp show`."""

import json
from argparse import Namespace

from ..model.formats import find_model, list_heads, load_with_training
from ..runtime.artefact import Artefact, is_artefact
from ..runtime.selection import obstacle

ERROR_UNITS = {"forces": " eV/A", "atom_energy": " eV", "atom_tensor": ""}


def program_lines(artefact: Artefact) -> list[str]:
    lines = []
    for program in artefact.programs:
        errors = ", ".join(f"{name} {value:.1e}{ERROR_UNITS.get(name, '')}" for name, value in program.error.items())
        lines.append(
            f"  {program.kind}: {program.device}, {program.target}, {program.precision}; largest error: {errors}"
        )
        if program.details:
            lines.append("    " + ", ".join(f"{key} {_brief(value)}" for key, value in program.details.items()))
        if reason := obstacle(program, program.device.replace("any", "cpu")):
            lines.append(f"    cannot run here: {reason}")
    return lines


def _brief(value: object) -> object:
    if isinstance(value, list) and value and all(isinstance(each, int) for each in value):
        return f"up to {max(value)}"
    return f"{value:.3g}" if isinstance(value, float) else value


def run(arguments: Namespace) -> None:
    path = find_model(arguments.model)
    heads = list_heads(path)
    if heads and arguments.head is None:
        print(f"model-branch: {' '.join(heads)}\nThis is a multi-task model; add --head to see one of these.")
        return
    model, training = load_with_training(path, arguments.head)
    config, info = model.config, model.info
    facts = {
        "type-map": " ".join(info.type_map),
        "cutoff": f"{info.cutoff:g} A",
        "output": info.output,
        "precision": " and ".join(sorted(model.precisions)),
        "size": f"{sum(parameter.numel() for parameter in model.parameters()):,} weights",
        "neighbours": f"the nearest {model.descriptor.cap}, as in DeePMD-kit"
        if model.capped
        else "all within the cutoff",
        "descriptor": json.dumps(config.descriptor.model_dump(mode="json")),
        "fitting-net": json.dumps(config.fitting_net.model_dump(mode="json")),
        "model-branch": " ".join(heads) or "none (a single model)",
    }
    if unknown := [name for name in arguments.attributes if name not in facts]:
        raise ValueError(f"unknown attribute {unknown[0]}; choose from {', '.join(facts)}")
    artefact = Artefact(path) if is_artefact(path) else None
    if artefact:
        artefact.verify()
    for name in arguments.attributes or facts:
        print(f"{name + ':':<14}{facts[name]}")
    if training and not arguments.attributes:
        print(f"{'steps:':<14}{training['step']}")
    if artefact and not arguments.attributes:
        versions = ", ".join(f"{name} {version}" for name, version in artefact.manifest["versions"].items())
        print(
            f"{'format:':<14}{artefact.manifest['version']} ({versions})",
            "programs:",
            *program_lines(artefact),
            sep="\n",
        )

"""An input whose models all come from files has nothing to train, and needs no data."""

import os
from pathlib import Path

import numpy as np

from ...runtime.host.files import PathLike
from ..formats import load, save
from ..plain_data import Keys, section_at
from ..potential import Potential
from ..potentials import build, parse_model
from ..potentials.linear.starter import LinearStarter, frozen_model
from .inputs.reading import read_input
from .task import Say


def is_assembly(path: PathLike) -> bool:
    """A faulty input is none; its real reading says why."""
    try:
        section = section_at(read_input(path, quietly=True), "model") if os.path.isfile(path) else {}
    except (ValueError, OSError):
        return False
    entries = section.get("models") if section.get("type") == "linear_ener" else [section]
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        return False
    kinds = [each.get("type") for each in entries]
    return "frozen" in kinds and all(kind in ("frozen", "pairtab") for kind in kinds)


def assemble(path: PathLike, say: Say) -> None:
    """Writes the model as the checkpoint that a run would end with."""
    given = read_input(path)
    target = Path(f"{section_at(given, 'training').get('save_ckpt', 'model.ckpt')}.pt")
    if os.path.lexists(target):
        raise FileExistsError(f"{target} exists; move it away, or give another training.save_ckpt")
    model = _model_of(section_at(given, "model"), str(path), say)
    target.parent.mkdir(parents=True, exist_ok=True)
    save(target, model)
    say(f"all models are frozen, so there is nothing to train; saved {target}")


def _model_of(section: Keys, source: str, say: Say) -> Potential:
    if section.get("zbl") is not None:
        raise ValueError(f"{source}: model.zbl needs training data; add the core with dp-export --zbl")
    entries = section.get("models", [section])
    first = frozen_model(next(each for each in entries if each["type"] == "frozen"), section.get("type_map"), load)
    if section["type"] == "frozen":
        return first.with_elements(section["type_map"]) if section.get("type_map") else first
    starter = LinearStarter(None, say, load)
    section = starter.complete(section | {"type_map": section.get("type_map") or first.type_map})
    model = build(parse_model(section, source), min_distance=first.min_distance)
    starter.fill(model)
    known = [each.with_elements(model.type_map).pair_distances for each in starter.frozen_models]
    if all(each is not None for each in known):
        model.pair_distances = np.minimum.reduce(np.array(known))
    return model

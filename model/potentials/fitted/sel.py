"""What `sel` means for a run: a divisor that must suit the data, and in an imported model also a cap on neighbours."""

import warnings
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ...descriptors.base import DescriptorConfig, NeighborCounts
from ...plain_data import Keys
from .potential import Fitted


def sel_of(config: DescriptorConfig) -> dict[str, Any]:
    return {key: _at(config, key) for key in config.sel_cutoffs()}


def _at(section: Any, key: str) -> Any:
    """What a dotted key names in a config or in plain data; None if that lacks it."""

    def entry(section: Any, name: str) -> Any:
        if isinstance(section, list):
            return section[int(name)] if name.isdecimal() and int(name) < len(section) else None
        return section.get(name) if isinstance(section, dict) else getattr(section, name, None)

    return reduce(entry, filter(None, key.split(".")), section)


def with_sel_values(config: DescriptorConfig, values: dict[str, Any]) -> DescriptorConfig:
    config = config.model_copy(deep=True)
    for key, value in values.items():
        parent, _, name = key.rpartition(".")
        setattr(_at(config, parent), name, value)
    return config


def with_enough_slots(config: DescriptorConfig, counts: NeighborCounts, say: Callable[[str], None]) -> DescriptorConfig:
    """For a new model. Sums over neighbours are divided by `sel`, so one that is too small saturates the nets."""
    if not config.DIVIDES_BY_SEL:
        return config
    for key, cutoff in config.sel_cutoffs().items():
        given, needed = sel_of(config)[key], counts(cutoff)[1]
        if needed <= np.sum(given):
            continue
        automatic = sel_of(with_sel_values(config, {key: "auto"}).with_sel(counts))[key]
        raised = np.maximum(given, automatic).tolist()
        config = with_sel_values(config, {key: raised})
        say(f"descriptor.{key} is raised from {given} to {raised}: atoms of the data have up to {needed} neighbours")
    return config


def is_larger(asked: Any, held: Any) -> bool:
    """Whether one `sel` has more slots than another, for any type."""
    entries = asked if isinstance(asked, list) else [asked]
    if not all(isinstance(entry, int) for entry in entries):
        return False
    if isinstance(held, int):
        return sum(entries) > held
    return len(entries) == len(held) and any(mine > other for mine, other in zip(entries, held, strict=True))


def asks_for_more(wanted: DescriptorConfig, stored: DescriptorConfig) -> bool:
    asked = sel_of(wanted)
    return any(is_larger(asked.get(key), held) for key, held in sel_of(stored).items())


def keep_larger_sel(own: Keys, stored: DescriptorConfig, merged: Keys) -> None:
    """--use-pretrain-script leaves an input one say over `sel`: to lift a cap. `own` and `merged` are plain data."""
    for key, held in sel_of(stored).items():
        parent, _, name = key.rpartition(".")
        section = _at(own, parent)
        if isinstance(section, dict) and is_larger(section.get(name), held):
            _at(merged, parent)[name] = section[name]


def with_cap_settled(
    model: Fitted, wanted: DescriptorConfig, counts: NeighborCounts, restarts: bool, say: Callable[[str], None]
) -> Fitted:
    """For a model from a file. Its weights were fitted with its own `sel` as the divisor, so that stays."""
    stored = model.config.descriptor
    asked, held = sel_of(wanted), sel_of(stored)
    if not model.capped:
        for key in held:
            if not restarts and not isinstance(asked[key], str) and asked[key] != held[key]:
                say(f"descriptor.{key} stays {held[key]}, as in the file; the model uses every neighbour in any case")
        return model

    if asks_for_more(wanted, stored):
        return _without_cap(model, say)
    exceeded = _exceeded(stored, counts)
    if not restarts and any(isinstance(asked[key], str) for key in exceeded):
        return _without_cap(model, say)
    for key, needed in exceeded.items():
        message = (
            f"the training data need descriptor.{key} {needed}, but this imported model has {held[key]} and drops the "
            f"farthest neighbours, so its energy is not smooth; give a larger {key} in the input to keep them all"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return model


def _exceeded(config: DescriptorConfig, counts: NeighborCounts) -> dict[str, Any]:
    """Each `sel` that the data overflow, and what they need."""
    found = {}
    for key, held in sel_of(config).items():
        by_type, total = counts(config.sel_cutoffs()[key])
        needed = by_type if isinstance(held, list) else total
        if is_larger(needed, held):
            found[key] = needed
    return found


def _without_cap(model: Fitted, say: Callable[[str], None]) -> Fitted:
    say("the input asks for a larger sel than the file's, so the cap is lifted: the model now uses every neighbour")
    model.capped = False
    return model.rebuilt(model.config)

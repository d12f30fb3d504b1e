"""Gives a trained model further elements, for fine-tuning. Its results for the old ones stay exactly as they are."""

from collections.abc import Mapping, Sequence

from ase.data import atomic_numbers, covalent_radii

from . import pair_distances
from .pair_terms.core import resolved_radii
from .potential import Potential


def candidates_for(model: Potential, name: str) -> list[str]:
    """The elements that the model was trained on, those nearest in size first."""
    unseen = model.unseen_types
    usable = [each for t, each in enumerate(model.type_map) if model.has_output[t] and t not in unseen]
    return sorted(usable or model.type_map, key=lambda each: abs(_radius(each) - _radius(name)))


def donors_for(model: Potential, names: Sequence[str]) -> dict[str, str]:
    """A first choice for each name that the model lacks."""
    return {name: candidates_for(model, name)[0] for name in names if name not in model.type_map}


def _radius(name: str) -> float:
    return covalent_radii[atomic_numbers.get(name, 0)]


def with_added(model: Potential, donors: Mapping[str, str]) -> Potential:
    """The new types come last. Each starts as a copy of its donor, which is a far better guess than random weights."""
    model.check_new_types()
    n_old, names = len(model.type_map), [*model.type_map, *donors]
    sources = [*range(n_old), *map(model.type_map.index, donors.values())]
    changes, weights = model.select_types(sources)
    changes["type_map"] = names
    changes["info"] = model.config.info | {"observed_type": model.observed_elements or model.type_map}
    if presets := model.config.preset_out_bias:
        changes["preset_out_bias"] = {key: [*row, *[None] * len(donors)] for key, row in presets.items()}

    distances = pair_distances.starting_from(None, len(names))
    if model.pair_distances is not None:
        distances[:n_old, :n_old] = model.pair_distances
    if isinstance(model.config.zbl, dict):
        changes["zbl"] = resolved_radii(True, names, model.cutoff, distances, model.config.zbl)
    larger = model.rebuilt(model.config.model_copy(update=changes), weights)
    if 0 in larger.sel[n_old:]:  # se_e2_a has no slots for them, so a cap would hide them
        larger.capped = False
        larger = larger.rebuilt(larger.config)
    larger.pair_distances = None if model.pair_distances is None else distances
    return larger

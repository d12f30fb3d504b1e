"""How one head gets its model: from its section of the input, from its data, and perhaps from a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...runtime.frames import Floats, Frame
from ...runtime.host.warn import warn
from .. import pair_distances
from ..formats import load
from ..plain_data import Keys
from ..potential import Potential
from ..potential_config import PotentialConfig
from ..potentials import build, starter_of, type_of
from ..potentials.starter import NOTE_KEYS, Crowds, Earlier, Starter
from .donors import best_donors
from .inputs.type_names import type_map_from_data
from .sampler import Dataset
from .task import Say


@dataclass(frozen=True)
class Survey:
    """What a look at the training data has shown."""

    shortest: float  # distance, in Angstrom
    distances: Floats  # [T, T]; see `Potential.pair_distances`
    frames: Sequence[Frame]  # a few, for the model to keep
    types: set[int]  # of all frames


class Draft:
    """Call its methods in their order."""

    config: PotentialConfig  # from `settle` on

    def __init__(self, section: Any, earlier: Earlier | None, say: Say) -> None:
        self.earlier = earlier
        self._section = {} if section is None and earlier else section
        self.starter = _starter_for(section if isinstance(section, dict) else {}, earlier, say)
        self._core: Any = None  # as the input asks for it
        self._adopted: Potential | None = None
        self._source: Potential | None = None  # the file's model, with the input's types

    @property
    def has_new_net(self) -> bool:
        return self.earlier is None or self.earlier.new_head

    def complete(self, path: str, systems: Callable[[], list[str]]) -> Any:
        """The section, with what it leaves to the file, or to the training `systems`."""
        section = self._section
        if not isinstance(section, dict):  # the parser says so
            return section
        try:
            self.starter.translate(section)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

        if self.earlier:
            section["type_map"] = section.get("type_map") or self.earlier.model.type_map
        elif section and section.get("type_map") in (None, []) and (paths := systems()):
            section["type_map"] = type_map_from_data(section, paths, self.starter.say)
        inherited = [key for key in NOTE_KEYS if key not in section]
        return {key: value for key, value in self.starter.complete(section).items() if key not in inherited}

    def settle(self, parsed: PotentialConfig) -> None:
        """Refuses a file that does not fit the input."""
        self._core = parsed.zbl  # its radii need the data
        self.config = self.starter.settle(parsed.model_copy(update={"zbl": None}))
        if self.earlier:
            self._adopted = self.starter.adopt(self.config)
            self._source = self.earlier.for_types(self.config.type_map)

    @property
    def added_types(self) -> list[int]:
        """Those that the file's model lacks."""
        return list(map(self.config.type_map.index, self.earlier.donors(self.config.type_map))) if self.earlier else []

    def propose_donors(self, data: Dataset, survey: Survey) -> dict[str, str]:
        """For the added elements that these data have."""
        if self.earlier is None or not self.added_types:
            return {}
        best = best_donors(self.earlier.model, self.config, data)
        return {name: donor for name, donor in best.items() if self.config.type_map.index(name) in survey.types}

    def take_donors(self, proposals: Sequence[Mapping[str, str]]) -> None:
        """Those of all heads that share the descriptor. The first that names an element decides."""
        if self.earlier is None or not self.added_types:
            return
        donors = self.earlier.donors(self.config.type_map)
        for name, by_size in donors.items():
            usable = (each[name] for each in proposals if each.get(name) in self.earlier.model.type_map)
            donors[name] = next(usable, by_size)
            self.starter.say(f"{name} is new, and starts as a copy of {donors[name]}")
        absent = [name for name in donors if not any(name in each for each in proposals)]
        if absent and not self.has_new_net:
            warn(f"{_some(absent)} is added to the model, but no training frame has it; check model.type_map")
        self.earlier.best_donors = donors
        self._adopted = self.starter.adopt(self.config)

    def known_distances(self) -> Floats:
        known = self._source.pair_distances if self._source else None
        return pair_distances.starting_from(known, len(self.config.type_map))

    def build(self, survey: Survey, crowds: Crowds) -> Potential:
        """The model, whose statistics are yet to be fitted."""
        self._warn_of_elements(survey.types)
        if self._adopted:
            model = self.starter.suit_adopted(self._adopted, self.config, crowds)
        else:
            model = build(self.starter.suit_new(self.config, crowds))
            self.starter.fill(model)
        model.pair_distances = survey.distances
        inherits_core = self._core is None and self.config.kind == "energy"
        if core := self._source.config.zbl if self._source and inherits_core else self._core:
            model = model.with_core(core)
        if survey.shortest < model.least_distance:
            raise ValueError(
                f"two atoms of the data are {survey.shortest:.3f} A apart, but the pair table starts at "
                f"{model.least_distance:g}; extend the table"
            )
        model.min_distance = min(survey.shortest, model.min_distance or survey.shortest)
        model.keep_frames(survey.frames, self.earlier.model if self.earlier else None)
        return model

    def finish(self, model: Potential, survey: Survey) -> Keys:
        """Once the statistics are fitted. Returns the section with which this run would start again."""
        self.starter.finish(model)
        section = self.starter.as_input(model)  # without the elements of these data, as it may serve for others
        observed = {*(model.config.observed_elements or ()), *self._elements_known()}
        names = [name for t, name in enumerate(model.type_map) if t in survey.types or name in observed]
        model.config = model.config.model_copy(update={"info": model.config.info | {"observed_type": names}})
        return section

    def _elements_known(self) -> list[str]:
        """To the fitting net, before this run."""
        if self._source is None or self.has_new_net:
            return []
        seen = self._source.observed_elements
        return self._source.type_map if seen is None else seen

    def _warn_of_elements(self, in_data: set[int]) -> None:
        type_map = self.config.type_map
        if self.has_new_net:
            if absent := [name for t, name in enumerate(type_map) if t not in in_data]:
                warn(f"no training frame has {_some(absent)}, so the model's results for them will mean nothing")
        elif self.earlier and self.earlier.mode == "finetune" and self.earlier.keeps_offsets:
            known = [*self._elements_known(), *self.earlier.donors(type_map)]
            if new := [name for t, name in enumerate(type_map) if t in in_data and name not in known]:
                warn(
                    f"it keeps its offsets, which were never fitted for {_some(new)}; "
                    "to refit them, set its finetune_head to its own name"
                )


def _starter_for(section: Keys, earlier: Earlier | None, say: Say) -> Starter:
    if earlier is None:
        return starter_of(type_of(section))(None, say, load)
    stored = earlier.model.config.type
    asked = type_of(section, stored if earlier.describes_model else "standard")
    if starter_of(asked) is not starter_of(stored):
        by_spin = {("spin", "standard"): "model.spin is given", ("standard", "spin"): "model.spin is missing"}
        earlier.refuse([by_spin.get((asked, stored), f"model.type is {asked}, not {stored}")])
    return starter_of(stored)(earlier, say, load)


def _some(elements: list[str]) -> str:
    more = f" and {len(elements) - 8} more" if len(elements) > 8 else ""
    return " ".join(elements[:8]) + more

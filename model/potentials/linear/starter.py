"""How a run gets a weighted sum. Each model that is trained has a starter of its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from ....runtime.info import is_unnamed
from ...pair_terms.table_file import read_splines
from ...plain_data import Keys, section_at
from ...potential import Potential
from ...potential_config import PotentialConfig
from ..fitted.starter import FittedStarter
from ..starter import FREE_KEYS, Crowds, Earlier, Load, Starter, differences_between, refuse_another_table
from .config import LinearConfig, with_type_map
from .pairtab import PairTab
from .potential import Linear


class _TableStarter(Starter):
    def adopt(self, wanted: PotentialConfig) -> Potential:
        assert self.earlier is not None
        source = cast(PairTab, self.earlier.for_types(wanted.type_map))
        self.earlier.refuse(
            differences_between(wanted.model_dump(), source.config.model_dump(), (*FREE_KEYS, "tab_file", "sel"))
        )
        refuse_another_table(source.table, wanted.tab_file, source, self.earlier)  # type: ignore[attr-defined]
        return source

    def fill(self, model: Potential) -> None:
        assert isinstance(model, PairTab)
        model.table.fill(read_splines(model.config.tab_file, model.type_map, model.cutoff))


class _FrozenStarter(Starter):
    def __init__(self, model: Potential, of_sum: Starter) -> None:
        super().__init__(None, of_sum.say, of_sum.load)
        self._model = model

    def complete(self, section: Keys) -> Keys:
        return self._model.config.model_dump(mode="json")

    def adopt(self, wanted: PotentialConfig) -> Potential:
        return self._model

    def fill(self, model: Potential) -> None:
        model.load_state_dict(self._model.state_dict())

    def finish(self, model: Potential) -> None:
        model.requires_grad_(False)


class LinearStarter(Starter):
    def __init__(self, earlier: Earlier | None, say: Callable[[str], None], load: Load) -> None:
        super().__init__(earlier, say, load)
        self._starters: list[Starter] = []
        self.frozen_models: list[Potential] = []

    def complete(self, section: Keys) -> Keys:
        section = super().complete(section)
        entries, type_map = section.get("models"), section.get("type_map")
        if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries) or not type_map:
            return section  # the parser says what is wrong
        source = cast(Linear, self.earlier.for_types(type_map)) if self.earlier else None
        if self.earlier and source and len(entries) != len(source.models):
            self.earlier.refuse([f"model.models has {len(entries)} entries, not {len(source.models)}"])

        stated, frozen, models = section_at(section, "frozen"), {}, []
        for k, entry in enumerate(entries):
            origin = entry if entry.get("type") == "frozen" else section_at(stated, str(k))
            if not origin:
                starter = self._starter_of(entry, source.models[k] if source else None)
            else:
                file = origin.get("model_file")
                model = _kept_in(source, k, file) or frozen_model(origin, type_map, self.load)
                self.frozen_models.append(model)
                starter, frozen[k] = _FrozenStarter(model, self), {"model_file": file, "capped": model.capped}
            starter.translate(entry)
            models.append(starter.complete(with_type_map(entry, type_map)))
            self._starters.append(starter)
        self.has_known_offsets = bool(frozen)
        return section | {"models": models, "frozen": frozen}

    def _starter_of(self, entry: Keys, stored: Potential | None) -> Starter:
        kind = _TableStarter if entry.get("type") == "pairtab" else FittedStarter
        if self.earlier is None or stored is None:
            return kind(None, self.say, self.load)
        if isinstance(stored, PairTab) != (kind is _TableStarter):
            self.earlier.refuse([f"a model of the sum is {entry.get('type', 'standard')}, not {stored.config.type}"])
        return kind(replace(self.earlier, model=stored), self.say, self.load)

    def _with_starters(self, models: Any) -> list[tuple[Starter, Any]]:
        return list(zip(self._starters, models, strict=True))

    def adopt(self, wanted: PotentialConfig) -> Linear:
        assert self.earlier is not None
        assert isinstance(wanted, LinearConfig)
        source = cast(Linear, self.earlier.for_types(wanted.type_map))
        skipped = [*FREE_KEYS, "models", "frozen"]
        if self.earlier.mode == "finetune":
            skipped += ["weights", "pair_exclude_types", "atom_exclude_types"]
        self.earlier.refuse(differences_between(wanted.model_dump(), source.config.model_dump(), skipped))
        models = [starter.adopt(each) for starter, each in self._with_starters(wanted.models)]
        return source.with_models(wanted, models, source.capped)

    def suit_new(self, config: PotentialConfig, crowds: Crowds) -> LinearConfig:
        assert isinstance(config, LinearConfig)
        models = [
            starter.suit_new(each, crowds.for_types(config.type_map, each.type_map))
            for starter, each in self._with_starters(config.models)
        ]
        return config.model_copy(update={"models": models})

    def fill(self, model: Potential) -> None:
        for starter, each in self._with_starters(cast(Linear, model).models):
            starter.fill(each)

    def suit_adopted(self, model: Potential, wanted: PotentialConfig, crowds: Crowds) -> Linear:
        """If one of the models loses its cap, all do."""
        assert isinstance(model, Linear)
        assert isinstance(wanted, LinearConfig)
        models, capped = [], model.capped
        for (starter, each), config in zip(self._with_starters(model.models), wanted.models, strict=True):
            had_cap = each.capped
            models.append(starter.suit_adopted(each, config, crowds.for_types(model.type_map, each.type_map)))
            capped &= models[-1].capped == had_cap
        return model.with_models(model.config, models, capped)

    def finish(self, model: Potential) -> None:
        for starter, each in self._with_starters(cast(Linear, model).models):
            starter.finish(each)


def frozen_model(entry: Keys, type_map: list[str] | None, load: Load) -> Potential:
    """A file that names no elements gets these."""
    if not isinstance(entry.get("model_file"), str):
        raise ValueError("a frozen model needs a model_file")
    model = load(entry["model_file"])
    has_no_names = is_unnamed(model.type_map) and len(model.type_map) == len(type_map or ())
    return model.with_names(type_map) if type_map and has_no_names else model


def _kept_in(source: Linear | None, k: int, file: object) -> Potential | None:
    """A run that starts from a sum takes a frozen model from that, so its file need not exist any more."""
    origin = source.config.frozen.get(k) if source else None
    return source.models[k] if source and origin and origin.model_file == file else None

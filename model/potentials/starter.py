"""How a training run gets its model from an input, the data, and perhaps a file."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeGuard

from ...runtime.host.files import PathLike
from ...runtime.info import is_unnamed
from ..added_elements import donors_for, with_added
from ..graph.indexing import NeighborCounts
from ..pair_terms.table import PairTable
from ..pair_terms.table_file import read_splines
from ..plain_data import Keys
from ..potential import Potential
from ..potential_config import PotentialConfig

Mode = Literal["new", "restart", "init", "finetune"]

# They steer training, and do not change the function that given weights compute.
TRAINING_KEYS = ("data_stat_nbatch", "data_stat_protect", "preset_out_bias", "zbl", "use_compile", "enable_tf32")
NOTE_KEYS = ("info", "model_branch_alias", "hessian_mode")  # they describe one head, and no other inherits them
FREE_KEYS = (*TRAINING_KEYS, *NOTE_KEYS)
Load = Callable[[str], Potential]  # opens a model file that an input names


class Crowds(NamedTuple):
    """How many neighbours the atoms of the training data have. A call reads the data."""

    in_all_frames: NeighborCounts
    in_a_sample: NeighborCounts

    def for_types(self, type_map: list[str], other_map: list[str]) -> "Crowds":
        """For a model that has these types, and perhaps more, in another order."""

        def reordered(counts: NeighborCounts, cutoff: float) -> tuple[list[int], int]:
            by_type, total = counts(cutoff)
            by_name = dict(zip(type_map, by_type, strict=True))
            return [by_name.get(name, 0) for name in other_map], total

        return Crowds(*(partial(reordered, counts) for counts in self))

    @staticmethod
    def largest(several: "Sequence[Crowds]") -> "Crowds":
        """Of data sets that have one type_map."""

        def most(counts: Sequence[NeighborCounts], cutoff: float) -> tuple[list[int], int]:
            by_type, totals = zip(*(each(cutoff) for each in counts), strict=True)
            return [max(column) for column in zip(*by_type, strict=True)], max(totals)

        return Crowds(*(partial(most, counts) for counts in zip(*several, strict=True)))


@dataclass
class Earlier:
    """The model in the file that a run starts from."""

    model: Potential
    path: PathLike
    mode: Mode
    new_head: bool  # what maps features to outputs is drawn anew
    describes_model: bool  # --use-pretrain-script
    keeps_offsets: bool = False  # in fine-tuning, as a head that goes on under its own name does
    best_donors: Mapping[str, str] | None = None  # once the data have told

    def for_types(self, type_map: list[str]) -> Potential:
        if type_map == self.model.type_map:
            return self.model
        if is_unnamed(self.model.type_map) and len(type_map) == len(self.model.type_map):
            return self.model.with_names(type_map)
        if self.mode == "restart":
            raise ValueError(f"model.type_map is {type_map}, but the run in {self.path} has {self.model.type_map}")
        try:
            donors = self.donors(type_map)
            if donors and self.mode != "finetune":
                raise ValueError(f"it lacks {', '.join(donors)}, and only --finetune adds elements")
            return (with_added(self.model, donors) if donors else self.model).with_elements(type_map)
        except ValueError as error:
            raise ValueError(f"model.type_map does not fit {self.path}: {error}") from None

    def donors(self, type_map: list[str]) -> dict[str, str]:
        """The elements that are to be added, each with the one that it starts as."""
        if is_unnamed(self.model.type_map):
            return {}
        return dict(self.best_donors or donors_for(self.model, type_map))

    def refuse(self, differences: list[str]) -> None:
        if not differences:
            return
        more = f"; and {len(differences) - 4} more" if len(differences) > 4 else ""
        anew = ". For a new run, leave out --restart and --resume" if self.mode == "restart" else ""
        from_file = "" if self.describes_model else ", or add --use-pretrain-script to take the model from the file"
        raise ValueError(
            f"the input describes another model than {self.path}: in the input, {'; '.join(differences[:4])}{more}. "
            f"Change the input{from_file}{anew}"
        )


class Starter:
    """Training calls these methods in this order. As they are, they serve a potential with no special needs."""

    has_known_offsets = False  # in a part of a new model, so that its own are fitted to what that leaves

    def __init__(self, earlier: Earlier | None, say: Callable[[str], None], load: Load) -> None:
        self.earlier = earlier
        self.say = say
        self.load = load

    def translate(self, section: Keys) -> None:
        """Rewrites, in place, what the plain `model` section says in an older way."""

    def complete(self, section: Keys) -> Keys:
        """The section, which now has its type_map, with what it leaves to the file."""
        if self.earlier is None or not self.earlier.describes_model:
            return section
        stored = self.earlier.for_types(section["type_map"]).config.model_dump(mode="json")
        return stored | {key: section[key] for key in FREE_KEYS if key in section}

    def settle(self, config: PotentialConfig) -> PotentialConfig:
        """The parsed section, with what follows from its keys."""
        return config

    def adopt(self, wanted: PotentialConfig) -> Potential:
        """The file's model with the input's training settings. Any other difference is an error."""
        assert self.earlier is not None
        if self.earlier.new_head:
            raise ValueError(f"a model of the type {wanted.type} has no fitting net to draw anew; leave RANDOM out")
        source = self.earlier.for_types(wanted.type_map)
        self.earlier.refuse(differences_between(wanted.model_dump(), source.config.model_dump(), FREE_KEYS))
        return source.rebuilt(wanted)

    def suit_new(self, config: PotentialConfig, crowds: Crowds) -> PotentialConfig:
        """The config of a new model, with what it leaves to the data."""
        return config

    def fill(self, model: Potential) -> None:
        """Gives a new model what its input names in other files."""

    def suit_adopted(self, model: Potential, wanted: PotentialConfig, crowds: Crowds) -> Potential:
        return model

    def finish(self, model: Potential) -> None:
        """Once its statistics are fitted. Here it may fix weights that are not to be trained."""

    def as_input(self, model: Potential) -> Keys:
        """The `model` section with which this run would start again."""
        return model.config.model_dump(mode="json")


def refuse_another_table(table: PairTable, file: str, source: Potential, earlier: Earlier) -> None:
    """A run goes on with the stored table, so its file need not exist any more. But it must not have changed."""
    if not Path(file).is_file() or source.type_map != earlier.model.type_map:
        return
    if not table.is_same(read_splines(file, source.type_map, source.cutoff)):
        raise ValueError(
            f"{file} differs from the table in {earlier.path}, which the net was trained with; "
            "name that table, or train a new model"
        )


def differences_between(
    wanted: Keys,
    stored: Keys,
    skipped: Collection[str],
    agree: Callable[[str, Any, Any], bool] = lambda key, value, other: False,
    prefix: str = "model",
) -> list[str]:
    """A phrase for each. `agree` may accept two values that are not equal."""
    found = []
    for key, value in wanted.items():
        other = stored.get(key)
        if key in skipped:
            continue
        if _are_sections(value) and _are_sections(other) and len(value) == len(other):
            value, other = dict(enumerate(value)), dict(enumerate(other))
        if isinstance(value, dict) and isinstance(other, dict):
            found += differences_between(value, other, skipped, agree, f"{prefix}.{key}")
        elif value != other and not agree(key, value, other):
            found.append(f"{prefix}.{key} is {_brief(value)}, not {_brief(other)}")
    return found


def _are_sections(value: Any) -> TypeGuard[list[Keys]]:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _brief(value: Any) -> str:
    return json.dumps(round(value, 6) if isinstance(value, float) else value).strip('"')

"""Finds the `model` section of each head in an input that is still plain data, and puts the sections back."""

import copy
from collections.abc import Mapping
from typing import Any

from ...formats.head_names import DEFAULT, find_head, listed
from ...plain_data import Keys, section_at
from ...potentials import in_one_spelling
from ...potentials.sharing import DESCRIPTOR, FITTING_NET, Reference, Sharing
from ...schema import suggest
from .config import SINGLE
from .multitask import is_multitask, without_comments

# What a head may take from shared_dict: the kind of entry, and the levels.
SHAREABLE = {"type_map": (list, ("0",)), DESCRIPTOR: (dict, ("0", "1")), FITTING_NET: (dict, ("0",))}


class Layout:
    """A single-task input has one head, called `SINGLE`."""

    def __init__(self, document: Keys) -> None:
        self.is_multitask = is_multitask(document)
        self._document = document
        self._references: dict[str, dict[str, Reference]] = {}
        self.sections: dict[str, Any] = {}  # without references; one that is faulty is left for the parser
        self.finetune_heads: dict[str, str] = {}  # for the heads that name one

        model: Any = document.get("model")
        given = _heads_with_defaults(model) if self.is_multitask else {SINGLE: model}
        for name, section in given.items():
            self._references[name] = self._expand(name, section) if self.is_multitask else {}
            if isinstance(section, dict) and (source := section.pop("finetune_head", None)):
                self.finetune_heads[name] = str(source)
            self.sections[name] = in_one_spelling(section)
        self.sharing = Sharing(self._references)

    def _expand(self, name: str, section: Keys) -> dict[str, Reference]:
        """Puts a copy of its entry in the place of each reference."""
        shared = without_comments(section_at(self._document, "model", "shared_dict"))
        references = {}
        for part in SHAREABLE:
            if isinstance(text := section.get(part), str):
                references[part] = _reference(text, part, shared, f"model.model_dict.{name}.{part}")
                section[part] = copy.deepcopy(shared[references[part].entry])
        _refuse_unspecified(section, f"model.model_dict.{name}")
        return references

    def training_data(self) -> dict[str, Any]:
        """The sections that the input has, by their dotted keys."""
        training = section_at(self._document, "training")
        holders = {"training": training}
        if self.is_multitask:
            by_head = without_comments(section_at(training, "data_dict"))
            holders = {f"training.data_dict.{name}": section_at(by_head, name) for name in by_head}
        return {f"{key}.training_data": own["training_data"] for key, own in holders.items() if "training_data" in own}

    def for_parsing(self, sections: Mapping[str, Any]) -> Keys:
        """The input with these sections, each written out."""
        if self.is_multitask:
            return self._document | {"model": {"model_dict": dict(sections)}}
        if sections[SINGLE] is None:
            return self._document
        return self._document | {"model": sections[SINGLE]}

    def folded(self, sections: Mapping[str, Keys]) -> Keys:
        """The `model` of an input with these sections, which shares what this one does."""
        heads = {name: dict(section) for name, section in sections.items()}
        for name, source in self.finetune_heads.items():
            heads[name]["finetune_head"] = source
        if not self.is_multitask:
            return heads[SINGLE]
        shared = {}
        for name, references in self._references.items():
            for part, (entry, level) in references.items():
                owner = self.sharing.users(name, part)[0]
                shared[entry] = sections[owner][part]
                heads[name][part] = f"{entry}:{level}" if level else entry
        return {"shared_dict": shared, "model_dict": heads}


def as_single_task(document: Keys, head: str | None) -> Keys:
    """The model and the data of one head of a multi-task input, under the keys of a single-task one."""
    if not is_multitask(document):
        return document
    sections = Layout(document).sections
    name = find_head(sections, head or DEFAULT)
    if name is None:
        raise ValueError(f"the input is multi-task; choose one of its heads with --head: {listed(sections)}")
    data = without_comments(section_at(document, "training", "data_dict"))
    return {"model": sections[name], "training": data.get(name)}


def _heads_with_defaults(model: Keys) -> dict[str, Keys]:
    """Any other key of `model` is a default for the heads, and is taken whole."""
    defaults = {key: value for key, value in model.items() if key not in ("model_dict", "shared_dict")}
    heads = without_comments(section_at(model, "model_dict"))
    if not heads or "" in heads:
        raise ValueError("model.model_dict must map the name of each head to its model section")
    for name, section in heads.items():
        if not isinstance(section, dict):
            raise ValueError(f"model.model_dict.{name} must be a section of keys and values")
    return {name: copy.deepcopy(defaults | section) for name, section in heads.items()}


def _reference(text: str, part: str, shared: Keys, key: str) -> Reference:
    kind, levels = SHAREABLE[part]
    entry, has_level, level = text.partition(":")
    level = level.strip() if has_level else "0"
    if entry not in shared:
        raise ValueError(f"{key} refers to '{entry}', which model.shared_dict lacks{suggest(entry, shared)}")
    if not isinstance(shared[entry], kind):
        raise ValueError(f"{key} refers to '{entry}', but that entry of model.shared_dict is no {part}")
    if level not in levels:
        raise ValueError(f"{key} has the level '{level}', but a {part} is shared at level {' or '.join(levels)}")
    return Reference(entry, int(level))


def _refuse_unspecified(section: Keys, key: str) -> None:
    if section.get("lora") is not None:
        raise ValueError(f"{key}.lora: LoRA is for single-task inputs; remove the key, or fine-tune this head alone")
    parts = section_at(section, DESCRIPTOR).get("list")
    if isinstance(parts, list) and any(isinstance(each, str) for each in parts):
        raise ValueError(
            f"{key}.descriptor.list: a reference inside a hybrid descriptor is not implemented in dpaot; "
            "share the whole hybrid, or write its parts out"
        )

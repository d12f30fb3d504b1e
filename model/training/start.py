"""The model that a run starts from: a new one, or one from a file."""

import copy
import math
import warnings
from dataclasses import dataclass
from typing import Any, Literal

from ...runtime.host.files import PathLike
from ...runtime.info import is_unnamed
from ..descriptors import DESCRIPTORS
from ..descriptors.parts.tensorflow_rules import AttentionRules
from ..descriptors.se_e2_a.descriptor import EmbeddingConfig
from ..formats import list_heads, load_with_training
from ..heads.base import HEADS
from ..heads.config import EnergyConfig, HeadConfig, TensorConfig
from ..potentials.fitted.comparison import FREE_MODEL_KEYS, FREE_NET_KEYS, differences
from ..potentials.fitted.config import ModelConfig
from ..potentials.fitted.potential import Model
from ..potentials.fitted.slots import asks_for_more, keep_larger_sel, sel_of, with_sel_values
from ..schema import Section


@dataclass(frozen=True)
class Start:
    mode: Literal["new", "restart", "init", "finetune"] = "new"
    path: PathLike | None = None
    branch: str | None = None  # a head of a multi-task file, or RANDOM for a new fitting net
    use_pretrain_script: bool = False


class Pretrained:
    def __init__(self, start: Start) -> None:
        assert start.path is not None
        self.start = start
        self.new_head = start.branch == "RANDOM"
        if self.new_head and start.mode != "finetune":
            raise ValueError("--model-branch RANDOM draws a new fitting net, which needs --finetune")
        heads = list_heads(start.path)
        if heads and start.branch is None:
            raise ValueError(
                f"{start.path} is a multi-task model; choose a head with --model-branch: {', '.join(heads)}"
            )
        head = next(iter(heads), None) if self.new_head else start.branch
        self.model, self.training = load_with_training(start.path, head)

    def complete(self, section: Any) -> Any:
        """The input's model section, with what it leaves to the file, and what --use-pretrain-script takes from it."""
        if not isinstance(section, dict | None):
            return section
        section = dict(section or {})
        section["type_map"] = section.get("type_map") or self.model.type_map
        if not self.start.use_pretrain_script:
            return self._with_rules_of_graph(section)
        stored_config = self._for(section["type_map"]).config
        stored = stored_config.model_dump(mode="json")
        merged = {**stored, **section}
        merged.pop("type_embedding", None)  # the stored descriptor has it
        for part in ("descriptor", "fitting_net"):
            own = section.get(part) if isinstance(section.get(part), dict) else {}
            output = HEADS.get(str(own.get("type")), type(self.model.head)).OUTPUT
            retyped = self.start.mode == "finetune" and output != self.model.head.OUTPUT
            if not (part == "fitting_net" and own and (self.new_head or retyped)):
                merged[part] = {**stored[part], **{key: own[key] for key in ("trainable", "use_amp") if key in own}}
        if self.model.capped and isinstance(section.get("descriptor"), dict):
            keep_larger_sel(section["descriptor"], stored_config.descriptor, merged["descriptor"])
        return merged

    def _with_rules_of_graph(self, section: dict[str, Any]) -> dict[str, Any]:
        """The input that a graph was trained from may have options that only TensorFlow's equations allow."""
        descriptor, stored = section.get("descriptor"), self.model.config.descriptor
        rules = getattr(stored, "tensorflow", None)
        if rules is None or not isinstance(descriptor, dict) or not isinstance(stored, EmbeddingConfig):
            return section
        if DESCRIPTORS.get(str(descriptor.get("type"))) is not type(self.model.descriptor):
            return section
        descriptor = descriptor | {"tensorflow": {}}
        if isinstance(rules, AttentionRules) and rules.masks_self:
            descriptor.pop("attn_mask", None)
        if stored.rcut_smth == math.nextafter(stored.rcut, 0):  # it has no switch
            descriptor["rcut_smth"] = stored.rcut_smth * (1 - 1e-7)  # below rcut, however that was rounded
        return section | {"descriptor": descriptor}

    def _for(self, type_map: list[str]) -> Model:
        if type_map == self.model.type_map:
            return self.model
        if is_unnamed(self.model.type_map) and len(type_map) == len(self.model.type_map):
            return self.model.with_names(type_map)
        if self.start.mode == "restart":
            raise ValueError(
                f"model.type_map is {type_map}, but the run in {self.start.path} has {self.model.type_map}"
            )
        try:
            return self.model.with_elements(type_map)
        except ValueError as error:
            raise ValueError(f"model.type_map does not fit {self.start.path}: {error}") from None

    def adopt(self, wanted: ModelConfig) -> Model:
        """The file's model with the input's training settings. Any other difference is an error."""
        source = self._for(wanted.type_map)
        self.new_head |= self.start.mode == "finetune" and wanted.fitting_net.type != source.config.fitting_net.type
        config = copy.deepcopy(source.config)
        if self.new_head:
            config.fitting_net, config.atom_exclude_types = wanted.fitting_net, wanted.atom_exclude_types
        if self.start.mode == "finetune":
            config.atom_exclude_types, config.pair_exclude_types = wanted.atom_exclude_types, wanted.pair_exclude_types
        if found := differences(_with_stored_sel(wanted, source), config):
            anew = ". For a new run, leave out --restart and --resume" if self.start.mode == "restart" else ""
            raise ValueError(
                f"the input describes another model than {self.start.path}: in the input, {'; '.join(found[:4])}"
                f"{f'; and {len(found) - 4} more' * (len(found) > 4)}. "
                f"Change the input, or add --use-pretrain-script to take the model from the file{anew}"
            )
        rules = getattr(config.descriptor, "tensorflow", None)
        if rules and rules.table_rows and wanted.descriptor.trainable:
            message = f"{self.start.path} is compressed: it has tables in place of embedding nets, and they stay fixed"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

        for key in FREE_MODEL_KEYS:
            setattr(config, key, getattr(wanted, key))
        _copy_free_keys(wanted.descriptor, config.descriptor)
        _copy_free_keys(wanted.fitting_net, config.fitting_net)
        _copy_atom_energies(wanted.fitting_net, config.fitting_net)
        model = Model(config, source.capped, source.min_distance)
        model.descriptor.load_state_dict(source.descriptor.state_dict())
        if not self.new_head:
            model.head.load_state_dict(source.head.state_dict())
        return model


def _with_stored_sel(wanted: ModelConfig, source: Model) -> ModelConfig:
    """Another `sel` is no difference, unless it would tighten a cap. See `with_cap_settled`."""
    own, stored = wanted.descriptor, source.config.descriptor
    if type(own) is not type(stored) or (source.capped and not asks_for_more(own, stored)):
        return wanted
    return wanted.model_copy(update={"descriptor": with_sel_values(own, sel_of(stored))})


def _copy_free_keys(source: Section, target: Section) -> None:
    for key, value in source:
        if key in FREE_NET_KEYS:
            setattr(target, key, value)
        elif isinstance(value, Section) and getattr(target, key) is not None:
            _copy_free_keys(value, getattr(target, key))


def _copy_atom_energies(source: HeadConfig, target: HeadConfig) -> None:
    """The numbers alone: which types have one is part of the equations."""
    if isinstance(source, EnergyConfig) and isinstance(target, EnergyConfig):
        for t, (new, old) in enumerate(zip(source.atom_ener, target.atom_ener, strict=False)):
            if new is not None and old is not None:
                target.atom_ener[t] = new


def with_selection_applied(config: ModelConfig) -> ModelConfig:
    """In an input, `sel_type` means that all other types are excluded."""
    head = config.fitting_net
    if not isinstance(head, TensorConfig) or head.selected is None:
        return config
    excluded = [t for t in range(len(config.type_map)) if t not in head.selected or t in config.atom_exclude_types]
    return config.model_copy(update={"atom_exclude_types": excluded})

"""How a run gets a descriptor and a head from its input, its data, and perhaps a file."""

import copy
import math
import warnings
from collections.abc import Callable

from ...descriptors import DESCRIPTORS
from ...descriptors.base import Descriptor
from ...descriptors.parts.tensorflow_rules import AttentionRules
from ...descriptors.se_e2_a.descriptor import EmbeddingConfig
from ...heads import HEADS
from ...heads.base import HeadConfig
from ...heads.energy import EnergyConfig
from ...nn.mlp import MLP
from ...pair_terms.table_file import read_splines
from ...plain_data import Keys, section_at
from ...potential import Potential
from ...potential_config import PotentialConfig
from ...schema import Section
from ..starter import FREE_KEYS, Crowds, Earlier, Load, Starter, refuse_another_table
from .comparison import FREE_NET_KEYS, differences
from .config import PARTS, FittedConfig
from .intent import warn_of_jumps, warn_of_lone_atoms, with_lone_atoms_pinned
from .potential import Fitted
from .sel import asks_for_more, keep_larger_sel, sel_of, with_cap_settled, with_enough_slots, with_sel_values
from .tensorflow_keys import fold_type_embedding, preset_atom_energies, refuse_imported_form, spread_scale


class FittedStarter(Starter):
    def __init__(self, earlier: Earlier | None, say: Callable[[str], None], load: Load) -> None:
        super().__init__(earlier, say, load)
        self._asked: Keys = {}  # the descriptor's section, as the input has it

    def translate(self, section: Keys) -> None:
        if self.earlier is None:
            refuse_imported_form(section)
            section.pop("srtab_floor", None)
        # A graph keeps its own type embedding. A run that folded it must do so again when it is restarted.
        if self.earlier is None or not _has_tensorflow_embedding(_fitted(self.earlier.model)):
            fold_type_embedding(section)

    def complete(self, section: Keys) -> Keys:
        earlier = self.earlier
        if earlier and earlier.describes_model:
            section = _taken_from_file(section, earlier)
        elif earlier:
            section = _with_rules_of_graph(section, _fitted(earlier.model))
        spread_scale(section)
        # A file without presets may hold the numbers of atom_ener among its weights, where they would count twice.
        if earlier is None or earlier.model.config.preset_out_bias:
            preset_atom_energies(section)
        self._asked = section_at(section, "descriptor")
        return section

    def settle(self, config: PotentialConfig) -> FittedConfig:
        """In an input, `sel_type` means that all other types are excluded."""
        assert isinstance(config, FittedConfig)
        if config.fitting_net.selected is None:
            return config
        return config.model_copy(update={"atom_exclude_types": sorted(config.unlabelled_types)})

    def adopt(self, wanted: PotentialConfig) -> Fitted:
        earlier = self.earlier
        assert earlier is not None
        assert isinstance(wanted, FittedConfig)
        source = _fitted(earlier.for_types(wanted.type_map))
        config = copy.deepcopy(source.config)
        if earlier.mode == "finetune":
            asked, stored = wanted.fitting_net, config.fitting_net
            earlier.new_head |= asked.type != stored.type or asked.outputs != stored.outputs
            config.atom_exclude_types = wanted.atom_exclude_types
            config.pair_exclude_types = wanted.pair_exclude_types
        if earlier.new_head:
            config.fitting_net = wanted.fitting_net
        earlier.refuse(differences(_with_stored_sel(wanted, source), config))
        rules = getattr(config.descriptor, "tensorflow", None)
        if rules and rules.table_rows and wanted.descriptor.trainable:
            message = f"{earlier.path} is compressed: it has tables in place of embedding nets, and they stay fixed"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

        for key in FREE_KEYS:
            setattr(config, key, getattr(wanted, key))
        _copy_free_keys(wanted.descriptor, config.descriptor)
        _copy_free_keys(wanted.fitting_net, config.fitting_net)
        _copy_atom_energies(wanted.fitting_net, config.fitting_net)
        model = type(source)(config, source.capped, source.min_distance)
        model.descriptor.load_state_dict(source.descriptor.state_dict())
        if not earlier.new_head:
            model.head.load_state_dict(source.head.state_dict())
        if source.handover and wanted.use_srtab:
            refuse_another_table(source.handover.table, wanted.use_srtab, source, earlier)
            model.handover = copy.deepcopy(source.handover)
        return model

    def suit_new(self, config: PotentialConfig, crowds: Crowds) -> FittedConfig:
        assert isinstance(config, FittedConfig)
        descriptor = with_enough_slots(config.descriptor.with_sel(crowds.in_all_frames), crowds.in_a_sample, self.say)
        config = with_lone_atoms_pinned(config.model_copy(update={"descriptor": descriptor}), self._asked, self.say)
        warn_of_jumps(config)
        return config

    def fill(self, model: Potential) -> None:
        handover, file = _fitted(model).handover, _fitted(model).config.use_srtab
        if handover and file:
            handover.table.fill(read_splines(file, model.type_map, model.cutoff, handover.outer))

    def suit_adopted(self, model: Potential, wanted: PotentialConfig, crowds: Crowds) -> Fitted:
        assert self.earlier is not None
        assert isinstance(wanted, FittedConfig)
        restarts = self.earlier.mode == "restart"
        return with_cap_settled(_fitted(model), wanted.descriptor, crowds.in_a_sample, restarts, self.say)

    def finish(self, model: Potential) -> None:
        warn_of_lone_atoms(_fitted(model))
        _fix_untrained(_fitted(model))

    def as_input(self, model: Potential) -> Keys:
        section = super().as_input(model)
        # The `sel` that lifted a cap must do so again, if this input is used in place of the user's.
        keep_larger_sel(self._asked, _fitted(model).config.descriptor, section["descriptor"])
        return section


def _fitted(model: Potential) -> Fitted:
    assert isinstance(model, Fitted)
    return model


def _has_tensorflow_embedding(model: Fitted) -> bool:
    return any(getattr(model.config.descriptor, key, None) is not None for key in ("type_embedding", "tensorflow"))


def _taken_from_file(section: Keys, earlier: Earlier) -> Keys:
    """With --use-pretrain-script, an input keeps its say over training, over a new head, and over lifting a cap."""
    model = _fitted(earlier.for_types(section["type_map"]))
    stored = model.config.model_dump(mode="json")
    merged = stored | section
    merged.pop("type_embedding", None)  # the stored descriptor has it
    for part in PARTS:
        own = section_at(section, part)
        merged[part] = stored[part] | {key: own[key] for key in ("trainable", "use_amp") if key in own}

    own_head = section_at(section, "fitting_net")
    if own_head and (earlier.new_head or (earlier.mode == "finetune" and _gives_another_output(own_head, model))):
        merged["fitting_net"] = own_head
    if model.capped:
        keep_larger_sel(section_at(section, "descriptor"), model.config.descriptor, merged["descriptor"])
    return merged


def _gives_another_output(head: Keys, model: Fitted) -> bool:
    """Keys that the input's `head` leaves out are the model's."""
    asked, stored = HEADS.get(str(head.get("type")), type(model.head)).Config, model.config.fitting_net
    is_alike = issubclass(asked, type(stored)) or isinstance(stored, asked)
    return not is_alike or any(key in head and head[key] != getattr(stored, key) for key in stored.OUTPUT_KEYS)


def _with_rules_of_graph(section: Keys, model: Fitted) -> Keys:
    """The input that a graph was trained from may have options that only TensorFlow's equations allow."""
    descriptor, stored = section.get("descriptor"), model.config.descriptor
    rules = getattr(stored, "tensorflow", None)
    if rules is None or not isinstance(descriptor, dict) or not isinstance(stored, EmbeddingConfig):
        return section
    if DESCRIPTORS.get(str(descriptor.get("type"))) is not type(model.descriptor):
        return section
    descriptor = descriptor | {"tensorflow": {}}
    if isinstance(rules, AttentionRules) and rules.masks_self:
        descriptor.pop("attn_mask", None)
    if stored.rcut_smth == math.nextafter(stored.rcut, 0):  # it has no switch
        descriptor["rcut_smth"] = stored.rcut_smth * (1 - 1e-7)  # below rcut, however that was rounded
    return section | {"descriptor": descriptor}


def _with_stored_sel(wanted: FittedConfig, source: Fitted) -> FittedConfig:
    """Another `sel` is no difference, unless it would tighten a cap. See `with_cap_settled`."""
    own, stored = wanted.descriptor, source.config.descriptor
    if type(own) is not type(stored) or own.sel_cutoffs().keys() != stored.sel_cutoffs().keys():
        return wanted
    if source.capped and not asks_for_more(own, stored):
        return wanted
    return wanted.model_copy(update={"descriptor": with_sel_values(own, sel_of(stored))})


def _copy_free_keys(source: Section, target: Section) -> None:
    for key, value in source:
        if key in FREE_NET_KEYS:
            setattr(target, key, value)
        elif isinstance(value, list) and value and isinstance(value[0], Section):
            for each, other in zip(value, getattr(target, key), strict=True):
                _copy_free_keys(each, other)
        elif isinstance(value, Section) and getattr(target, key) is not None:
            _copy_free_keys(value, getattr(target, key))


def _copy_atom_energies(source: HeadConfig, target: HeadConfig) -> None:
    """The numbers alone: which types have one is part of the equations."""
    if isinstance(source, EnergyConfig) and isinstance(target, EnergyConfig):
        for t, (new, old) in enumerate(zip(source.atom_ener, target.atom_ener, strict=False)):
            if new is not None and old is not None:
                target.atom_ener[t] = new


def _fix_untrained(model: Fitted) -> None:
    head = model.config.fitting_net.trainable
    for descriptor in model.descriptor.modules():
        if isinstance(descriptor, Descriptor) and not getattr(descriptor, "config", model.config.descriptor).trainable:
            descriptor.requires_grad_(False)
    if isinstance(head, list) and model.config.fitting_net.tensorflow and isinstance(model.head.net, MLP):
        layers = model.head.net.stages()
        if len(head) != len(layers):
            raise ValueError(f"model.fitting_net.trainable needs {len(layers)} entries, one for each layer")
        for layer, trainable in zip(layers, head, strict=True):
            layer.requires_grad_(trainable)
    elif not (all(head) if isinstance(head, list) else head):
        model.head.requires_grad_(False)

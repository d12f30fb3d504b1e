"""What the heads of a multi-task model have in common. Each is a whole model, and some of their tensors are one."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..descriptors import DESCRIPTORS
from ..descriptors.base import Descriptor
from ..potential import Potential
from ..potential_config import PotentialConfig
from .fitted.config import FittedConfig
from .fitted.potential import Fitted
from .starter import differences_between

DESCRIPTOR = "descriptor"
FITTING_NET = "fitting_net"
SHARED_IN_FITTING_NET = ("head.net.", "head.parameter_mean", "head.parameter_inverse_std")
OWN_KEYS = ("seed", "default_fparam", "default_chg_spin")  # of a shared section; heads from a file may differ in them

Models = Mapping[str, Potential]  # by the names of the heads


class Reference(NamedTuple):
    entry: str  # of shared_dict
    level: int


class Link(NamedTuple):
    """The head `taker` has weights of the head `owner` in one part."""

    taker: str
    owner: str
    part: str
    level: int


class Sharing:
    def __init__(self, references: Mapping[str, Mapping[str, Reference]]) -> None:
        """Those of each head, by part, in the order of the input."""
        self._references = references
        self.links = [
            Link(name, owner, part, reference.level)
            for name, by_part in references.items()
            for part, reference in by_part.items()
            if part in (DESCRIPTOR, FITTING_NET) and (owner := self.users(name, part)[0]) != name
        ]

    def users(self, name: str, part: str) -> list[str]:
        """The heads that refer to the same entry as this one, itself included. The owner is the first."""
        own = self._references[name].get(part)
        if own is None:
            return [name]
        levels = {
            other: by_part[part].level
            for other, by_part in self._references.items()
            if part in by_part and by_part[part].entry == own.entry
        }
        return sorted(levels, key=levels.__getitem__)

    def holders(self, name: str, part: str) -> list[str]:
        """The heads whose part is wholly this one's, itself included. The owner is the first."""
        if self._level(name, part):
            return [name]
        return [other for other in self.users(name, part) if not self._level(other, part)]

    def _level(self, name: str, part: str) -> int:
        reference = self._references[name].get(part)
        return reference.level if reference else 0

    def check(self, configs: Mapping[str, PotentialConfig]) -> None:
        """What can be refused before the data are read."""
        for name, config in configs.items():
            if isinstance(config, FittedConfig) and self._level(name, DESCRIPTOR):
                kind = DESCRIPTORS[config.descriptor.type]
                if not kind.TYPE_WEIGHTS:
                    raise ValueError(
                        f"model.model_dict.{name}.descriptor has the level 1, which shares the type embedding alone; "
                        f"{kind.NAME} can be shared only at level 0"
                    )
        for link in self.links:
            own, other = configs[link.taker].type_map, configs[link.owner].type_map
            if own != other:
                raise ValueError(
                    f"the heads {link.owner} and {link.taker} share a {link.part} but differ in type_map; "
                    "put one in shared_dict, and refer to it in both"
                )
        _check_same("fitting_net.dim_case_embd", {name: _n_cases(config) for name, config in configs.items()})
        _check_same("data_stat_protect", {name: config.data_stat_protect for name, config in configs.items()})

    def tie(self, models: Models) -> None:
        """Gives each taker the very tensors of the owner. Moving a model to another device would undo that."""
        for link in self.links:
            for name, tensor in _tensors_to_take(link, models).items():
                path, _, attribute = name.rpartition(".")
                setattr(models[link.taker].get_submodule(path), attribute, tensor)

    def twins(self, models: Models) -> Iterator[list[str]]:
        """Groups of heads that nothing but their offsets tells apart."""
        for name in models:
            with_descriptor = self.holders(name, DESCRIPTOR)
            with_both = [each for each in self.holders(name, FITTING_NET) if each in with_descriptor]
            alike = [each for each in with_both if each == name or _have_one_case(models[each], models[name])]
            if len(alike) > 1 and alike[0] == name:
                yield alike


def have_same_weights(link: Link, taker: Potential, owner: Potential) -> bool:
    """In what the link shares."""
    own, other = _shared_tensors(taker, link), _shared_tensors(owner, link)
    return not _misfits(own, other) and all(own[name].equal(other[name]) for name in own)


def check_room_for_cases(configs: Mapping[str, PotentialConfig]) -> None:
    """For new models."""
    for config in configs.values():
        if len(configs) > _n_cases(config) > 0:
            raise ValueError(
                f"fitting_net.dim_case_embd is {_n_cases(config)}, but each of the {len(configs)} heads needs an "
                f"entry of its own; raise it to {len(configs)}"
            )


def number_cases(models: Models) -> None:
    """Gives each new head the one-hot case embedding at the rank of its name."""
    for rank, name in enumerate(sorted(models) if len(models) > 1 else ()):
        model = models[name]
        if isinstance(model, Fitted) and _n_cases(model.config):
            model.head.case_embedding[rank] = 1


def _n_cases(config: PotentialConfig) -> int:
    return config.fitting_net.dim_case_embd if isinstance(config, FittedConfig) else 0


def _have_one_case(model: Potential, other: Potential) -> bool:
    assert isinstance(model, Fitted)
    assert isinstance(other, Fitted)
    return torch.equal(model.head.case_embedding, other.head.case_embedding)


def _check_same(key: str, values: Mapping[str, float]) -> None:
    (first, expected), *others = values.items()
    for name, value in others:
        if value != expected:
            raise ValueError(f"{key} is {expected} in the head {first} and {value} in {name}; give all heads the same")


def _tensors_to_take(link: Link, models: Models) -> dict[str, Tensor]:
    taker, owner = models[link.taker], models[link.owner]
    own, other = _shared_tensors(taker, link), _shared_tensors(owner, link)
    differences = _differences(link, taker, owner) or _misfits(own, other)
    if differences:
        raise ValueError(
            f"the head {link.taker} cannot share the {link.part} of {link.owner}: its {differences[0]}. "
            f"Make them alike, or give it a {link.part} of its own"
        )
    return other


def _differences(link: Link, taker: Potential, owner: Potential) -> list[str]:
    """One entry may still give two sections, as when each is taken from a file."""
    if link.level:
        return []
    own, other = (getattr(model.config, link.part).model_dump() for model in (taker, owner))
    return differences_between(own, other, OWN_KEYS, prefix=link.part)


def _misfits(own: Mapping[str, Tensor], other: Mapping[str, Tensor]) -> list[str]:
    def form(tensor: Tensor | None) -> str:
        return "absent" if tensor is None else f"{list(tensor.shape)} in {str(tensor.dtype).removeprefix('torch.')}"

    forms = {name: (form(own.get(name)), form(other.get(name))) for name in [*own, *other]}
    return [f"weight {name} is {found}, not {needed}" for name, (found, needed) in forms.items() if found != needed]


def _shared_tensors(model: Potential, link: Link) -> dict[str, Tensor]:
    assert isinstance(model, Fitted)
    taken: tuple[str, ...] = SHARED_IN_FITTING_NET
    spared: tuple[str, ...] = ()
    if link.part == DESCRIPTOR and link.level:
        taken = tuple(f"descriptor.{start}" for start in model.descriptor.TYPE_WEIGHTS)
    elif link.part == DESCRIPTOR:
        taken = ("descriptor.",)
        descriptors = {path: each for path, each in model.named_modules() if isinstance(each, Descriptor)}
        spared = tuple(f"{path}.{start}" for path, each in descriptors.items() for start in each.UNSHARED_WEIGHTS)
    tensors = model.state_dict(keep_vars=True)
    return {name: value for name, value in tensors.items() if name.startswith(taken) and not name.startswith(spared)}

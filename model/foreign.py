"""The tensors and settings of a DeePMD-kit model, handed out by name."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from .descriptors.parts.environment import Environment
from .nn.mlp import MLP

# Second names of tensors, tables of compressed models, and constants that follow from the config.
_REDUNDANT = ("._networks.", ".compress_info", ".compress_data", ".type_embd_data", "type_mask", ".econf_tebd")


def foreign_name(module: nn.Module, name: str) -> str:
    """DeePMD-kit's name for a parameter or submodule, from the class's `FOREIGN`. Empty if it adds no level."""
    return getattr(module, "FOREIGN", {}).get(name, "" if isinstance(getattr(module, name), Environment) else name)


def common_row(slots: Any, name: str, is_mean: bool) -> Any:
    """[T, 4] from statistics [T, S, 4], a tensor or an array, which DeePMD-kit repeats for every slot."""
    vector_part = 0 if is_mean else slots[:, :1, 1:2]
    if (slots != slots[:, :1]).any() or (slots[..., 1:] != vector_part).any():
        raise ValueError(f"{name} differs between slots or directions, which dpaot cannot express")
    return slots[:, 0]


class ForeignState:
    """A view below a prefix. It records what was taken, so that no weight can be left out unnoticed."""

    def __init__(self, entries: dict[str, Any], prefix: str = "", taken: set[str] | None = None) -> None:
        self._entries, self._prefix = entries, prefix
        self._taken = set() if taken is None else taken

    def within(self, name: str) -> "ForeignState":
        return ForeignState(self._entries, f"{self._prefix}{name}.", self._taken)

    def get(self, name: str) -> Any:
        return self._entries.get(self._prefix + name)

    def settings(self, *names: str) -> dict[str, Any]:
        """Those of the named attributes that the file has; only frozen files have any."""
        return {name: self.get(name) for name in names if self.get(name) is not None}

    def discard(self, *names: str) -> None:
        self._taken.update(self._prefix + name for name in names)

    def discard_containing(self, *parts: str) -> None:
        self._taken.update(name for name in self._entries if any(part in name for part in parts))

    def take(self, name: str, shape: Sequence[int] | None = None) -> Tensor:
        value = self.get(name)
        if not isinstance(value, Tensor):
            raise ValueError(f"the tensor {self._prefix}{name} is missing")
        if shape is not None and value.shape != tuple(shape):
            raise ValueError(f"{self._prefix}{name} has shape {list(value.shape)}, but the config gives {list(shape)}")
        self.discard(name)
        return value

    def load(self, target: Tensor, name: str) -> None:
        target.detach().copy_(self.take(name, target.shape))

    def load_tree(self, module: nn.Module) -> None:
        """Fills a module and its submodules. In the foreign name of a list of parameters, {} is the position."""
        if isinstance(module, Environment):
            return self.load_environment(module)
        if isinstance(module, MLP):
            return self.load_nets(module)
        for name, parameter in module.named_parameters(recurse=False):
            self.load(parameter, foreign_name(module, name))
        for name, child in module.named_children():
            foreign = foreign_name(module, name)
            if "{}" in foreign:
                for k, parameter in enumerate(child.parameters()):
                    self.load(parameter, foreign.format(k))
            else:
                (self.within(foreign) if foreign else self).load_tree(child)

    def load_nets(self, nets: MLP) -> None:
        for k in range(nets.n_nets):
            for name, parameter in nets.named_parameters():
                self.load(parameter[k], f"networks.{k}.{name}")

    def load_environment(self, environment: Environment) -> None:
        for name, target in (("mean", environment.mean), ("stddev", environment.std)):
            slots = self.take(name)
            if slots.dim() != 3 or not slots.numel() or slots[:, 0].shape != target.shape:
                raise ValueError(f"{self._prefix}{name} has shape {list(slots.shape)}, not [{len(target)}, sel, 4]")
            target.copy_(common_row(slots, self._prefix + name, is_mean=name == "mean"))

    def leftovers(self) -> list[str]:
        return [
            name
            for name, value in self._entries.items()
            if name.startswith(self._prefix)
            and isinstance(value, Tensor)
            and value.numel()
            and name not in self._taken
            and not any(part in name for part in _REDUNDANT)
        ]

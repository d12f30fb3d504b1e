"""Writes docs/input.md from the config classes."""

import json
import typing
from pathlib import Path

from pydantic_core import PydanticUndefined

from dpaot.model.descriptors import DESCRIPTORS
from dpaot.model.descriptors.dpa4.lora import LoraConfig
from dpaot.model.descriptors.dpa4.potential_config import DPA4PotentialConfig
from dpaot.model.descriptors.hybrid import HybridConfig
from dpaot.model.descriptors.parts.type_embedding import TypeNetConfig
from dpaot.model.heads import HEADS
from dpaot.model.potential_config import PotentialConfig
from dpaot.model.potentials.fitted.config import FittedConfig
from dpaot.model.potentials.linear.config import LinearConfig
from dpaot.model.potentials.linear.pairtab import PairTabConfig
from dpaot.model.potentials.spin.keys import SpinKeys
from dpaot.model.potentials.spin.virtual import VirtualSpinConfig
from dpaot.model.schema import Section
from dpaot.model.training.inputs.config import RunOptions, TrainingConfig
from dpaot.model.training.inputs.multitask import MultiTrainingConfig
from dpaot.model.training.step.loss import LOSSES
from dpaot.model.training.step.optimizers import OPTIMIZERS
from dpaot.model.training.step.schedules import SCHEDULES

PAGE = Path(__file__).with_name("input.md")
INTRODUCTION = """# Training input

Generated from the config classes by `make docs`. Keys that start with `_` are comments. Where `type` may be left out,
the first kind listed is the default. [training.md](training.md) explains how a run works.
"""
BY_TYPE = {
    "model.descriptor": {name: kind.Config for name, kind in DESCRIPTORS.items()},
    "model.fitting_net": {name: kind.Config for name, kind in HEADS.items()},
    "learning_rate": SCHEDULES,
    "loss": LOSSES,
    "optimizer": OPTIMIZERS,
}


def _quoted(names: typing.Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(path: str, title: str, section: type[Section], base: type[Section] = Section) -> list[str]:
    """Without the keys that it has from `base`, which has a table of its own."""
    lines, nested = [f"## {title}", "", "| key | default | note |", "|---|---|---|"], []
    for key, field in section.model_fields.items():
        if key == "type" or f"{path}.{key}" in BY_TYPE or key in (*section.IGNORED, *section.UNSUPPORTED):
            continue
        if key in base.model_fields or (section is HybridConfig and key != "list"):
            continue
        notes = [field.description] if field.description else []
        if typing.get_origin(field.annotation) is typing.Literal:
            notes.append(f"One of {_quoted(typing.get_args(field.annotation))}")
        if aliases := [alias for alias, target in section.ALIASES.items() if target == key]:
            notes.append(f"Also spelt {_quoted(aliases)}")
        if key == "validation_data":
            notes.append("As `training_data`")
        elif key in ("type_embedding", "spin"):
            notes.append("See below")
        elif isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            nested += _table(f"{path}.{key}", f"`{path}.{key}`", field.annotation)
            notes.append("See below")
        value = None if key == "spin" else field.default  # it selects the class that requires it
        default = "required" if value is PydanticUndefined else f"`{json.dumps(value)}`"
        lines.append(f"| `{key}` | {default} | {'. '.join(notes)} |")
    for label, keys in (
        ("Accepted, with no effect", section.IGNORED),
        ("Refused unless at their default", section.UNSUPPORTED),
    ):
        lines += ["", f"{label}: {_quoted(keys)}."] * (bool(keys) and base is Section)
    if "preset" in section.UNSUPPORTED and base is Section:
        lines[-1] += " The exception is a [preset of DPA-4C](dpa4c.md)."
    return [*lines, "", *nested]


def render() -> str:
    lines = [INTRODUCTION, *_table("model", "`model`", VirtualSpinConfig)]  # the usual keys, and `spin`
    lines += _table("model", "Further keys of a `model` of type `dpa4`", DPA4PotentialConfig, FittedConfig)
    lines += _table("model.spin", "`model.spin`, for [magnetic models](spin.md)", SpinKeys)
    lines += _table("model.lora", "`model.lora`", LoraConfig)
    lines += _table("model", "Further keys of a `model` of type `linear_ener`", LinearConfig, PotentialConfig)
    lines += _table("model.models", "`model.models` of type `pairtab`", PairTabConfig, PotentialConfig)
    for path, kinds in BY_TYPE.items():
        for section in dict.fromkeys(kinds.values()):
            names = _quoted(name for name, kind in kinds.items() if kind is section)
            lines += _table(path, f"`{path}` of type {names}", section)
    lines += _table("model.type_embedding", "`model.type_embedding`, for `se_e2_a`", TypeNetConfig)
    lines += _table("training", "`training`", TrainingConfig)
    title = "`training` of a [multi-task input](training.md#multi-task-training), in place of the data and `numb_epoch`"
    return "\n".join([*lines, *_table("training", title, MultiTrainingConfig, RunOptions)])


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")

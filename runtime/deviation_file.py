"""The layout of model_devi.out."""

from collections.abc import Sequence
from dataclasses import astuple, fields

import numpy as np

from .frames import Floats
from .result import Deviation


def deviation_table(deviations: Sequence[Deviation], frequency: int, atomic: bool) -> Floats:
    """A row for each frame: its step, the seven figures, and with `atomic` one for each atom."""
    return np.array(
        [np.hstack([k * frequency, *astuple(each)[: None if atomic else -1]]) for k, each in enumerate(deviations)]
    )


def deviation_text(table: Floats, title: str, atomic: bool) -> str:
    """As DeePMD-kit's `dp model-devi` lays it out, which DP-GEN reads."""
    names = [field.name for field in fields(Deviation)][:-1] + ["atm_devi_f(N)"] * atomic
    lines = [f"# {title}", f"# {'step':<10}" + "".join(f"{name:<19}" for name in names)]
    lines += [f"{int(step):12d}" + "".join(f"{value:19.6e}" for value in values) for step, *values in table.tolist()]
    return "\n".join(lines) + "\n"

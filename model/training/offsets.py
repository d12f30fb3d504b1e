"""The offset of each type, by least squares, and the spread of the labels that it leaves."""

from collections.abc import Iterable, Sequence

import numpy as np

from ...runtime.declarations import total_of
from ...runtime.frames import Floats
from ..data import Sample
from ..potential import Potential
from ..potential_config import PotentialConfig

Observation = tuple[Sample, Floats | float]  # with the rows that the model predicts for its atoms, or 0
LEAST_SPREAD = 1e-9  # of the labels' size. Less is rounding: the offsets match the sample exactly


def bias_labels(config: PotentialConfig) -> dict[str, bool]:
    """Those that the offsets are fitted to, and whether each is per atom. Atomic energies are only a convention."""
    rows = config.outputs[0]
    total = total_of(config.outputs, rows)
    outputs = [total] if config.kind in ("energy", "property") else [total, rows]
    return {output.label: output.per_atom for output in outputs if output.label}


def energy_error(observations: Sequence[Observation], shifts: Floats) -> float:
    """The root mean square per atom, with the offsets shifted so; 0 without energies."""
    errors = []
    for sample, predicted in observations:
        if "energy" in sample.labels:
            types = sample.frame.without_virtual().types
            errors.append((np.sum(predicted + shifts[types]) - sample.labels["energy"]) / len(types))
    return float(np.sqrt(np.mean(np.square(errors)))) if errors else 0.0


def presets_of(config: PotentialConfig) -> dict[int, Floats]:
    total = total_of(config.outputs, config.outputs[0])
    output, width = config.kind, total.width
    presets = {}
    for key, values in (config.preset_out_bias or {}).items():
        if key not in (output, total.label):
            raise ValueError(f"model.preset_out_bias has the key '{key}', but the model's output is '{output}'")
        presets = {t: np.ravel(value).astype(np.float64) for t, value in enumerate(values) if value is not None}
    if any(len(value) != width for value in presets.values()):
        raise ValueError(f"model.preset_out_bias needs {width} number(s) for each type that it sets")
    return presets


def fitted_offsets(
    observations: Iterable[Observation], model: Potential, fixed: dict[int, Floats]
) -> tuple[Floats, bool]:
    """[T, width], to be added to the predictions; and whether there was a label. Atomic labels are preferred."""
    labels, n_types, width = bias_labels(model.config), len(model.type_map), model.config.outputs[0].width
    equations = _Equations(model)
    atomic_sum, atomic_count = np.zeros((n_types, width)), np.zeros(n_types)
    for sample, predicted in observations:
        real = sample.frame.types >= 0
        equations.add(sample, predicted)
        for label in filter(labels.__getitem__, labels.keys() & sample.labels.keys()):
            np.add.at(atomic_sum, sample.frame.types[real], sample.labels[label][real] - predicted)
            atomic_count += equations.counts_in(sample)

    bias, free = np.zeros((n_types, width)), np.ones(n_types, dtype=bool)
    for t, value in fixed.items():
        bias[t], free[t] = value, False
    if equations.totals and model.has_one_offset:
        bias[:] = np.mean(equations.totals, axis=0)
    elif equations.totals:
        counts = np.array(equations.counts)
        bias[free] = np.linalg.lstsq(counts * free, np.array(equations.totals) - counts @ bias, rcond=None)[0][free]
    seen = free & (atomic_count > 0)
    bias[seen] = atomic_sum[seen] / atomic_count[seen, None]
    return bias, bool(equations.totals) or bool(atomic_count.any())


def spread_left(samples: Iterable[Sample], model: Potential) -> Floats:
    """[width]: the deviation of what the model's offsets leave of the labels, or 1 if they leave nothing."""
    assert model.offsets is not None
    equations = _Equations(model)
    for sample in samples:
        equations.add(sample, 0.0)
    if not equations.totals:
        return np.ones(model.offsets.shape[1])
    totals = np.array(equations.totals)
    spread = np.std(totals - np.array(equations.counts) @ model.offsets.cpu().numpy(), axis=0)
    return np.where(spread > LEAST_SPREAD * abs(totals).max(axis=0), spread, 1.0)


class _Equations:
    """counts @ offsets = total, for each frame that has the label of the whole."""

    def __init__(self, model: Potential) -> None:
        outputs = model.config.outputs
        self._total = total_of(outputs, outputs[0])
        self._has_one_offset = model.has_one_offset
        self._has_output = model.has_output[: len(model.type_map)].cpu().numpy()
        self.counts: list[Floats] = []
        self.totals: list[Floats] = []

    def counts_in(self, sample: Sample) -> Floats:
        types = sample.frame.types
        counts = np.bincount(types[types >= 0], minlength=len(self._has_output))
        return (counts * self._has_output).astype(np.float64)

    def add(self, sample: Sample, predicted: Floats | float) -> None:
        if self._total.per_atom or self._total.label not in sample.labels:
            return
        counts, label = self.counts_in(sample), sample.labels[str(self._total.label)]
        n_atoms = max(counts.sum(), 1)
        left = (n_atoms * label if self._total.is_mean else label) - np.sum(np.atleast_2d(predicted), axis=0)
        divisor = n_atoms if self._total.is_mean or self._has_one_offset else 1
        self.counts.append(counts / divisor)
        self.totals.append(left / divisor)

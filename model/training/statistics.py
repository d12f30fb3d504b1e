"""What is fitted once from a sample of the data, and never trained."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import torch

from ...runtime.declarations import total_of
from ...runtime.frames import Floats
from ..data import Sample
from ..data.graphs import GraphBuilder
from ..graph.graph import Graph
from ..potential import Potential, PotentialConfig
from .sampler import Dataset

ATOMS_PER_GRAPH = 1000
ENOUGH_ATOMS = 20_000  # of each type, for the statistics of the environment
ANOTHER_ZERO = 0.05  # eV per atom: an error that offsets could remove, and that a new element alone does not explain


def bias_labels(config: PotentialConfig) -> dict[str, bool]:
    """Those that the offsets are fitted to, and whether each is per atom. Atomic energies are only a convention."""
    rows = config.outputs[0]
    total = total_of(config.outputs, rows)
    outputs = [total] if config.kind == "energy" else [total, rows]
    return {output.label: output.per_atom for output in outputs if output.label}


class Statistics:
    """Frames are read again for each pass, so the size of the sample costs no memory."""

    def __init__(self, model: Potential, dataset: Dataset, graphs: GraphBuilder, n_batches: int, seed: int) -> None:
        self._model, self._dataset, self._graphs, self._seed = model, dataset, graphs, seed
        self._labels = bias_labels(model.config)
        self._draws = dataset.for_statistics(n_batches, seed, list(self._labels))

    def _samples(self) -> Iterator[Sample]:
        return (sample for draw in self._draws for sample in self._dataset.samples(draw))

    def _chunks(self) -> Iterator[list[Sample]]:
        """The sample in random order, less the frames all of whose elements have been seen often enough."""
        chunk: list[Sample] = []
        seen = np.zeros(len(self._model.type_map), dtype=np.int64)
        frames = [entry for draw in self._draws for entry in draw]
        for s, k in np.random.default_rng(self._seed).permutation(frames).tolist():
            types = self._dataset.systems[s].types(k)
            counts = np.bincount(types[types >= 0], minlength=len(seen))
            if (seen[counts > 0] >= ENOUGH_ATOMS).all():
                continue
            if chunk and len(types) + sum(len(sample.frame.types) for sample in chunk) > ATOMS_PER_GRAPH:
                yield chunk
                chunk = []
            chunk.append(self._dataset.systems[s].sample(k))
            seen += counts
        if chunk:
            yield chunk

    def __iter__(self) -> Iterator[Graph]:
        return (Graph(self._model.prepare(*self._graphs(chunk).edges)[0]) for chunk in self._chunks())

    def fit_inputs(self, weight: float = 1.0, others: Sequence[tuple["Statistics", float]] = ()) -> None:
        """`others` are those of the heads that share the fitting net. Each row counts with the weight of its head."""
        config = self._model.config
        if not config.inputs:
            return
        pool = [(self, weight), *others]
        spreads = [_spread([(each._rows_of(name), w) for each, w in pool]) for name in self._input_names]
        mean, deviation = (np.concatenate(columns) for columns in zip(*spreads, strict=True))
        deviation = deviation.clip(min=config.data_stat_protect)
        self._model.fit_inputs(torch.from_numpy(mean), torch.from_numpy(deviation))

    @property
    def _input_names(self) -> list[str]:
        return [each.name for each in self._model.config.inputs]

    def _rows_of(self, name: str) -> Floats | None:
        """[frames or atoms, width]; None if the model has no such input."""
        if name not in self._input_names:
            return None
        return np.vstack([sample.frame.without_virtual().inputs[name] for sample in self._samples()])

    def fit_bias(self, residual: bool) -> bool:
        """Fits the offset of each type to the labels, or with `residual` shifts it by the model's error.

        Returns False if the sample has no label to fit it to.
        """
        model = self._model
        if model.offsets is None:
            return False
        current = model.offsets.cpu().numpy()
        presets = _presets(model.config)
        fixed = {t: value - current[t] if residual else value for t, value in presets.items()}
        observations = self._with_predictions() if residual else ((sample, 0.0) for sample in self._samples())
        fitted, found = _solve(observations, self._labels, model.has_output.cpu().numpy(), current.shape[1], fixed)
        model.offsets.copy_(torch.from_numpy(fitted + current if residual else fitted))
        return found

    def fit_added_bias(self, added: Sequence[int], may_move_others: bool) -> bool:
        """Shifts the offsets of these types by the model's error. Returns whether the others had to move too."""
        model = self._model
        assert model.offsets is not None
        current, has_output = model.offsets.cpu().numpy(), model.has_output.cpu().numpy()
        presets = {t: value - current[t] for t, value in _presets(model.config).items()}
        others = {t: 0 * row for t, row in enumerate(current) if t not in added}
        observations = list(self._with_predictions())
        of_added, _ = _solve(observations, self._labels, has_output, current.shape[1], others | presets)
        of_all, _ = _solve(observations, self._labels, has_output, current.shape[1], presets)
        gain = _energy_error(observations, of_added) - _energy_error(observations, of_all)
        moves_others = may_move_others and gain > ANOTHER_ZERO
        model.offsets.copy_(torch.from_numpy(current + (of_all if moves_others else of_added)))
        return moves_others

    def _with_predictions(self) -> Iterator[tuple[Sample, Floats | float]]:
        for sample in self._samples():
            if any(label in sample.labels for label in self._labels):
                with torch.no_grad():
                    rows = self._model(Graph(self._model.prepare(*self._graphs([sample]).edges)[0]))
                yield sample, rows[self._model.config.outputs[0].name].cpu().numpy()


class Pooled:
    """The graphs of several heads' samples, one after the other. They can be walked more than once."""

    def __init__(self, samples: Sequence[Statistics]) -> None:
        self._samples = samples

    def __iter__(self) -> Iterator[Graph]:
        return (graph for sample in self._samples for graph in sample)


def _spread(weighted: Sequence[tuple[Floats | None, float]]) -> tuple[Floats, Floats]:
    """The mean and the deviation of each column, over tables whose rows count with the table's weight."""
    tables = [(rows, weight) for rows, weight in weighted if rows is not None]
    values = np.vstack([rows for rows, _ in tables])
    weights = np.concatenate([np.full(len(rows), weight) for rows, weight in tables])
    weights = weights if weights.any() else np.ones_like(weights)  # of heads that are never drawn
    mean = np.average(values, axis=0, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))


def _energy_error(observations: Sequence[tuple[Sample, Floats | float]], shifts: Floats) -> float:
    """The root mean square per atom, with the offsets shifted so; 0 without energies."""
    errors = []
    for sample, predicted in observations:
        if "energy" in sample.labels:
            types = sample.frame.without_virtual().types
            errors.append((np.sum(predicted + shifts[types]) - sample.labels["energy"]) / len(types))
    return float(np.sqrt(np.mean(np.square(errors)))) if errors else 0.0


def _presets(config: PotentialConfig) -> dict[int, Floats]:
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


def _solve(
    observations: Iterable[tuple[Sample, Floats | float]],
    labels: Mapping[str, bool],  # see `bias_labels`
    has_output: np.ndarray,
    width: int,
    fixed: dict[int, Floats],
) -> tuple[Floats, bool]:
    """[T, width] from samples and their predicted rows. Atomic labels are preferred to global ones."""
    n_types = len(has_output)
    compositions, totals = [], []
    atomic_sum, atomic_count = np.zeros((n_types, width)), np.zeros(n_types)
    for sample, predicted in observations:
        real = sample.frame.types >= 0
        types = sample.frame.types[real]
        counts = np.bincount(types, minlength=n_types) * has_output
        for label in labels.keys() & sample.labels.keys():
            if labels[label]:
                np.add.at(atomic_sum, types, sample.labels[label][real] - predicted)
                atomic_count += counts
            else:
                compositions.append(counts)
                totals.append(sample.labels[label] - np.sum(np.atleast_2d(predicted), axis=0))

    bias, free = np.zeros((n_types, width)), np.ones(n_types, dtype=bool)
    for t, value in fixed.items():
        bias[t], free[t] = value, False
    if totals:
        counts = np.array(compositions, dtype=np.float64)
        bias[free] = np.linalg.lstsq(counts * free, np.array(totals) - counts @ bias, rcond=None)[0][free]
    seen = free & (atomic_count > 0)
    bias[seen] = atomic_sum[seen] / atomic_count[seen, None]
    return bias, bool(totals) or bool(atomic_count.any())

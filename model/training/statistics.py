"""What is fitted once from a sample of the data, and never trained."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ...runtime.frames import Floats
from ..data import Sample
from ..data.graphs import GraphBuilder
from ..graph.graph import Graph
from ..potential import Potential
from .offsets import Observation, bias_labels, energy_error, fitted_offsets, presets_of, spread_left
from .sampler import Dataset

ATOMS_PER_GRAPH = 1000
ENOUGH_ATOMS = 20_000  # of each type, for the statistics of the environment
ANOTHER_ZERO = 0.05  # eV per atom: an error that offsets could remove, and that a new element alone does not explain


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

    def fit_inputs(self, weight: float, others: Sequence[tuple["Statistics", float]]) -> None:
        """`others` are those of the heads that share the fitting net. Each row counts with the weight of its head."""
        config = self._model.config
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
        values = [sample.frame.without_virtual().inputs[name] for sample in self._samples()]
        of_partners = [0 * rows for rows in values if self._model.partners and rows.ndim == 2]  # as in DeePMD-kit
        return np.vstack(values + of_partners)

    def fit_bias(self, residual: bool) -> bool:
        """Fits the offset of each type to the labels, or with `residual` shifts it by the model's error.

        Returns False if the sample has no label to fit it to.
        """
        model = self._model
        if model.offsets is None:
            return False
        current = model.offsets.cpu().numpy()
        presets = presets_of(model.config)
        fixed = {t: value - current[t] if residual else value for t, value in presets.items()}
        observations = self._with_predictions() if residual else ((sample, 0.0) for sample in self._samples())
        fitted, found = fitted_offsets(observations, model, fixed)
        model.offsets.copy_(torch.from_numpy(fitted + current if residual else fitted))
        return found

    def fit_scales(self) -> None:
        """For a new net, once the offsets are fitted."""
        if (scales := self._model.scales) is not None:
            scales[:] = torch.from_numpy(spread_left(self._samples(), self._model)).to(scales)

    def fit_added_bias(self, added: Sequence[int], may_move_others: bool) -> bool:
        """Shifts the offsets of these types by the model's error. Returns whether the others had to move too."""
        model = self._model
        assert model.offsets is not None
        current = model.offsets.cpu().numpy()
        presets = {t: value - current[t] for t, value in presets_of(model.config).items()}
        others = {t: 0 * row for t, row in enumerate(current) if t not in added}
        observations = list(self._with_predictions())
        of_added, _ = fitted_offsets(observations, model, others | presets)
        of_all, _ = fitted_offsets(observations, model, presets)
        if model.has_one_offset:  # which an added type has been given already
            of_added = np.zeros_like(current)
        gain = energy_error(observations, of_added) - energy_error(observations, of_all)
        moves_others = may_move_others and (gain > ANOTHER_ZERO or model.config.kind in ("property", "dos"))
        model.offsets.copy_(torch.from_numpy(current + (of_all if moves_others else of_added)))
        return moves_others

    def _with_predictions(self) -> Iterator[Observation]:
        for sample in self._samples():
            if any(label in sample.labels for label in self._labels):
                batch = self._graphs([sample])
                with torch.no_grad():
                    rows = self._model(Graph(self._model.prepare(*batch.edges)[0]))
                yield sample, rows[self._model.config.outputs[0].name][: len(batch.frame)].cpu().numpy()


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

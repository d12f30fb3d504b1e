"""Fits a grade: the spread of each element's features, and the scale at which 1% of held-out atoms pass 1."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ...runtime.backends.torch_settings import own_settings
from ...runtime.frames import Floats
from ...runtime.neighbors.edges import Indices, edges_of
from ..graph.graph import Graph
from ..potential import Potential
from .grade import UNKNOWN, Grade, weights_digest
from .sample import Choice

WIDEST = 64  # wider features are projected onto so many random directions, which keeps nearly all that matters
RESOLUTION = 1e-5  # of the features' size. Directions in which they spread less count as if they spread so much
FOLDS = 5
SHARE_WITHIN = 0.99
ATOMS_AT_ONCE = 256


class _Atoms(NamedTuple):
    features: Floats  # [n, K], projected
    types: Indices  # [n]
    frames: Indices  # [n]


def is_gradable(model: Potential) -> bool:
    return model.config.kind == "energy" and model.has_features


def check_gradable(model: Potential) -> None:
    if model.config.kind != "energy":
        raise ValueError(f"an extrapolation grade is for energy models, and this is a {model.config.kind} model")
    if model.partners:
        raise ValueError("a spin model with virtual atoms has no extrapolation grade; use a committee")
    if not model.has_features:
        raise ValueError(f"a model of the type {model.config.type} has no features to fit an extrapolation grade to")


def fitted_grade(model: Potential, choices: Iterable[Choice]) -> Grade:
    """For the weights as they are now."""
    check_gradable(model)
    with own_settings(model.has_output.device, torch.get_num_threads()), torch.no_grad():
        projections, atoms = _projected(model, choices)
    if not np.isfinite(atoms.features).all():
        raise ValueError("the model's features are not finite on the data; look for atoms that are far too close")

    known = np.unique(atoms.types)
    entry_of_type = np.full(len(model.type_map), UNKNOWN)
    entry_of_type[known] = np.arange(len(known))
    fits = [_calibrated(atoms.features[atoms.types == t], atoms.frames[atoms.types == t]) for t in known]
    mean, whitening = (np.array(arrays, dtype=np.float32) for arrays in zip(*fits, strict=True))
    return Grade(projections, entry_of_type, mean, whitening, len(atoms.types), weights_digest(model))


def _projected(model: Potential, choices: Iterable[Choice]) -> tuple[tuple[NDArray[np.float32], ...], _Atoms]:
    projections: tuple[NDArray[np.float32], ...] = ()
    rows, types = [], []
    for batch in _in_batches(choices):
        features = _features_of(model, batch)
        projections = projections or tuple(map(_projection_for, features))
        rows.append(np.hstack([own @ matrix for own, matrix in zip(features, projections, strict=True)]))
        types += [frame.types[atoms] for frame, atoms in batch]
    if not rows:
        raise ValueError("the data have no atom to fit the extrapolation grade to")
    frames = np.repeat(np.arange(len(types)), [len(each) for each in types])
    return projections, _Atoms(np.vstack(rows), np.concatenate(types), frames)


def _in_batches(choices: Iterable[Choice]) -> Iterator[list[Choice]]:
    batch: list[Choice] = []
    for choice in choices:
        if batch and sum(len(each.frame.types) for each in (*batch, choice)) > ATOMS_AT_ONCE:
            yield batch
            batch = []
        batch.append(choice)
    if batch:
        yield batch


def _features_of(model: Potential, batch: list[Choice]) -> list[Floats]:
    """Of the chosen atoms."""
    frames = [each.frame for each in batch]
    starts = np.cumsum([0, *(len(frame.types) for frame in frames[:-1])])
    atoms = np.concatenate([start + each.atoms for start, each in zip(starts, batch, strict=True)])
    inputs, _ = model.prepare(*edges_of(frames, model.cutoff, model.has_output.device))
    return [each.double().cpu().numpy()[atoms] for each in model.graded_features(Graph(inputs, model.halo_width))]


def _projection_for(features: Floats) -> NDArray[np.float32]:
    """[width, at most WIDEST]. It gives rows like these a length of about 1, so that all features count alike."""
    width = features.shape[1]
    matrix = np.eye(width) if width <= WIDEST else np.random.default_rng(0).normal(size=(width, WIDEST))
    return (matrix / _size_of(features @ matrix)).astype(np.float32)


def _size_of(rows: Floats) -> float:
    """Their root mean square length; 1 if they are all zero."""
    return float(np.sqrt(np.square(rows).sum(1).mean())) or 1.0


def _calibrated(x: Floats, frames: Indices) -> tuple[Floats, Floats]:
    """The mean and the whitening of one element's features [n, K].

    The atoms of a frame resemble each other, so whole frames are held out where there are several.
    """
    groups = np.unique(frames, return_inverse=True)[1]
    folds = (groups if groups.any() else np.arange(len(x))) % FOLDS
    distances = []
    for fold in np.unique(folds) if folds.any() else ():
        mean, whitening = _spread_of(x[folds != fold])
        distances.append(np.linalg.norm((x[folds == fold] - mean) @ whitening, axis=1))
    scale = np.quantile(np.concatenate(distances), SHARE_WITHIN, method="higher") if distances else 0.0
    mean, whitening = _spread_of(x)
    return mean, whitening / max(scale, 1.0)  # where all atoms are alike, their rounding must not set the scale


def _spread_of(x: Floats) -> tuple[Floats, Floats]:
    """The mean, and the matrix that turns differences from it into standard deviations."""
    mean = x.mean(0)
    variances, directions = np.linalg.eigh((x - mean).T @ (x - mean) / len(x))
    return mean, directions / np.sqrt(variances.clip(min=0) + (RESOLUTION * _size_of(x)) ** 2)

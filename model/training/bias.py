"""Changes the offset of each type in a trained model."""

import math
import sys
from collections.abc import Sequence

import torch

from ..data import Request, open_systems
from ..data.graphs import GraphBuilder
from ..data.partners import graphs_for
from ..potential import Potential
from .inputs.config import DataConfig
from .offsets import bias_labels
from .sampler import Dataset
from .statistics import Statistics


def offsets_of(model: Potential) -> torch.Tensor:
    if model.offsets is None:
        raise ValueError(f"a model of the type {model.config.type} has no offsets to change")
    return model.offsets


def set_bias(model: Potential, values: Sequence[float]) -> None:
    bias = offsets_of(model)
    if len(values) != bias.numel() or not all(map(math.isfinite, values)):
        raise ValueError(f"give {bias.numel()} finite values, {bias.shape[1]} for each of {', '.join(model.type_map)}")
    bias.copy_(torch.tensor(values, dtype=torch.float64).view_as(bias))


def refit_bias(model: Potential, paths: Sequence[str], n_frames: int, residual: bool) -> None:
    """Uses `n_frames` of each system, or all for 0. See `Statistics.fit_bias`."""
    labels = list(bias_labels(model.config))
    config = DataConfig(systems=list(paths), batch_size=1)
    dataset = Dataset(open_systems(paths, Request.of(model.config, labels)), config, "data")
    graphs = graphs_for(model, GraphBuilder("vesin", model.cutoff, torch.device("cpu")))
    if not Statistics(model, dataset, graphs, n_frames or sys.maxsize, seed=0).fit_bias(residual):
        raise ValueError(f"the data have no {' or '.join(labels)} label to fit the offsets to")

"""The Hessians of a batch, as rows [N, 3 x 3 K] for frames of up to K atoms."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from .....runtime.declarations import HESSIAN
from ....data import Sample
from .base import Tensors, Term


class HessianTerm(Term):
    """The mean over the frames of each one's own mean."""

    def mask(self, targets: Tensors) -> Tensor:
        return targets["in_hessian"]

    def count(self, targets: Tensors) -> Tensor:
        return targets["has_hessian"].sum()

    def entries_in_frame(self, targets: Tensors) -> Tensor:
        """[N, 1]"""
        return (3 * targets["n_unmasked"][targets["frame"]]).square()


def takes_hessians(terms: Sequence[Term]) -> bool:
    return any(isinstance(term, HessianTerm) for term in terms)


def hessian_targets(samples: Sequence[Sample], has_output: Tensor) -> dict[str, Tensor]:
    """The labels, where they count, and each atom's `place` in its frame: -1 if that has no label."""
    sizes = [int((sample.frame.types >= 0).sum()) for sample in samples]
    has_label = [HESSIAN.name in sample.labels for sample in samples]
    n_places = max([1, *(size for size, has in zip(sizes, has_label, strict=True) if has)])
    labels = np.zeros((sum(sizes), 3, n_places, 3))
    counted, place = np.zeros_like(labels), np.full(sum(sizes), -1)

    for sample, n, end in zip(samples, sizes, np.cumsum(sizes), strict=True):
        if HESSIAN.name not in sample.labels:
            continue
        real, own = sample.frame.types >= 0, slice(end - n, end)
        unmasked = has_output.cpu().numpy()[sample.frame.types[real]]
        labels[own, :, :n] = sample.labels[HESSIAN.name].reshape(len(real), 3, len(real), 3)[real][:, :, real]
        counted[own, :, :n] = np.outer(unmasked, unmasked)[:, None, :, None]
        place[own] = range(n)

    arrays = {
        "hessian": labels.reshape(len(place), -1),
        "in_hessian": counted.reshape(len(place), -1),
        "has_hessian": np.array(has_label, dtype=np.float64)[:, None],
        "place": place,
    }
    return {name: torch.from_numpy(array).to(has_output.device) for name, array in arrays.items()}

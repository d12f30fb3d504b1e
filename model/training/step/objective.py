"""From samples to the sums of the loss, and their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ....runtime import forces
from ....runtime.neighbors.edges import Batch
from ...data import Sample
from ...data.system import LABELS, TOTAL_LABEL
from ...potentials.fitted.potential import Model
from .loss import LossConfig, Term


@dataclass(frozen=True)
class Example:
    """A batch as tensors. The keys, and their order, are the same for every batch of a run."""

    inputs: dict[str, Tensor]  # from `prepare`
    targets: dict[str, Tensor]
    counts: Tensor  # [terms]
    warning: str


class Objective(nn.Module):
    def __init__(self, model: Model, loss: LossConfig, terms: list[Term], amp: bool = False) -> None:
        super().__init__()
        self.model, self.loss, self.terms, self.amp = model, loss, terms, amp
        self.labels = sorted({label for term in terms for label in term.labels} | set(loss.weight_labels))

    def example(self, samples: Sequence[Sample], batch: Batch) -> Example:
        inputs, warning = self.model.prepare(*batch.inputs)
        unmasked = self.model.has_output[batch.types, None].double()
        n_unmasked = forces.sum_into(unmasked, batch.frame, len(samples)).clamp(min=1)
        targets = {"frame": batch.frame, "unmasked": unmasked, "n_unmasked": n_unmasked}
        for name in self.labels:
            absent = float(name in self.loss.weight_labels)
            arrays = {
                name: np.concatenate([_rows(sample, name, absent) for sample in samples]),
                f"has_{name}": np.array([[name in sample.labels] for sample in samples], dtype=np.float64),
            }
            targets |= {key: torch.from_numpy(array).to(batch.vec.device) for key, array in arrays.items()}
        return Example(inputs, targets, torch.stack([term.count(targets) for term in self.terms]), warning)

    def forward(self, inputs: dict[str, Tensor], targets: dict[str, Tensor], for_training: bool = True) -> Tensor:
        """[terms, 2]; see `LossConfig.sums`."""
        with torch.autocast(inputs["vec"].device.type, torch.bfloat16, enabled=self.amp and for_training):
            values, *gradient = self.model.program(inputs, for_training)
        frame, n_frames = targets["frame"], targets["n_unmasked"].shape[0]
        label = TOTAL_LABEL[self.model.head.OUTPUT]
        rows = values[:, None] if gradient else values
        predictions = {
            label: forces.sum_into(rows, frame, n_frames),
            "atom_ener" if gradient else f"atomic_{label}": rows,
        }
        if "force" in self.labels:
            predictions["force"] = forces.forces(gradient[0], inputs["center"], inputs["neighbor"], frame.shape[0])
        if "virial" in self.labels:
            by_atom = forces.atom_virials(gradient[0], inputs["vec"], inputs["neighbor"], frame.shape[0])
            predictions["virial"] = forces.sum_into(by_atom.flatten(1), frame, n_frames)
        return self.loss.sums(self.terms, predictions, targets)

    def gradients(self, example: Example, coefficients: Tensor) -> tuple[Tensor, Sequence[Tensor | None]]:
        """The sums, and the gradient of the loss for each trainable parameter; None where it has no effect."""
        sums = self(example.inputs, example.targets)
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return sums.detach(), torch.autograd.grad((coefficients * sums[:, 0]).sum(), trainable, allow_unused=True)


def _rows(sample: Sample, name: str, absent: float) -> np.ndarray:
    per_atom, width = LABELS[name]
    real = sample.frame.types >= 0
    if name not in sample.labels:
        return np.full((int(real.sum()) if per_atom else 1, width), absent)
    return sample.labels[name][real] if per_atom else sample.labels[name][None]

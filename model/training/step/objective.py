"""From samples to the sums of the loss, and their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ....runtime import forces
from ....runtime.declarations import Output
from ....runtime.neighbors.edges import Batch
from ...data import Sample
from ...data.system import Layout, label_layouts
from ...potential import Potential
from .loss import LossConfig, Term


@dataclass(frozen=True)
class Example:
    """A batch as tensors. The keys, and their order, are the same for every batch of a run."""

    inputs: dict[str, Tensor]  # from `prepare`
    targets: dict[str, Tensor]
    counts: Tensor  # [terms]
    warning: str


class Objective(nn.Module):
    def __init__(self, model: Potential, loss: LossConfig, terms: list[Term], amp: bool = False) -> None:
        super().__init__()
        self.model, self.loss, self.terms, self.amp = model, loss, terms, amp
        self.labels = sorted({label for term in terms for label in term.labels} | set(loss.weight_labels))
        self._layouts = label_layouts(model.config.outputs)
        self._returned = model.info.returned

    def example(self, samples: Sequence[Sample], batch: Batch) -> Example:
        inputs, warning = self.model.prepare(*batch.edges)
        unmasked = self.model.has_output[batch.edges.types, None].double()
        n_unmasked = forces.sum_into(unmasked, batch.frame, len(samples)).clamp(min=1)
        targets = {"frame": batch.frame, "unmasked": unmasked, "n_unmasked": n_unmasked}
        for name in self.labels:
            absent = float(name in self.loss.weight_labels)
            arrays = {
                name: np.concatenate([_rows(sample, name, self._layouts[name], absent) for sample in samples]),
                f"has_{name}": np.array([[name in sample.labels] for sample in samples], dtype=np.float64),
            }
            targets |= {key: torch.from_numpy(array).to(batch.edges.vec.device) for key, array in arrays.items()}
        return Example(inputs, targets, torch.stack([term.count(targets) for term in self.terms]), warning)

    def forward(self, inputs: dict[str, Tensor], targets: dict[str, Tensor], for_training: bool = True) -> Tensor:
        """[terms, 2]; see `LossConfig.sums`."""
        with torch.autocast(inputs["vec"].device.type, torch.bfloat16, enabled=self.amp and for_training):
            returned = dict(zip(self._returned, self.model.program(inputs, for_training), strict=True))
        outputs = {term.label: term.output for term in self.terms}
        predictions = {label: _predicted(output, returned, inputs, targets) for label, output in outputs.items()}
        return self.loss.sums(self.terms, predictions, targets)

    def gradients(self, example: Example, coefficients: Tensor) -> tuple[Tensor, Sequence[Tensor | None]]:
        """The sums, and the gradient of the loss for each trainable parameter; None where it has no effect."""
        sums = self(example.inputs, example.targets)
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return sums.detach(), torch.autograd.grad((coefficients * sums[:, 0]).sum(), trainable, allow_unused=True)


def _predicted(
    output: Output, returned: dict[str, Tensor], inputs: dict[str, Tensor], targets: dict[str, Tensor]
) -> Tensor:
    """[N, width] or [F, width], from what the model's program returns."""
    frame = targets["frame"]
    n_atoms, n_frames = frame.shape[0], targets["n_unmasked"].shape[0]
    if output.by == "positions":
        rows = forces.forces(returned["gradient"], inputs["center"], inputs["neighbor"], n_atoms)
    elif output.by == "strain":
        rows = forces.atom_virials(returned["gradient"], inputs["vec"], inputs["neighbor"], n_atoms)
    else:
        rows = returned[output.sum_of or output.name]
    rows = rows.reshape(n_atoms, output.width)
    return rows if output.per_atom else forces.sum_into(rows, frame, n_frames)


def _rows(sample: Sample, name: str, layout: Layout, absent: float) -> np.ndarray:
    per_atom, width = layout
    real = sample.frame.types >= 0
    if name not in sample.labels:
        return np.full((int(real.sum()) if per_atom else 1, width), absent)
    return sample.labels[name][real] if per_atom else sample.labels[name][None]

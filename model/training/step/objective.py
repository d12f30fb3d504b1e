"""From samples to the sums of the loss, and their gradients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from ....runtime import forces
from ....runtime.declarations import HESSIAN, Output
from ....runtime.hessian import hessian_rows
from ....runtime.neighbors.edges import Batch
from ...data import Sample
from ...data.partners import PointBatch
from ...data.system import Layout, label_layouts
from ...potential import Potential
from .loss import LossConfig, Term, takes_hessians
from .loss.hessian import hessian_targets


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
        self.takes_hessians = takes_hessians(terms)
        self._layouts = label_layouts(model.config.outputs)
        self._returned = model.info.returned

    def example(self, samples: Sequence[Sample], batch: Batch) -> Example:
        inputs, warning = self.model.prepare(*batch.edges)
        types = batch.edges.types[: len(batch.frame)]
        unmasked = self.model.has_output[types, None].double()
        n_unmasked = forces.sum_into(unmasked, batch.frame, len(samples)).clamp(min=1)
        targets = {"frame": batch.frame, "unmasked": unmasked, "n_unmasked": n_unmasked}
        for term in self.terms:
            if term.output.per_atom and term.output.types is not None:
                targets[f"in_{term.label}"] = torch.isin(types, types.new_tensor(term.output.types))[:, None].double()
        if isinstance(batch, PointBatch):
            targets |= {"atom_of_point": batch.atom, "point_scale": batch.scale, "point_shift": batch.shift}
            targets["atom_of_center"] = batch.atom[: len(batch.edges.parameters)]
        if self.model.scales is not None:
            targets["out_std"] = self.model.scales[0]
        for name in self.labels:
            if name == HESSIAN.label:
                targets |= hessian_targets(samples, self.model.has_output)
                continue
            absent = float(name in self.loss.weight_labels)
            arrays = {
                name: np.concatenate([_rows(sample, name, self._layouts[name], absent) for sample in samples]),
                f"has_{name}": np.array([[name in sample.labels] for sample in samples], dtype=np.float64),
            }
            targets |= {key: torch.from_numpy(array).to(batch.edges.vec.device) for key, array in arrays.items()}
        return Example(inputs, targets, torch.stack([term.count(targets) for term in self.terms]), warning)

    def forward(self, inputs: dict[str, Tensor], targets: dict[str, Tensor], for_training: bool = True) -> Tensor:
        """[terms, 2]; see `LossConfig.sums`."""
        if self.takes_hessians:
            inputs = inputs | {"vec": inputs["vec"].detach().requires_grad_()}
        with torch.autocast(inputs["vec"].device.type, torch.bfloat16, enabled=self.amp and for_training):
            rows = self.model.program(inputs, for_training or self.takes_hessians)
        returned = dict(zip(self._returned, rows, strict=True))
        if self.takes_hessians:
            returned[HESSIAN.name] = hessian_rows(returned["gradient"], inputs, targets["place"], for_training)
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
    frame, n_unmasked = targets["frame"], targets["n_unmasked"]
    if "atom_of_point" in targets:
        rows = _folded(output, returned, inputs, targets)
    else:
        rows = _rows_of_points(output, returned, inputs, frame.shape[0])
    if output.per_atom:
        return rows
    total = forces.sum_into(rows, frame, n_unmasked.shape[0])
    return total / n_unmasked if output.is_mean else total


def _rows_of_points(output: Output, returned: dict[str, Tensor], inputs: dict[str, Tensor], n_points: int) -> Tensor:
    if output.by in ("positions", "partners"):
        return forces.forces(returned["gradient"], inputs["center"], inputs["neighbor"], n_points)
    if output.by == "strain":
        return forces.atom_virials(returned["gradient"], inputs["vec"], inputs["neighbor"], n_points).flatten(1)
    rows = returned[output.sum_of or output.name]
    return rows[:, None] if rows.dim() == 1 else rows.flatten(1)


def _folded(
    output: Output, returned: dict[str, Tensor], inputs: dict[str, Tensor], targets: dict[str, Tensor]
) -> Tensor:
    """[N, width], with what falls on partners given to their atoms."""
    n_atoms, n_points = targets["frame"].shape[0], targets["atom_of_point"].shape[0]
    rows = _rows_of_points(output, returned, inputs, n_points)
    if output.by == "partners":
        rows = targets["point_scale"] * rows
    if output.by == "strain":  # a strain leaves the spins as they are
        force = forces.forces(returned["gradient"], inputs["center"], inputs["neighbor"], n_points)
        rows = rows - (force[:, :, None] * targets["point_shift"][:, None]).flatten(1)
    return forces.sum_into(rows, targets["atom_of_point" if output.by else "atom_of_center"], n_atoms)


def _rows(sample: Sample, name: str, layout: Layout, absent: float) -> np.ndarray:
    per_atom, width = layout
    real = sample.frame.types >= 0
    if name not in sample.labels:
        return np.full((int(real.sum()) if per_atom else 1, width), absent)
    return sample.labels[name][real] if per_atom else sample.labels[name][None]

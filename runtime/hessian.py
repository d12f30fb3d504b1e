"""The second derivatives of an energy by the positions, from autograd on the eager model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from .backends.torch_settings import own_settings
from .forces import forces
from .frames import Floats, Frame, naming_frame
from .info import ModelInfo
from .neighbors.edges import edges_of

MOST_ATOMS = 2000  # the matrix then takes 290 MB


def check_has_hessian(info: ModelInfo) -> None:
    if info.kind != "energy":
        raise ValueError(f"a Hessian is that of an energy, and this is a {info.kind} model")
    if info.partners:
        raise ValueError("a spin model with virtual atoms gives no Hessian; take differences of its forces")


def hessian_rows(gradient: Tensor, inputs: dict[str, Tensor], place: Tensor, for_training: bool = False) -> Tensor:
    """[N, 3, 3 K] for frames of up to K atoms, from dU/dvec with its graph. `place` [N] counts within each frame.

    It is -1 in a frame that needs none. A column is one more backward pass, which all frames share.
    """
    vec, center, neighbor = inputs["vec"], inputs["center"], inputs["neighbor"]
    n_atoms, n_places = len(place), max(int(place.max()) + 1, 1)
    if not gradient.requires_grad:
        return vec.new_zeros(n_atoms, 3, 3 * n_places)
    with torch.enable_grad():
        force = forces(gradient, center, neighbor, n_atoms)
    columns = []
    for k in range(n_places):
        for axis in torch.eye(3).to(vec):
            chosen = (place == k)[:, None] * axis
            (slope,) = torch.autograd.grad(force, vec, chosen, retain_graph=True, create_graph=for_training)
            columns.append(forces(slope, center, neighbor, n_atoms))
    return torch.stack(columns, dim=2)


class Hessians:
    """Takes over a model from `dpaot.model.load`, and runs it in float64."""

    def __init__(self, model: Any, device: str) -> None:
        check_has_hessian(model.info)
        self._device = torch.device(device)
        self._model = model.in_precision("float64").to(self._device).requires_grad_(False)

    def of_frames(self, frames: list[Frame], threads: int) -> list[Floats]:
        """[3 N, 3 N] for each, with zeros for padding."""
        found = []
        with own_settings(self._device, threads):
            for k, frame in enumerate(frames):
                with naming_frame(k, frames):
                    found.append(self._of_frame(frame.on_host()))
        return found

    def _of_frame(self, frame: Frame) -> Floats:
        if len(frame.types) > MOST_ATOMS:
            raise ValueError(f"a Hessian may have {MOST_ATOMS} atoms, not {len(frame.types)}; take a smaller cell")
        real = np.repeat(frame.types >= 0, 3)
        hessian = np.zeros((len(real), len(real)))
        if not real.any():
            return hessian
        inputs, _ = self._model.prepare(*edges_of([frame], self._model.cutoff, self._device))  # the forces have warned
        inputs["vec"].requires_grad_()
        *_, gradient = self._model.program(inputs, for_training=True)  # which keeps the graph
        rows = hessian_rows(gradient, inputs, torch.arange(len(inputs["types"]), device=self._device))
        if not rows.isfinite().all():
            raise ValueError("the model's Hessian is not finite; look for atoms that are far too close")
        hessian[np.ix_(real, real)] = rows.flatten(0, 1).cpu().numpy()
        return hessian

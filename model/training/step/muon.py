"""Muon: momentum, made orthogonal by Newton-Schulz steps."""

import math
from typing import Any

import torch
from torch import Tensor

SQUARE_STEPS = [(3.4445, -4.7750, 2.0315)] * 8 + [(2.0, -1.5, 0.5)] * 2
POLAR_EXPRESS_STEPS = [
    (a / 1.05, b / 1.05**3, c / 1.05**5)
    for a, b, c in (
        (8.28721201814563, -23.595886519098837, 17.300387312530933),
        (4.107059111542203, -2.9478499167379106, 0.5448431082926601),
        (3.9486908534822946, -2.908902115962949, 0.5518191394370137),
        (3.3184196573706015, -2.488488024314874, 0.51004894012372),
        (2.300652019954817, -1.6689039845747493, 0.4188073119525673),
    )
]


def orthogonalize(update: Tensor, polar_express: bool) -> Tensor:
    """[n, rows, columns], with the singular values of each matrix brought near 1."""
    tall = update.shape[1] > update.shape[2]
    X = update.mT if tall else update
    norm = torch.linalg.matrix_norm(X, keepdim=True)
    X = X / (norm + 1e-7 if polar_express else norm.clamp(min=1e-7))
    for a, b, c in POLAR_EXPRESS_STEPS if polar_express else SQUARE_STEPS:
        S = X @ X.mT
        X = torch.baddbmm(X, torch.baddbmm(S, S, S, beta=b, alpha=c), X, beta=a)
    return X.mT if tall else X


def agreement(momentum: Tensor, gradient: Tensor) -> Tensor:
    """[n], from 0 for opposite matrices to 1 for parallel ones."""
    norms = torch.linalg.matrix_norm(momentum) * torch.linalg.matrix_norm(gradient)
    cosine = ((momentum * gradient).sum((1, 2)) / norms.clamp(min=1e-12)).clamp(-1, 1)
    low = 1 / (1 + math.exp(0.5))
    return (torch.sigmoid(cosine / 2) - low) / (1 - 2 * low)


class Muon(torch.optim.Optimizer):
    """Each group has the `shape` of its matrices, of which a parameter may hold several, and a `scale`."""

    def __init__(self, groups: list[dict[str, Any]], momentum: float, decay: float, gram: bool, damped: bool) -> None:
        super().__init__(groups, {"lr": 0.0})
        self._momentum, self._decay, self._gram, self._damped = momentum, decay, gram, damped

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            rows, columns = group["shape"]
            active = [weight for weight in group["params"] if weight.grad is not None]
            if not active:
                continue
            updates = [self._advance(weight, weight.grad.reshape(-1, rows, columns)) for weight in active]
            steps = orthogonalize(torch.cat(updates), self._gram and rows != columns)
            for weight, step in zip(active, steps.split([len(update) for update in updates]), strict=True):
                if self._damped:
                    step = step * (0.1 + 0.9 * self.state[weight]["score"])[:, None, None]
                weight.mul_(1 - group["lr"] * self._decay)
                weight.sub_(step.reshape(weight.shape), alpha=group["lr"] * group["scale"])

    def _advance(self, weight: Tensor, gradient: Tensor) -> Tensor:
        state = self.state[weight]
        if not state:
            state.update(momentum=torch.zeros_like(gradient), score=gradient.new_full((len(gradient),), 0.5))
        state["momentum"].lerp_(gradient, 1 - self._momentum)
        state["score"].lerp_(agreement(state["momentum"], gradient), 0.1)
        return torch.lerp(gradient, state["momentum"], self._momentum)

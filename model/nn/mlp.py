"""Multilayer perceptrons with DeePMD-kit's skip connections."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ..graph.graph import Groups
from ..graph.layout import take
from .activations import Activation
from .products import grouped_product

MAX_WEIGHTS = 2**28  # of one stack of nets


def storage_dtype(precision: str) -> torch.dtype:
    """Half-precision nets keep float32 weights, which an optimizer can update."""
    return torch.float64 if precision == "float64" else torch.float32


def random_source(seed: int | list[int] | None) -> torch.Generator:
    """A private generator: building a model leaves the global one alone."""
    generator = torch.Generator()
    if seed is None:
        generator.seed()
    else:
        generator.manual_seed((seed if isinstance(seed, int) else hash(tuple(seed))) % 2**63)
    return generator


def normal(shape: Sequence[int], mean: float, std: float, dtype: torch.dtype, random: torch.Generator) -> nn.Parameter:
    return nn.Parameter((mean + std * torch.randn(*shape, dtype=torch.float64, generator=random)).to(dtype))


class Layer(nn.Module):
    """The same layer of several nets; the first axis of each parameter counts them.

    Without an activation it is the plain x W + b.
    """

    def __init__(
        self,
        n_nets: int,
        n_in: int,
        n_out: int,
        activation: Activation | None,
        resnet_dt: bool,
        dtype: torch.dtype,
        random: torch.Generator,
        may_skip: bool = True,
    ) -> None:
        super().__init__()
        self.activation = activation
        has_skip = may_skip and activation is not None and n_out in (n_in, 2 * n_in)
        self.copies = n_out // n_in if has_skip else 0  # of x, in the skip
        self.matrix = normal((n_nets, n_in, n_out), 0, (n_in + n_out) ** -0.5, dtype, random)
        self.bias = normal((n_nets, n_out), 0, 1, dtype, random)
        self.idt = normal((n_nets, n_out), 0.1, 0.001, dtype, random) if resnet_dt and self.copies else None

    def forward(self, x: Tensor, net: Tensor | None) -> Tensor:
        """[G, K, n_in] through the nets `net` [G]; or [..., n_in] through the only net."""

        def own(vectors: Tensor) -> Tensor:
            return (vectors[0] if net is None else take(vectors, net)[:, None]).to(x.dtype)

        if self.matrix.shape[1] == 1:
            y = x * own(self.matrix[:, 0])
        else:
            y = x @ self.matrix[0].to(x.dtype) if net is None else grouped_product(x, self.matrix, net)
        return self.finish(y, x, own)

    def finish(self, y: Tensor, x: Tensor, own: Callable[[Tensor], Tensor], axis: int = -1) -> Tensor:
        """The rest of the layer, given y = x W. `own` shapes a parameter to match channels along `axis`."""
        y = y + own(self.bias)
        if self.activation is None:
            return y
        y = self.activation(y)
        if self.idt is not None:
            y = y * own(self.idt)
        if self.copies:
            y = y + (x if self.copies == 1 else torch.cat([x, x], dim=axis))
        return y


class MLP(nn.Module):
    """`n_nets` nets of one shape. With `n_out`, each ends in a plain layer, as fitting nets do.

    With `narrow_skips`, as in TensorFlow's fitting nets, the first layer and those that double the width have no skip.
    """

    def __init__(
        self,
        n_nets: int,
        widths: Sequence[int],
        activation: str,
        resnet_dt: bool,
        dtype: torch.dtype,
        random: torch.Generator,
        n_out: int | None = None,
        narrow_skips: bool = False,
    ) -> None:
        super().__init__()
        n_weights = n_nets * sum(a * b for a, b in pairwise(widths))
        if n_weights > MAX_WEIGHTS:
            raise ValueError(
                f"the model needs {n_nets:,} net(s) with {n_weights:,} weights in all, above the limit of "
                f"{MAX_WEIGHTS:,}; use narrower nets or fewer types, or a descriptor whose types share their nets"
            )
        self.n_nets = n_nets
        self.layers = nn.ModuleList()
        for k, (a, b) in enumerate(pairwise(widths)):
            may_skip = not narrow_skips or (k > 0 and a == b)
            self.layers.append(Layer(n_nets, a, b, Activation(activation), resnet_dt, dtype, random, may_skip))
        if n_out is not None:
            self.layers.append(Layer(n_nets, widths[-1], n_out, None, False, dtype, random))

    def stages(self) -> list[Layer]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    def select(self, nets: list[int]) -> dict[str, Tensor]:
        """The state of an `MLP` of these nets alone."""
        return {name: value[nets] for name, value in self.state_dict().items()}

    def forward(self, x: Tensor, groups: Groups | None = None, without_last: bool = False) -> Tensor:
        """[n, n_in] -> [n, n_out], each row through the net of its group."""
        if groups is None:
            assert self.n_nets == 1
            return self.through(x, None, without_last)
        return groups.layout.collect(self.through(groups.layout.spread(x), groups.net, without_last))

    def through(self, x: Tensor, net: Tensor | None, without_last: bool = False) -> Tensor:
        for layer in self.stages()[:-1] if without_last else self.layers:
            x = layer(x, net)
        return x

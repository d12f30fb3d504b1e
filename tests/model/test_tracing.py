"""A traced graph computes what its function does."""

import pytest
import torch

from dpaot.model.compile.tracing import trace
from dpaot.model.nn.activations import Activation


@pytest.mark.parametrize("name", ["tanh", "gelu", "relu6", "softplus", "sigmoid", "silu", "silut:0.5"])
def test_second_derivatives(name):
    """The formulas of some write in place, to tensors that start out equal."""

    def derivatives(x):
        x, act = x.detach().requires_grad_(), Activation(name)
        (first,) = torch.autograd.grad((act(act(x) * x) * act(x)).clamp(-1, 1).sum(), x, create_graph=True)
        return first, *torch.autograd.grad(first.square().sum(), x)

    x = torch.linspace(-2, 2, 14, dtype=torch.float64)
    torch.testing.assert_close(tuple(trace(derivatives, [x])(x[3:])), derivatives(x[3:]), rtol=0, atol=1e-13)

"""Parts of a model that the engine computes faster in another form."""

import torch
from torch import Tensor, nn

from .....model.nn.activations import Activation
from .....model.nn.products import GridProduct
from .....model.potential import Potential
from ....lower import with_constant_weights

COUPLING_COST = 3  # in multiplications by a constant matrix

_LIBRARY = torch.library.Library("dpaot", "FRAGMENT")
_LIBRARY.define("silut(Tensor x, float threshold) -> Tensor")
_LIBRARY.impl("silut", lambda x, threshold: Activation(f"silut:{threshold}")(x), "CompositeExplicitAutograd")
torch.library.register_fake("dpaot::silut", lambda x, threshold: torch.empty_like(x), lib=_LIBRARY)


class _WholeSilut(Activation):
    """It appears in the trace as one operator, as torch's own activations do."""

    def __call__(self, x: Tensor) -> Tensor:
        return torch.ops.dpaot.silut(x, self.threshold)


class _Couplings(nn.Module):
    """Each coefficient of a product is a sum over few pairs of coefficients, so no grid is needed."""

    def __init__(self, couplings: Tensor) -> None:
        """couplings: [R of the product, R, R]"""
        super().__init__()
        result, self.left, self.right = couplings.nonzero().T
        self.factors = (result[:, None] == torch.arange(len(couplings))) * couplings[couplings != 0][:, None]

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return ((x.T.index_select(1, self.left) * y.T.index_select(1, self.right)) @ self.factors).T


def _without_grid(product: GridProduct) -> nn.Module:
    """Unless the grid is cheaper, or the couplings of all its channels would make the program too long."""
    T, P = product.to_grid, product.from_grid
    if T.shape[1] > 40:
        return product
    couplings = torch.einsum("rg,ga,gb->rab", P.double(), T.double(), T.double())
    couplings[couplings.abs() < 100 * torch.finfo(T.dtype).eps] = 0  # what rounding has left of zeros
    is_cheaper = COUPLING_COST * couplings.count_nonzero() < 3 * T.numel()
    return _Couplings(couplings.to(T.dtype)) if is_cheaper else product


def with_stand_ins(model: Potential) -> Potential:
    """A copy."""
    model = with_constant_weights(model)
    for module in list(model.modules()):
        for name, part in [*vars(module).items(), *module.named_children()]:
            if isinstance(part, Activation) and part.kind == "silut":
                setattr(module, name, _WholeSilut(f"silut:{part.threshold}"))
            if isinstance(part, GridProduct):
                setattr(module, name, _without_grid(part))
    return model

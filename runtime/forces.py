"""Forces and virials from g = dU/dvec [E, 3], in torch: for training, and on a GPU.

The bridge to libtorch compiles these functions as TorchScript, so they keep to what it knows.
"""

from torch import Tensor


def sum_into(values: Tensor, index: Tensor, count: int) -> Tensor:
    """Row k of the result is the sum of the rows of `values` whose index is k."""
    shape = list(values.shape)
    shape[0] = count
    return values.new_zeros(shape).index_add(0, index, values)


def forces(gradient: Tensor, center: Tensor, neighbor: Tensor, n_atoms: int) -> Tensor:
    return sum_into(gradient, center, n_atoms) - sum_into(gradient, neighbor, n_atoms)


def atom_virials(gradient: Tensor, vec: Tensor, owner: Tensor, n_atoms: int) -> Tensor:
    """[n_atoms, 3, 3], force index first. The whole term of an edge goes to its `owner`."""
    return -sum_into(gradient.unsqueeze(2) * vec.unsqueeze(1), owner, n_atoms)

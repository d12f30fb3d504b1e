"""The arrays of a fused program as a torch program on the Triton kernels. Importing this needs triton."""

from collections.abc import Sequence
from functools import partial

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ...model import Model
from ...model.activations import Activation
from ...model.graph import Prepare
from ...model.layout import take
from ...runtime.kernels.moments import RADIAL, moments
from ...runtime.script import script
from ..kernels import KernelGraph, with_assembly
from ..lower import Inputs, Lowered
from ..torchscript import Standalone
from .form import NORMAL
from .layout import ACTIVATION_CODES, Arrays


class FusedProgram:
    """All centre types have one shape here, so the net reads every product of channels, the dropped ones by zeros."""

    def __init__(self, arrays: Arrays, cutoff: float, n_types: int) -> None:
        def of_types(name: str) -> list[Tensor]:
            return [arrays[f"center.{t}.{name}"] for t in range(n_types)]

        def channels(name: str) -> Tensor:
            return torch.stack([pad(each, (0, width - each.shape[-1])).to(dtype) for each in of_types(name)])

        pairs, dtype = [each.long() for each in of_types("reduced.pairs")], arrays["center.0.table"].dtype
        self.n_left, self.n_right = (torch.cat(pairs).amax(0) + 1).tolist()
        width = 1 << (max(table.shape[-1] for table in of_types("table")) - 1).bit_length()
        self.tables = channels("table") * (torch.stack(of_types("rules")) == NORMAL)[..., None, None, None]
        self.slots, self.base = channels("reduced.slot"), channels("reduced.base")
        self.radial = torch.tensor([_radial(arrays, cutoff, each) for each in of_types("statistics")], dtype=dtype)
        self.shift, self.scale = arrays["parameter_shift"], arrays["parameter_scale"]
        self.offset, self.has_energy, self.subtracts_vacuum = (
            torch.stack(of_types(name)) for name in ("offset", "has_energy", "subtracts_vacuum")
        )
        self.has_vacuum = bool(self.subtracts_vacuum.any())

        self.layers: list[tuple[Tensor, Tensor, Tensor, Activation, bool]] = []
        while f"center.0.{(layer := f'reduced.layer.{len(self.layers)}')}.matrix" in arrays:
            matrices, biases, steps = (of_types(f"{layer}.{name}") for name in ("matrix", "bias", "step"))
            code, threshold, skip = (of_types(f"{layer}.{name}")[0] for name in ("activation", "threshold", "skip"))
            kind = ACTIVATION_CODES[code]
            activation = Activation(f"silut:{float(threshold)}" if kind == "silut" else kind)
            matrices = matrices if self.layers else list(map(self._for_all_products, matrices, pairs))
            self.layers.append((torch.stack(matrices), torch.stack(biases), torch.stack(steps), activation, bool(skip)))

    def _for_all_products(self, matrix: Tensor, pairs: Tensor) -> Tensor:
        dense = matrix.new_zeros(self.n_left * self.n_right, matrix.shape[1])
        dense[pairs[:, 0] * self.n_right + pairs[:, 1]] = matrix[: len(pairs)]
        return torch.cat([dense, matrix[len(pairs) :]])

    def __call__(self, inputs: Inputs) -> Sequence[Tensor]:
        with torch.enable_grad():
            vec = inputs["vec"].detach().requires_grad_()
            energy = self.energy(KernelGraph({**inputs, "vec": vec}))
            (gradient,) = torch.autograd.grad(energy, vec, torch.ones_like(energy))
        return (
            energy.detach().index_put((inputs["close.center"],), inputs["close.energy"]),
            gradient.index_put((inputs["close.edge"],), inputs["close.gradient"]),
        )

    def energy(self, graph: KernelGraph) -> Tensor:
        t = graph.center_types
        A = moments(graph.vec, graph.types, graph.neighbor, graph.first, self.radial, self.tables, self.slots)
        A = A + take(pad(self.base[:, None], (0, 0, 0, 3)), t)
        products = (A[:, :, : self.n_left].mT @ A[:, :, : self.n_right]).flatten(1)
        energy = self.net(products, graph) + self.offset[t]
        if self.has_vacuum:
            energy = energy - self.subtracts_vacuum[t] * self.net(torch.zeros_like(products), graph)
        return energy * self.has_energy[t]

    def net(self, x: Tensor, graph: KernelGraph) -> Tensor:
        if len(self.shift):
            x = torch.cat([x, ((graph.parameters - self.shift) * self.scale).to(x.dtype)], dim=1)
        groups = graph.groups("fitting")
        x = x[None] if groups is None else groups.layout.spread(x)
        for *weights, activation, skip in self.layers:
            matrix, bias, step = weights if groups is None else (take(each, groups.net) for each in weights)
            y = step[:, None] * activation(x @ matrix + bias[:, None])
            x = y + x.repeat(1, 1, y.shape[2] // x.shape[2]) if skip else y
        return (x[0] if groups is None else groups.layout.collect(x))[:, 0].double()


def _radial(arrays: Arrays, cutoff: float, statistics: Tensor) -> list[float]:
    (reach, kink, rcut_smth), (outer, inner) = arrays["radii"].tolist(), arrays["pieces"].tolist()
    mean, std, vector_std = statistics.tolist()
    values = {"cutoff": cutoff, "inverse_ramp": 1 / (cutoff - rcut_smth), "protection": float(arrays["protection"])}
    values |= {"mean": mean, "inverse_std": 1 / std, "inverse_vector_std": 1 / vector_std, "inverse_break": 1 / kink}
    values |= {"outer_density": outer / (1 / kink - 1 / cutoff), "inner_density": inner / (1 / reach - 1 / kink)}
    return [(values | {"outer_pieces": outer})[name] for name in RADIAL]


class _NoIndices(nn.Module):
    def forward(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, n_centers: int
    ) -> tuple[dict[str, Tensor], str]:
        nothing: dict[str, Tensor] = {}
        return nothing, ""


class FusedPrepare(nn.Module):
    """Also evaluates, by the `exact` model, the centres that have a neighbour closer than the tables reach."""

    def __init__(self, model: Model, exact: Standalone, reach: float) -> None:
        super().__init__()
        self.prune = Prepare(model.prepare.deleted, model.prepare.limits.tolist(), len(model.type_map), _NoIndices())
        self.exact, self.reach = exact, reach
        self.notice = (
            f"some atoms are closer than the fused tables reach ({reach:g} A). They are evaluated exactly, which is "
            "slower; if that is usual for your system, export again with --data"
        )

    def forward(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, parameters: Tensor
    ) -> tuple[dict[str, Tensor], str]:
        inputs, warning = self.prune(types, center, neighbor, vec, parameters)
        center, neighbor, vec = inputs["center"], inputs["neighbor"], inputs["vec"]
        atoms = torch.unique_consecutive(center[torch.linalg.vector_norm(vec, 2, [1]) < self.reach])
        edges, energy, gradient = atoms.new_zeros([0]), vec.new_zeros([0]), vec.new_zeros([0, 3])
        if atoms.numel() > 0:
            edges = torch.isin(center, atoms).nonzero()[:, 0]
            ends = atoms.numel() + torch.arange(edges.numel(), device=edges.device)  # an atom of its own for each edge
            own_types = torch.cat([types[atoms], types[neighbor[edges]]])
            found = self.exact(own_types, torch.searchsorted(atoms, center[edges]), ends, vec[edges], parameters[atoms])
            energy = found["atom_energy"]
            gradient = torch.zeros_like(vec[edges]).index_copy(0, found["neighbor"] - atoms.numel(), found["gradient"])
            warning = warning if warning != "" else self.notice
        inputs.update({"close.center": atoms, "close.energy": energy, "close.edge": edges, "close.gradient": gradient})
        return inputs, warning


def lower_fused(model: Model, tables: bytes, exact: Standalone, edges: Sequence[Tensor]) -> tuple[Lowered, nn.Module]:
    """The program and its `prepare`. `edges` must hold a close pair, or its absence would be compiled in."""
    arrays = safetensors.torch.load(tables)
    prepare = script(FusedPrepare(model, exact, float(arrays["radii"][0])))
    program = FusedProgram(arrays, model.cutoff, len(model.type_map))
    return Lowered(partial(with_assembly, program), prepare(*edges)[0]), prepare

"""The arrays of a fused program as a torch program on the Triton kernels. Importing this needs triton."""

from collections.abc import Sequence
from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ....model.graph.indexing import fixed_rows
from ....model.graph.layout import take
from ....model.graph.prepare import Prepare, joined_warnings
from ....model.nn.activations import Activation
from ....model.potential import Potential
from ....runtime.torch_private import script
from ....runtime.triton.dense import ROWS, dense
from ....runtime.triton.moments import Radial, moments, part_of
from ....runtime.triton.products import products
from ....runtime.triton.survey import survey
from ...lower import Inputs, Lowered
from ..torchscript import Standalone
from ..triton import KernelGraph, with_assembly
from .form import DELETED, NORMAL
from .layout import ACTIVATION_CODES, Arrays

ALIGNED = 16  # columns; rows of such a length load fastest


class FusedProgram:
    """Each array holds those of all centre types, padded to one shape."""

    def __init__(self, model: Potential, arrays: Arrays, tensor_cores: bool) -> None:
        def of_types(name: str) -> list[Tensor]:
            return [arrays[f"center.{t}.{name}"] for t in range(len(model.type_map))]

        def channels(name: str) -> Tensor:
            return torch.stack([pad(each, (0, width - each.shape[-1])).to(dtype) for each in of_types(name)])

        dtype, rules = arrays["center.0.table"].dtype, torch.stack(of_types("rules"))
        width = max(table.shape[-1] for table in of_types("table"))
        width += -width % part_of(width)
        self.tables = channels("table") * (rules == NORMAL)[..., None, None, None]
        self.slots, self.base = channels("reduced.slot") * (rules != DELETED)[..., None], channels("reduced.base")
        self.radial = torch.tensor(
            [_radial(arrays, model.cutoff, each) for each in of_types("statistics")], dtype=dtype
        )
        self.reach = arrays["radii"][:1].clone()
        self.limits = model.prepare.cap if model.capped else torch.tensor([2**31])
        self.shift, self.scale = arrays["parameter_shift"], arrays["parameter_scale"]
        self.offset, self.has_energy, self.subtracts_vacuum = (
            torch.stack(of_types(name)) for name in ("offset", "has_energy", "subtracts_vacuum")
        )
        self.has_vacuum = bool(self.subtracts_vacuum.any())
        self.split = tensor_cores and dtype == torch.float32

        pairs = of_types("reduced.pairs")
        count = max(map(len, pairs))
        count += -(count + len(self.shift)) % ALIGNED
        self.n_left = int(torch.cat(pairs)[:, 0].max()) + 1
        self.pairs = torch.stack([pad(each.T, (0, count - len(each))) for each in pairs])
        self.columns = torch.full((len(pairs), width, width), -1, dtype=torch.int32)
        for columns, (left, right) in zip(self.columns, (each.long().T for each in pairs), strict=True):
            columns[left, right] = columns[right, left] = torch.arange(len(left), dtype=torch.int32)

        self.layers: list[tuple[Tensor, Tensor, Tensor, Activation, bool]] = []
        while f"center.0.{(layer := f'reduced.layer.{len(self.layers)}')}.matrix" in arrays:
            matrices, biases, steps = (of_types(f"{layer}.{name}") for name in ("matrix", "bias", "step"))
            code, threshold, skip = (of_types(f"{layer}.{name}")[0] for name in ("activation", "threshold", "skip"))
            kind = ACTIVATION_CODES[code]
            activation = Activation(f"silut:{float(threshold)}" if kind == "silut" else kind)
            if not self.layers:
                parts = [matrix.tensor_split([len(own)]) for matrix, own in zip(matrices, pairs, strict=True)]
                matrices = [torch.cat([pad(top, (0, 0, 0, count - len(top))), rest]) for top, rest in parts]
            self.layers.append((torch.stack(matrices), torch.stack(biases), torch.stack(steps), activation, bool(skip)))

    def __call__(self, inputs: Inputs) -> Sequence[Tensor]:
        """An energy model's outputs, and last whether it needs the checks of `FusedPrepare`."""
        graph = KernelGraph(inputs)
        edges = graph.vec, graph.types, graph.neighbor, graph.first
        kinds, ranks, census, unusual = survey(*edges, self.reach, self.limits, len(self.base))
        with torch.enable_grad():
            vec = graph.vec.detach().requires_grad_()
            A = moments(vec, graph.types, kinds, graph.first, self.radial, self.tables, self.slots, self.base)
            energy = self.energy(A, graph, ranks, census)
            (gradient,) = torch.autograd.grad(energy, vec, torch.ones_like(energy))
        outputs = (
            energy.detach().index_put((inputs["close.center"],), inputs["close.energy"]),
            gradient.index_put((inputs["close.edge"],), inputs["close.gradient"]),
        )
        return *with_assembly(outputs, graph), unusual

    def energy(self, A: Tensor, graph: KernelGraph, ranks: Tensor, census: Tensor) -> Tensor:
        t = graph.center_types
        starts, net = fixed_rows(census.long(), t.shape[0], ROWS)
        place = starts[t] + ranks
        x = products(A, t, place, self.pairs, self.columns, self.n_left, net.shape[0] * ROWS)
        scaled = ((graph.parameters - self.shift) * self.scale).to(x.dtype)
        given = x.new_zeros(x.shape[0], len(self.shift)).index_put((place,), scaled) if len(self.shift) else None
        energy = take(self.net(x, given, net), place) + self.offset[t]
        if self.has_vacuum:
            energy = energy - self.subtracts_vacuum[t] * take(self.net(torch.zeros_like(x), given, net), place)
        return energy * self.has_energy[t]

    def net(self, x: Tensor, parameters: Tensor | None, net: Tensor) -> Tensor:
        def rows(vectors: Tensor) -> Tensor:
            return take(vectors, net)[:, None].expand(-1, ROWS, -1).flatten(0, 1)

        x = x if parameters is None else torch.cat([x, parameters], dim=1)
        for matrix, bias, step, activation, skip in self.layers:
            copies, weights = skip * (matrix.shape[2] // matrix.shape[1]), (matrix, matrix.mT, net, bias)
            if activation.kind == "tanh" and copies < 2:
                x = dense(x, *weights, step, True, skip, self.split)[0]
                continue
            if matrix.shape[2] == 1:
                z = (x * rows(matrix[:, :, 0])).sum(1, keepdim=True) + rows(bias)
            else:
                z = dense(x, *weights, torch.ones_like(step), False, False, self.split)[0]
            x = rows(step) * activation(z) + (x.repeat(1, copies) if skip else 0)
        return x[:, 0].double()


def _radial(arrays: Arrays, cutoff: float, statistics: Tensor) -> Radial:
    reach, kink, rcut_smth = arrays["radii"].tolist()
    outer, inner = arrays["pieces"].tolist()
    mean, std, vector_std = statistics.tolist()
    return Radial(
        cutoff=cutoff,
        inverse_ramp=1 / (cutoff - rcut_smth),
        protection=float(arrays["protection"]),
        mean=mean,
        inverse_std=1 / std,
        inverse_vector_std=1 / vector_std,
        inverse_break=1 / kink,
        outer_density=outer / (1 / kink - 1 / cutoff),
        inner_density=inner / (1 / reach - 1 / kink),
        outer_pieces=outer,
    )


class _Unchecked(nn.Module):
    """The inputs of `FusedPrepare`, right if no atom has too many neighbours or too close a one. It reads no edge."""

    def forward(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, parameters: Tensor
    ) -> tuple[dict[str, Tensor], str]:
        inputs = {"types": types, "center": center, "neighbor": neighbor, "vec": vec, "parameters": parameters}
        inputs["center_types"] = types[: parameters.size(0)].clone()
        inputs.update({"close.center": types.new_zeros([0]), "close.energy": vec.new_zeros([0])})
        inputs.update({"close.edge": types.new_zeros([0]), "close.gradient": vec.new_zeros([0, 3])})
        return inputs, ""


class FusedPrepare(nn.Module):
    """Also evaluates, by the `exact` model, the centres that have a neighbour closer than the tables reach.

    Drivers first try the submodule that skips these checks. Its name, `hasty`, is part of the format.
    """

    def __init__(self, model: Potential, exact: Standalone, reach: float) -> None:
        super().__init__()
        self.prune = Prepare([replace(model.lists[0], form="edges", n_counts=0)], [], len(model.type_map))
        self.hasty = _Unchecked()
        self.exact = exact
        self.reach = reach
        self.notice = (
            f"some atoms are closer than anything in the training data (under {reach:g} A), so their forces may be "
            "wrong; check the structure and the time step, or train on such pairs"
        )

    def forward(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, parameters: Tensor
    ) -> tuple[dict[str, Tensor], str]:
        kept, warning = self.prune(types, center, neighbor, vec, parameters)
        center, neighbor, vec = kept["center"], kept["neighbor"], kept["vec"]
        inputs = self.hasty(types, center, neighbor, vec, parameters)[0]
        atoms = torch.unique_consecutive(center[torch.linalg.vector_norm(vec, 2, [1]) < self.reach])
        if atoms.numel() == 0:
            return inputs, warning
        edges = torch.isin(center, atoms).nonzero()[:, 0]
        ends = atoms.numel() + torch.arange(edges.numel(), device=edges.device)  # an atom of its own for each edge
        own_types = torch.cat([types[atoms], types[neighbor[edges]]])
        found = self.exact(own_types, torch.searchsorted(atoms, center[edges]), ends, vec[edges], parameters[atoms])
        gradient = torch.zeros_like(vec[edges]).index_copy(0, found["neighbor"] - atoms.numel(), found["gradient"])
        inputs.update({"close.center": atoms, "close.energy": found["atom_energy"]})
        inputs.update({"close.edge": edges, "close.gradient": gradient})
        return inputs, joined_warnings(warning, self.notice)


def lower_fused(
    model: Potential, tables: bytes, exact: Standalone, edges: Sequence[Tensor], tensor_cores: bool
) -> tuple[Lowered, nn.Module]:
    """The program and its `prepare`. `edges` must hold a close pair, or its absence would be compiled in."""
    arrays = safetensors.torch.load(tables)
    prepare = script(FusedPrepare(model, exact, float(arrays["radii"][0])))
    return Lowered(FusedProgram(model, arrays, tensor_cores), prepare(*edges)[0]), prepare

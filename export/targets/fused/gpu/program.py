"""One step of a fused program on a GPU, from a neighbour list to forces. docs/architecture.md lists its kernels."""

from collections.abc import Sequence

import safetensors.torch
import torch
from torch import Tensor, nn

from .....model.potential import Potential
from .....runtime.backends.device_steps import list_of_edges, package_inputs
from .....runtime.library import limits
from .....runtime.torch_private import script
from .....runtime.triton.gather import gather
from .....runtime.triton.net import Tuning, net, tuning_for
from .....runtime.triton.totals import totals
from ....lower import Inputs, Lowered
from ...torchscript import Standalone
from ..layout import Arrays, floats
from ..restated import is_compact
from .around import PairTerms, caps_in, cutoffs_of
from .companion import LIST_INPUTS, Companion
from .descriptors import Compact, Descriptor, Edges, Products
from .net_steps import NetSteps


class FusedProgram:
    def __init__(self, model: Potential, arrays: Arrays, tuning: Tuning) -> None:
        self.dtype = getattr(torch, model.info.precision)
        self.descriptor: Descriptor = Compact(arrays) if is_compact(model) else Products(arrays, len(model.type_map))
        self.net = NetSteps(self.descriptor.nets, self.descriptor.n_features, self.dtype)
        self.terms = PairTerms(arrays)
        self.cutoffs, self.caps = cutoffs_of(model, arrays, self.descriptor.deleted), caps_in(arrays)
        self.least = floats([self.descriptor.reach, max(limits().closest_plausible, model.least_distance)]) ** 2
        self.shift, self.scale = arrays["parameter_shift"], arrays["parameter_scale"]
        self.split = tuning.tensor_cores and self.dtype == torch.float32
        self.n_stages = tuning.n_stages

    def __call__(self, inputs: Inputs) -> Sequence[Tensor]:
        """The outputs that `Companion.rows` names."""
        descriptor, terms = self.descriptor, self.terms
        positions, types, center, first = (inputs[name] for name in ("positions", "types", "center", "first"))
        rules = descriptor.has_energy, self.cutoffs, self.least, self.caps, terms.core, terms.ramp
        vec, kinds, neighbors, ends, flags = gather(
            positions, types, center, first, inputs["entries"], *rules, self.dtype == torch.float32
        )

        features, backward = descriptor(Edges(vec, inputs["center_types"], kinds, first, ends))
        energy, d_features = self.through_net(features, inputs)
        gradient = backward(d_features)

        edges = positions, types, inputs["atom"], center, first, ends, neighbors, flags
        of_types = descriptor.offsets, descriptor.has_energy
        tables = terms.core, terms.splines, terms.coefficients, terms.switch, terms.bias
        options = terms.ramp, terms.n_tables, terms.hands_over
        n_rows = inputs["atom_types"].shape[0], inputs["with_virial"].shape[0]
        atom_energy, forces, atom_virial, sums = totals(*edges, energy, gradient, *of_types, *tables, *options, *n_rows)
        return atom_energy, forces, atom_virial, sums.sum(0), flags

    def through_net(self, x: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        if len(self.shift):
            x = torch.cat([x, ((inputs["parameters"] - self.shift) * self.scale).to(x.dtype)], dim=1)
        blocks = [inputs[name] for name in ("members", "starts", "ends", "nets")]
        steps = self.net.whole, self.net.factored, self.net.steps, self.net.weights, self.net.constants
        options = self.net.line, self.net.activation, self.net.doubles, self.split, self.n_stages
        return net(x, *blocks, *steps, self.descriptor.n_features, *options)


def lower_fused(
    model: Potential, tables: bytes, exact: Standalone, edges: Sequence[Tensor], capability: int
) -> tuple[Lowered, nn.Module]:
    """The program and its companion. `edges` must fill several blocks of the net, or one would be compiled in."""
    program = FusedProgram(model, safetensors.torch.load(tables), tuning_for(capability))
    companion = script(Companion(exact, len(model.type_map), program.descriptor.reach, model.cutoff))
    *_, parameters = edges
    positions, neighbors = list_of_edges(list(edges))
    inputs = package_inputs(companion.of_list(neighbors), positions, parameters, True)
    names = "positions", "parameters", "with_virial", *LIST_INPUTS
    example = {name: values.clone() for name, values in zip(names, inputs, strict=True)}
    return Lowered(program, example), companion

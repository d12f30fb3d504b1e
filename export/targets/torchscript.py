"""The `torchscript` program: the lowered graph and `prepare`, scripted, for any torch and any device."""

import operator
import warnings
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, fx, nn

from ...model.potential import Potential
from ...runtime.artefact import ProgramEntry
from ...runtime.torch_private import schema_of, scripted
from ..lower import Lowered
from ..packing import Built
from ..passes import in_one_domain, place_on


class Standalone(nn.Module):
    """Drivers call its two parts. `forward` is for those who have no dpaot."""

    def __init__(self, model: Potential, graph: fx.GraphModule) -> None:
        super().__init__()
        self.prepare = model.prepare
        self.program = _scriptable(graph)
        self.outputs = model.info.returned

    def forward(
        self, types: Tensor, center: Tensor, neighbor: Tensor, vec: Tensor, parameters: Tensor
    ) -> dict[str, Tensor]:
        order = torch.argsort(center, stable=True)
        inputs, warning = self.prepare(types, center[order], neighbor[order], vec[order], parameters)
        if warning != "":
            warnings.warn(warning, stacklevel=1)
        found = {"center": inputs["center"], "neighbor": inputs["neighbor"], "vec": inputs["vec"]}
        for name, value in zip(self.outputs, self.program(list(inputs.values()))):  # noqa: B905 (TorchScript)
            found[name] = value
        return found


def _scriptable(module: fx.GraphModule) -> fx.GraphModule:
    """From a list to a list, on the device of its inputs, with operators named as TorchScript knows them."""
    graph = module.graph
    arguments = graph.find_nodes(op="placeholder")
    with graph.inserting_before(arguments[0]):
        values = graph.placeholder("values", list[Tensor])
        items = [graph.call_function(operator.getitem, (values, k)) for k in range(len(arguments))]
        device = graph.call_function(getattr, (items[0], "device"))
    for argument, item in zip(arguments, items, strict=True):
        argument.replace_all_uses_with(item)
        graph.erase_node(argument)
    for node in graph.nodes:
        if schema_of(node.target) is not None:
            node.target = node.target.overloadpacket
    graph.output_node().update_arg(0, list(cast(Sequence[fx.Node], graph.output_node().args[0])))
    graph.set_codegen(fx.graph.CodeGen())
    place_on(module, device)
    return module


def standalone(model: Potential, lowered: Lowered) -> Standalone:
    in_one_domain(graph := lowered.graph())
    return Standalone(model, graph)


def build_torchscript(model: Potential, lowered: Lowered) -> Built:
    modules = {"module": standalone(model, lowered)}
    if model.info.halo_width:
        modules["module_with_halo"] = Standalone(model, lowered.graph())
    names = {role: f"programs/torchscript-{model.info.precision}/{role}.pt" for role in modules}
    entry = ProgramEntry("torchscript", "any", "any", model.info.precision, names)
    return Built(entry, {names[role]: scripted(module) for role, module in modules.items()})

"""From a model to its native program."""

import json
import math
from functools import partial

import numpy as np
from safetensors.numpy import save

from ....model.potential import Potential
from ....runtime.artefact import ProgramEntry
from ...lower import CannotBuild
from ...packing import Built
from .encoding import Encoder
from .lists import EngineList, engine_lists
from .operations import CENTERS, Input, Numbers, Unsupported, is_pairs, list_of
from .passes.fusion import find_products, join_sums
from .passes.gradient import Gradient
from .passes.linear_maps import absorb_sums, shorten_complex_products
from .passes.offsets import without_offsets
from .passes.pruning import prune
from .passes.repetition import repeat_for_gradient, repeat_geometry
from .routine import Routine, Values
from .schedule import scheduled
from .trace.tracing import traced

DENSITY = 0.1  # atoms per cubic Angstrom, for estimates of cost


def lowered(model: Potential) -> tuple[Routine, Numbers]:
    """The operations, and the offsets [T, width] of the returned outputs, which lie side by side in their order."""
    returned = [each for each in model.config.outputs if each.is_returned]
    starts = dict(zip(returned, np.cumsum([0, *(each.width for each in returned)]), strict=False))
    computed = [each for each in returned if not each.derivative_of]
    routine, results = traced(model, [each.name for each in computed])

    offsets = np.zeros((len(model.type_map), sum(each.width for each in returned)))
    center_type = next(each for each in routine.operations if isinstance(each, Input)).out[0]
    energy = np.empty(0, np.int64)
    for output, values in zip(computed, results, strict=True):
        columns = starts[output] + np.arange(output.width)
        rest, offsets[:, columns] = without_offsets(routine, values, center_type, len(model.type_map))
        rows = routine.rows_of(rest, CENTERS)
        routine.output(Values.of(rows), columns, CENTERS)
        energy = rows if output.name == "atom_energy" else energy
    prune(routine)
    repeat_geometry(routine)
    join_sums(routine)

    last = routine.operations[-1].stage
    if model.config.kind == "energy":
        by_inputs = [each for each in returned if each.derivative_of]
        slopes = Gradient(routine, sum(each.width for each in model.config.inputs) * bool(by_inputs)).append(energy)
        for output in by_inputs:
            values = slopes.at(model.columns_of(str(output.by))).times(-1)
            routine.output(values, starts[output] + np.arange(output.width), CENTERS)
        prune(routine)
    find_products(routine)
    join_sums(routine)
    repeat_for_gradient(routine, last, partial(_usual_count, engine_lists(model)))
    shorten_complex_products(routine)
    join_sums(routine)
    absorb_sums(routine)
    return routine, offsets


def _usual_count(lists: list[EngineList], domain: int) -> float:
    """Of the items of a domain, for one centre."""
    if domain == CENTERS:
        return 1
    n_edges = DENSITY * 4 / 3 * math.pi * lists[list_of(domain)].cutoff ** 3
    return n_edges**2 if is_pairs(domain) else n_edges


def build_native(model: Potential) -> Built:
    precision = model.info.precision
    encoder = Encoder(precision)
    try:
        routine, offsets = lowered(model)
        plan = encoder.encode(routine, scheduled(routine))
    except Unsupported as reason:
        raise CannotBuild(f"the engine cannot run this model, since {reason}") from None
    plan["lists"] = [each.rule(encoder.array, model.cutoff) for each in engine_lists(model)]
    plan["offsets"] = encoder.array(offsets, "float64")
    names = {
        "plan": f"programs/native-{precision}/plan.json",
        "arrays": f"programs/native-{precision}/arrays.safetensors",
    }
    members = {names["plan"]: json.dumps(plan, separators=(",", ":")).encode(), names["arrays"]: save(encoder.arrays)}
    return Built(ProgramEntry("native", "cpu", "any", precision, names), members)

"""Narrow DPA-4C models, with statistics as training would give them."""

from composite_support import DPA4C
from support import new_model, random_frame

from dpaot.model.graph.graph import Graph
from dpaot.model.kept_frames import bare_frame
from dpaot.runtime.neighbors.edges import edges_of

COMPACT = DPA4C | {"rcut": 4.0}
ANGULAR = {"channels": 16, "lmax": 4, "angular_channels": [16, 10, 5, 2], "angular_probes": [3, 4, 2, 2]}


def graph_of(model, coords, types, box):
    frame = bare_frame(coords, types, box, (box is not None,) * 3)
    edges = edges_of([frame], model.cutoff)
    parameters = model.usual_inputs()[0].expand(len(types), -1)
    return Graph(model.prepare(*edges[:4], parameters)[0])


def compact_model(descriptor=(), fitting_net=(), **model):
    built = new_model(COMPACT | dict(descriptor), fitting_net, **model)
    built.fit_statistics([graph_of(built, *random_frame(0, n_types=len(built.type_map)))])
    return built

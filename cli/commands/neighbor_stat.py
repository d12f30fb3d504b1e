"""`dp neighbor-stat`."""

import math
from argparse import ArgumentParser, Namespace

from ...model.data import Request, open_systems
from ...model.data.sources import elements_in
from ...model.data.survey import every_sample, most_neighbors, shortest_distance
from ..data_options import type_names
from ..files.overwrites import Files
from ..options import DATA_HELP


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-s", "--system", default=".", metavar="DATA", help=DATA_HELP)
    add("-r", "--rcut", type=float, required=True, help="in Angstrom")
    add("-t", "--type-map", nargs="+", metavar="NAME", help="default: the elements in the data")
    add("--mixed-type", "--one-type", action="store_true", help="count all types together")
    parser.set_defaults(run=run, files=_files)


def _files(arguments: Namespace) -> Files:
    return Files(data=[arguments.system])


def run(arguments: Namespace) -> None:
    cutoff = arguments.rcut
    if not 0 < cutoff < math.inf:
        raise ValueError(f"--rcut must be a positive distance in Angstrom, not {cutoff}")
    type_map = type_names(arguments) or elements_in(arguments.system)
    systems = open_systems([arguments.system], Request(type_map, cutoff, type_names=type_map))
    shortest = shortest_distance(every_sample(systems), cutoff)
    by_type, total = most_neighbors(every_sample(systems), cutoff, len(type_map))
    print(f"type_map: {' '.join(type_map)}")
    print(f"min_nbor_dist: {shortest:.6f}" if total else f"min_nbor_dist: above {cutoff:g}")
    print(f"max_nbor_size: [{total if arguments.mixed_type else ' '.join(map(str, by_type))}]")

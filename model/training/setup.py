"""Everything before step 1: the input, the data and their faults, the model and its statistics."""

import secrets
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from ...runtime.frames import Floats
from ...runtime.host.files import PathLike
from ...runtime.library import limits
from .. import pair_distances
from ..data import Request, Sample, open_systems
from ..data.frame_choice import Choice, choose_frames
from ..data.graphs import GraphBuilder
from ..data.sources import check_numbering
from ..data.survey import most_neighbors
from ..formats import load
from ..graph.indexing import NeighborCounts
from ..plain_data import Keys, section_at
from ..potential import Potential, PotentialConfig
from ..potentials import build, in_one_spelling, starter_of
from ..potentials.starter import Crowds, Earlier, Starter
from ..schema import parse
from .distributed import World
from .inputs.config import DataConfig, Input, read_input
from .inputs.type_names import type_map_from_data
from .sampler import Dataset
from .start import Start
from .statistics import Statistics, bias_labels
from .step.loss import Term

SURVEYED_FRAMES = 20_000  # with --skip-neighbor-stat
SAMPLED_FRAMES = 200  # for a look at the numbers of neighbours, and the first of every system

Say = Callable[[str], None]


@dataclass(frozen=True)
class Setup:
    input: Input
    translated: dict[str, Any]  # the plain data that `input` was parsed from
    model: Potential
    model_section: dict[str, Any]  # with which this run would start again
    terms: list[Term]
    training_data: Dataset
    validation_data: Dataset | None
    graphs: GraphBuilder
    seed: int
    shortest_distance: float
    resumed: dict[str, Any] | None  # the state of the run that is restarted


def set_up(path: PathLike, start: Start, world: World, skip_neighbor_stat: bool, say: Say) -> Setup:
    given = read_input(path)
    try:
        given |= {"model": in_one_spelling(given["model"])} if "model" in given else {}
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    earlier, state = (None, None) if start.mode == "new" else start.load()
    starter = _starter_for(section_at(given, "model"), earlier, say)
    _complete_model(given, starter, str(path))
    settings = parse(Input, given, str(path))
    config = starter.settle(settings.model.model_copy(update={"zbl": None}))  # the core's radii need the data
    adopted = starter.adopt(config) if earlier else None
    resumed = state if start.mode == "restart" else None
    if start.mode == "restart" and resumed is None:
        raise ValueError(f"{start.path} holds a model but no run to continue; start from it with --init-model")

    options = settings.training
    graphs = GraphBuilder(options.neighbor_graph_method, config.cutoff, world.device)
    seed = (resumed or {}).get("seed", secrets.randbits(32)) if options.seed is None else options.seed
    seed = world.from_first(seed)

    terms = settings.loss.terms(config.outputs)
    data, validation = _open_data(settings, config, terms, say)
    source = earlier.for_types(config.type_map) if earlier else None
    distances = pair_distances.starting_from(source.pair_distances if source else None, len(config.type_map))
    (shortest, frames), seen = _survey(data, config.cutoff, skip_neighbor_stat, distances, bool(settings.model.zbl))
    _warn_of_units(shortest, config.cutoff)
    if earlier is None or earlier.new_head:
        _warn_of_absent([name for t, name in enumerate(config.type_map) if t not in seen])
    if validation:
        _survey(validation, config.cutoff, skip_neighbor_stat)

    n_types = len(config.type_map)
    crowds = Crowds(_counts_in(data, n_types), _counts_in(data, n_types, SAMPLED_FRAMES))
    if adopted:
        model = starter.suit_adopted(adopted, config, crowds)
    else:
        model = build(starter.suit_new(config, crowds))
        starter.fill(model)
    model.pair_distances = distances
    if core := source.config.zbl if source and settings.model.zbl is None else settings.model.zbl:
        model = model.with_core(core)
    if shortest < model.least_distance:
        raise ValueError(
            f"two atoms of the data are {shortest:.3f} A apart, but the pair table starts at {model.least_distance:g}; "
            "extend the table"
        )
    model.min_distance = min(shortest, model.min_distance or shortest)
    model.keep_frames(frames, earlier.model if earlier else None)
    model.to(world.device)
    _fit_statistics(model, starter, data, graphs, seed)
    model.load_state_dict(world.from_first({name: value.cpu() for name, value in model.state_dict().items()}))
    starter.finish(model)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError("neither the descriptor nor the fitting net is trainable; set `trainable` in one of them")
    return Setup(
        settings, given, model, starter.as_input(model), terms, data, validation, graphs, seed, shortest, resumed
    )


def _starter_for(section: Keys, earlier: Earlier | None, say: Say) -> Starter:
    if earlier is None:
        return starter_of(section.get("type"))(None, say, load)
    stored = earlier.model.config.type
    asked = section.get("type", stored if earlier.describes_model else "standard")
    if starter_of(asked) is not starter_of(stored):
        earlier.refuse([f"model.type is {asked}, not {stored}"])
    return starter_of(stored)(earlier, say, load)


def _complete_model(given: Keys, starter: Starter, source: str) -> None:
    """Settles what the model section leaves to the data, or to the file that the run starts from."""
    if starter.earlier and given.get("model") is None:
        given["model"] = {}
    section, training = given.get("model"), section_at(given, "training")
    if not isinstance(section, dict):  # the parser says so
        return
    try:
        starter.translate(section)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None

    if starter.earlier:
        section["type_map"] = section.get("type_map") or starter.earlier.model.type_map
    elif section and section.get("type_map") in (None, []) and "training_data" in training:
        data = parse(DataConfig, training["training_data"], source, "training.training_data")
        section["type_map"] = type_map_from_data(section, data.systems, starter.say)
    given["model"] = starter.complete(section)


def _fit_statistics(model: Potential, starter: Starter, data: Dataset, graphs: GraphBuilder, seed: int) -> None:
    earlier = starter.earlier
    if earlier and earlier.mode != "finetune":
        return
    statistics = Statistics(model, data, graphs, model.config.data_stat_nbatch, seed)
    if earlier is None:
        model.fit_statistics(statistics)
    has_new_head = earlier is None or earlier.new_head
    if has_new_head:
        statistics.fit_inputs()
    statistics.fit_bias(residual=not has_new_head or starter.has_known_offsets)


def _warn_of_units(shortest: float, cutoff: float) -> None:
    if shortest >= cutoff:
        _warn(f"no atom has a neighbour within {cutoff:g} A; check that the cutoff is in Angstrom")
    elif shortest < limits().closest_plausible:
        _warn(f"two atoms of the data are {shortest:.3f} A apart; check that the data are in Angstrom")


def _warn_of_absent(elements: list[str]) -> None:
    if elements:
        more = f" and {len(elements) - 8} more" if len(elements) > 8 else ""
        _warn(
            f"no training frame has {' '.join(elements[:8])}{more}, so the model's results for them will mean nothing"
        )


def _open_data(settings: Input, config: PotentialConfig, terms: list[Term], say: Say) -> tuple[Dataset, Dataset | None]:
    """For training, and for validation."""
    labels = {label for term in terms for label in term.labels}
    labels |= {*settings.loss.weight_labels, *bias_labels(config)}
    request = Request.of(config, sorted(labels))
    data = _open(settings.training.training_data, "training_data", request, terms, say)
    validation = None
    if settings.training.validation_data:
        validation = _open(settings.training.validation_data, "validation_data", request, terms, say)
        check_numbering(data.systems + validation.systems)
    for doubt in settings.loss.doubts():
        _warn(doubt)
    return data, validation


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def _open(config: DataConfig, key: str, request: Request, terms: list[Term], say: Say) -> Dataset:
    dataset = Dataset(open_systems(config.systems, request), config, f"training.{key}")
    counts = {" with ".join(t.labels): sum(len(frames) for _, frames in dataset.labelled(t.labels)) for t in terms}
    if not any(counts.values()):
        raise ValueError(
            f"training.{key} has none of the labels that the loss uses ({', '.join(counts)}): looked in "
            f"{dataset.systems[0].name}{' and the other systems' * (len(dataset.systems) > 1)}. Check the labels' names"
        )
    found = ", ".join(f"{label} in {count}" for label, count in counts.items())
    say(f"{key}: {dataset.n_frames} frames in {len(dataset.systems)} system(s); {found}")
    if key == "training_data" and (missing := [label for label, count in counts.items() if not count]):
        _warn(f"the loss uses {' and '.join(missing)}, which no training frame has; that is not fitted")
    return dataset


def _survey(
    dataset: Dataset, cutoff: float, skip: bool, distances: Floats | None = None, for_core: bool = False
) -> tuple[Choice, set[int]]:
    """Reads the frames, which checks them, and returns the shortest distance, a few frames, and the types seen.

    The radii of a core need the distances in every frame.
    """
    n_frames = sum(map(len, dataset.surveyed_frames))
    stride, seen = -(-n_frames // SURVEYED_FRAMES) if skip and not for_core else 1, set[int]()

    def surveyed() -> Iterator[Sample]:
        for k, sample in enumerate(dataset.every_sample() if for_core else dataset.surveyed_samples()):
            seen.update(sample.frame.types.tolist())
            if k % stride == 0:
                yield sample

    return choose_frames(surveyed(), cutoff, distances), seen


def _counts_in(data: Dataset, n_types: int, n_frames: int | None = None) -> NeighborCounts:
    """Reads the data when it is first called: the surveyed frames, or about `n_frames` at even intervals."""
    stride = max(1, sum(map(len, data.surveyed_frames)) // n_frames) if n_frames else 1

    @cache
    def counts(cutoff: float) -> tuple[list[int], int]:
        systems = zip(data.systems, data.surveyed_frames, strict=True)
        samples = (system.sample(int(k)) for system, frames in systems for k in frames[::stride])
        return most_neighbors(samples, cutoff, n_types)

    return counts

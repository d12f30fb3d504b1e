"""Everything before step 1: the input, the data and their faults, the model and its statistics."""

import secrets
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

from ...runtime.frames import Floats
from ...runtime.host.files import PathLike
from ...runtime.library import limits
from ..data import Request, Sample, open_systems
from ..data.frame_choice import Choice, choose_frames
from ..data.graphs import GraphBuilder
from ..data.sources import check_numbering
from ..data.survey import most_neighbors
from ..graph.indexing import NeighborCounts
from ..plain_data import Keys
from ..potential import Potential, PotentialConfig
from ..potentials.sharing import DESCRIPTOR, Sharing, check_room_for_cases
from ..potentials.starter import Crowds
from ..schema import parse
from .distributed import World
from .draft import Draft, Survey
from .inputs.config import DataConfig, Input, TaskSettings, read_input
from .inputs.layout import Layout
from .inputs.multitask import MultiInput, parse_input
from .joining import join
from .sampler import Dataset, Sampler
from .start import Source, Start
from .statistics import bias_labels
from .step.loss import Term
from .task import Say, State, Task, about, state_of_task, titled

SURVEYED_FRAMES = 20_000  # with --skip-neighbor-stat
SAMPLED_FRAMES = 200  # for a look at the numbers of neighbours, and the first of every system


@dataclass(frozen=True)
class Setup:
    input: Input | MultiInput
    translated: Keys  # the input as plain data, in today's layout
    model_section: Keys  # with which this run would start again
    tasks: list[Task]
    sharing: Sharing
    steps: int
    seed: int
    resumed: State | None  # the run that is restarted

    @property
    def models(self) -> dict[str, Potential]:
        return {task.name: task.model for task in self.tasks}


@dataclass(frozen=True)
class _Data:
    """Those of one head."""

    terms: list[Term]
    training: Dataset
    validation: Dataset | None
    survey: Survey
    crowds: Crowds


def set_up(path: PathLike, start: Start, world: World, skip_neighbor_stat: bool, say: Say) -> Setup:
    given = read_input(path)
    try:
        layout = Layout(given)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    source = None if start.mode == "new" else Source(start, layout.sections)
    resumed = source.run() if source else None
    drafts, sections = _drafts(layout, source, str(path), say)
    settings = parse_input(layout.for_parsing(sections), str(path))
    options, by_task = settings.training, settings.tasks()
    _settle(drafts, by_task, layout.sharing, str(path))

    method = options.neighbor_graph_method
    graphs = {name: GraphBuilder(method, draft.config.cutoff, world.device) for name, draft in drafts.items()}
    seed = (resumed or {}).get("seed", secrets.randbits(32)) if options.seed is None else options.seed
    seed = world.from_first(seed)

    data = {}
    for name, draft in drafts.items():
        with about(name):
            data[name] = _read_data(by_task[name], draft, skip_neighbor_stat, _saying_of(name, say))
    epoch_lengths = {name: Sampler(own.training, [seed]).batches_per_epoch(world.size) for name, own in data.items()}
    weights = options.weights(epoch_lengths, {name: own.training.n_systems for name, own in data.items()})

    donors = {name: drafts[name].propose_donors(own.training, own.survey) for name, own in data.items()}
    tasks = {}
    for k, (name, own) in enumerate(data.items()):
        users = layout.sharing.users(name, DESCRIPTOR)
        crowds = Crowds.largest([data[user].crowds for user in users])
        with about(name):
            drafts[name].take_donors([donors[user] for user in users])
            model = drafts[name].build(own.survey, crowds).to(world.device)
        tasks[name] = Task(
            name=name,
            settings=by_task[name],
            model=model,
            terms=own.terms,
            training_data=own.training,
            validation_data=own.validation,
            graphs=graphs[name],
            seed=seed + k,
            shortest_distance=own.survey.shortest,
            probability=weights[name] / sum(weights.values()),
            resumed=state_of_task(resumed, name),
        )
    join(tasks, drafts, layout.sharing, world)

    resolved = {name: _finish(task, drafts[name], data[name].survey) for name, task in tasks.items()}
    return Setup(
        input=settings,
        translated=given | {"model": layout.folded(sections)},
        model_section=layout.folded(resolved),
        tasks=list(tasks.values()),
        sharing=layout.sharing,
        steps=options.steps(epoch_lengths),
        seed=seed,
        resumed=resumed,
    )


def _saying_of(name: str, say: Say) -> Say:
    return lambda line: say(titled(name, line))


def _drafts(layout: Layout, source: Source | None, path: str, say: Say) -> tuple[dict[str, Draft], dict[str, Keys]]:
    """One for each head, and its completed section."""
    drafts, sections = {}, {}
    for name, section in layout.sections.items():
        own_say = _saying_of(name, say)
        with about(name):
            earlier = source.earlier(name, layout.finetune_heads.get(name), own_say) if source else None
            drafts[name] = Draft(section, earlier, own_say)
            sections[name] = drafts[name].complete(path, partial(_training_systems, layout, path))

    # With --use-pretrain-script, a new head that takes the net of an old one also takes its description.
    for taker, owner, part, _ in layout.sharing.links:
        if part != DESCRIPTOR and drafts[taker].has_new_net and not drafts[owner].has_new_net:
            sections[taker][part] = sections[owner][part]
    return drafts, sections


def _training_systems(layout: Layout, path: str) -> list[str]:
    """Of all heads, so that those without a type_map get the same one."""
    configs = [parse(DataConfig, section, path, key) for key, section in layout.training_data().items()]
    return [system for config in configs for system in config.systems]


def _settle(drafts: Mapping[str, Draft], by_task: Mapping[str, TaskSettings], sharing: Sharing, path: str) -> None:
    configs = {name: own.model for name, own in by_task.items()}
    try:
        sharing.check(configs)
        if not any(draft.earlier for draft in drafts.values()):
            check_room_for_cases(configs)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    for name, draft in drafts.items():
        with about(name):
            draft.settle(configs[name])


def _finish(task: Task, draft: Draft, survey: Survey) -> Keys:
    with about(task.name):
        section = draft.finish(task.model, survey)
        if task.probability and not any(parameter.requires_grad for parameter in task.model.parameters()):
            raise ValueError("neither the descriptor nor the fitting net is trainable; set `trainable` in one of them")
    return section


def _read_data(settings: TaskSettings, draft: Draft, skip_neighbor_stat: bool, say: Say) -> _Data:
    config = draft.config
    terms = settings.loss.terms(config.outputs)
    data, validation = _open_data(settings, config, terms, say)
    distances = draft.known_distances()
    (shortest, frames), seen = _survey(data, config.cutoff, skip_neighbor_stat, distances, bool(settings.model.zbl))
    _warn_of_units(shortest, config.cutoff)
    if validation:
        _survey(validation, config.cutoff, skip_neighbor_stat)

    n_types = len(config.type_map)
    crowds = Crowds(_counts_in(data, n_types), _counts_in(data, n_types, SAMPLED_FRAMES))
    return _Data(terms, data, validation, Survey(shortest, distances, frames, seen), crowds)


def _warn_of_units(shortest: float, cutoff: float) -> None:
    if shortest >= cutoff:
        _warn(f"no atom has a neighbour within {cutoff:g} A; check that the cutoff is in Angstrom")
    elif shortest < limits().closest_plausible:
        _warn(f"two atoms of the data are {shortest:.3f} A apart; check that the data are in Angstrom")


def _open_data(
    settings: TaskSettings, config: PotentialConfig, terms: list[Term], say: Say
) -> tuple[Dataset, Dataset | None]:
    """For training, and for validation."""
    labels = {label for term in terms for label in term.labels}
    labels |= {*settings.loss.weight_labels, *bias_labels(config)}
    request = Request.of(config, sorted(labels))
    data = _open(settings.data.training_data, "training_data", request, terms, say)
    validation = None
    if settings.data.validation_data:
        validation = _open(settings.data.validation_data, "validation_data", request, terms, say)
        check_numbering(data.systems + validation.systems)
    for doubt in settings.loss.doubts():
        _warn(doubt)
    return data, validation


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def _open(config: DataConfig, key: str, request: Request, terms: list[Term], say: Say) -> Dataset:
    systems = open_systems(config.systems, replace(request, label_keys=config.label_keys()))
    dataset = Dataset(systems, config, f"training.{key}")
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

"""Everything before step 1: the input, the data and their faults, the model and its statistics."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...runtime.host.files import PathLike
from ..data.graphs import GraphBuilder
from ..data.partners import graphs_for, longest_shift
from ..plain_data import Keys
from ..potential import Potential
from ..potentials.sharing import DESCRIPTOR, Sharing, check_room_for_cases
from ..potentials.starter import Crowds
from ..schema import parse
from .distributed import World
from .draft import Draft, Survey
from .inputs.config import DataConfig, Input, TaskSettings
from .inputs.layout import Layout
from .inputs.multitask import MultiInput, parse_input
from .inputs.reading import read_input
from .joining import join
from .reading_data import read_data
from .sampler import Sampler
from .start import Source, Start
from .step.loss import takes_hessians
from .task import Say, State, Task, about, state_of_task, titled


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
            data[name] = read_data(by_task[name], draft, skip_neighbor_stat, _saying_of(name, say))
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
            graphs=graphs_for(model, graphs[name]),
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


def _check_spins(task: Task) -> None:
    """Now, and not when a faulty frame is drawn."""
    if partners := task.model.partners:
        for dataset in filter(None, (task.training_data, task.validation_data)):
            for sample in dataset.surveyed_samples():
                longest_shift(sample, np.array(partners.scales), task.model.cutoff)


def _finish(task: Task, draft: Draft, survey: Survey) -> Keys:
    with about(task.name):
        _check_spins(task)
        section = draft.finish(task.model, survey)
        task.model.config = task.model.config.model_copy(update={"hessian_mode": takes_hessians(task.terms)})
        if task.probability and not any(parameter.requires_grad for parameter in task.model.parameters()):
            raise ValueError("neither the descriptor nor the fitting net is trainable; set `trainable` in one of them")
    return section

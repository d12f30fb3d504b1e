"""Fits the statistics of a run's heads, and makes one model of them."""

import warnings
from collections.abc import Mapping

from ..potentials.sharing import DESCRIPTOR, FITTING_NET, Link, Sharing, number_cases
from .distributed import World
from .draft import Draft
from .statistics import Pooled
from .task import Task, about


def join(tasks: Mapping[str, Task], drafts: Mapping[str, Draft], sharing: Sharing, world: World) -> None:
    """As in DeePMD-kit, the offsets are fitted before any weights are shared."""
    models = {name: task.model for name, task in tasks.items()}
    earlier = next(iter(drafts.values())).earlier
    if earlier is None:
        number_cases(models)
    if earlier is None or earlier.mode == "finetune":
        for name in tasks:
            with about(name):
                _fit_statistics(name, tasks, drafts[name], sharing)
    for model in models.values():
        model.load_state_dict(world.from_first({name: value.cpu() for name, value in model.state_dict().items()}))

    for link in sharing.changed_by_tying(models) if earlier else ():
        _warn_of_lost_weights(link, drafts)
    sharing.tie(models)
    for names in sharing.twins(models) if earlier is None or earlier.mode != "restart" else ():
        _warn_of_twins(names, is_new=earlier is None)


def _fit_statistics(name: str, tasks: Mapping[str, Task], draft: Draft, sharing: Sharing) -> None:
    """The owner of a shared part fits it to the data of all the heads that hold it."""
    task, earlier = tasks[name], draft.earlier
    statistics = task.statistics()
    owner, *others = sharing.holders(name, DESCRIPTOR)
    if earlier is None and name == owner:
        task.model.fit_statistics(Pooled([statistics, *(tasks[other].statistics() for other in others)]))

    owner, *others = sharing.holders(name, FITTING_NET)
    if draft.has_new_net and name == owner and task.model.config.inputs:
        weighted = [(tasks[other].statistics(), tasks[other].probability) for other in others]
        statistics.fit_inputs(task.probability, weighted)

    if draft.has_new_net:
        statistics.fit_bias(residual=draft.starter.has_known_offsets)
    elif earlier and not earlier.keeps_offsets:
        statistics.fit_bias(residual=True)


def _warn_of_lost_weights(link: Link, drafts: Mapping[str, Draft]) -> None:
    remedy = f"give it a {link.part} of its own"
    if link.part == FITTING_NET:
        if drafts[link.taker].has_new_net:
            return
        if drafts[link.owner].has_new_net:
            remedy = f"list it before {link.owner} in model_dict, since that head's net is new"
    _warn(
        f"the head {link.taker} shares the {link.part} of {link.owner}, whose weights replace those that it has "
        f"from the file, so it no longer gives that file's results; to keep them, {remedy}"
    )


def _warn_of_twins(names: list[str], is_new: bool) -> None:
    remedy = "set fitting_net.dim_case_embd to the number of heads" if is_new else "start each from another head"
    _warn(
        f"the heads {', '.join(names)} share all their weights and have the same case embedding, so they can differ "
        f"in their offsets alone, however their data differ; {remedy}, or give each a fitting_net of its own"
    )


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)

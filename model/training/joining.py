"""Fits the statistics of a run's heads, and makes one model of them."""

from collections.abc import Mapping

from ...runtime.host.warn import warn
from ..potentials.sharing import DESCRIPTOR, FITTING_NET, Link, Sharing, have_same_weights, number_cases
from ..potentials.starter import Earlier
from .distributed import World
from .draft import Draft
from .statistics import Pooled
from .task import Task, about


def join(tasks: Mapping[str, Task], drafts: Mapping[str, Draft], sharing: Sharing, world: World) -> None:
    models = {name: task.model for name, task in tasks.items()}
    earlier = next(iter(drafts.values())).earlier
    mode = earlier.mode if earlier else "new"
    if mode == "new":
        number_cases(models)
    for name, draft in drafts.items():
        with about(name):
            _fit_statistics(name, tasks, draft, sharing)
    sharing.tie(models)
    for name, draft in drafts.items():
        with about(name):
            _fit_offsets(tasks[name], draft)
    for model in models.values():
        model.load_state_dict(world.from_first({name: value.cpu() for name, value in model.state_dict().items()}))

    for link in sharing.links:
        _warn_of_lost_weights(link, drafts[link.taker].earlier, drafts[link.owner].earlier)
    for names in sharing.twins(models) if mode != "restart" else ():
        _warn_of_twins(names, is_new=mode == "new")


def _fit_statistics(name: str, tasks: Mapping[str, Task], draft: Draft, sharing: Sharing) -> None:
    """The owner of a shared part fits it to the data of all the heads that hold it."""
    task = tasks[name]
    holders = sharing.holders(name, DESCRIPTOR)
    if draft.earlier is None and name == holders[0]:
        task.model.fit_statistics(Pooled([tasks[each].statistics() for each in holders]))

    owner, *others = sharing.holders(name, FITTING_NET)
    if draft.has_new_net and name == owner and task.model.config.inputs:
        weighted = [(tasks[other].statistics(), tasks[other].probability) for other in others]
        task.statistics().fit_inputs(task.probability, weighted)


def _fit_offsets(task: Task, draft: Draft) -> None:
    earlier = draft.earlier
    if earlier is None or earlier.new_head:
        task.statistics().fit_bias(residual=draft.starter.has_known_offsets)
        task.statistics().fit_scales()
    elif draft.added_types:
        if task.statistics().fit_added_bias(draft.added_types, may_move_others=not earlier.keeps_offsets):
            reason = "the data have another zero of energy, so " * (task.model.config.kind == "energy")
            draft.starter.say(f"{reason}the old elements' offsets are refitted too")
    elif earlier.mode == "finetune" and not earlier.keeps_offsets:
        task.statistics().fit_bias(residual=True)


def _warn_of_lost_weights(link: Link, taker: Earlier | None, owner: Earlier | None) -> None:
    if taker is None or owner is None or (link.part == FITTING_NET and taker.new_head):
        return
    if link.part == FITTING_NET and owner.new_head:
        remedy = f"list it before {link.owner} in model_dict, since that head's net is new"
    elif not have_same_weights(link, taker.model, owner.model):
        remedy = f"give it a {link.part} of its own"
    else:
        return
    warn(
        f"the head {link.taker} shares the {link.part} of {link.owner}, whose weights replace those that it has "
        f"from the file, so it no longer gives that file's results; to keep them, {remedy}"
    )


def _warn_of_twins(names: list[str], is_new: bool) -> None:
    remedy = "set fitting_net.dim_case_embd to the number of heads" if is_new else "start each from another head"
    warn(
        f"the heads {', '.join(names)} share all their weights and have the same case embedding, so they can differ "
        f"in their offsets alone, however their data differ; {remedy}, or give each a fitting_net of its own"
    )

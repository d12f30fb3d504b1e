"""Everything before step 1: the input, the data and their faults, the model and its statistics."""

import secrets
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

from ...runtime.host.files import PathLike
from ...runtime.neighbors.edges import CLOSEST_PLAUSIBLE
from ..data import Request, Sample, open_systems
from ..data.frame_choice import Choice, choose_frames
from ..data.graphs import GraphBuilder
from ..data.sources import check_numbering
from ..heads.base import HEADS
from ..nn.mlp import MLP
from ..plain_data import Keys, section_at
from ..potentials.fitted.intent import warn_of_jumps, warn_of_lone_atoms, with_lone_atoms_pinned
from ..potentials.fitted.potential import Model
from ..potentials.fitted.slots import SAMPLED_FRAMES, counts_in, with_cap_settled, with_enough_slots
from ..schema import parse
from .distributed import World
from .inputs.config import DataConfig, Input, read_input
from .inputs.tensorflow_keys import fold_type_embedding, preset_atom_energies, refuse_imported_form, spread_scale
from .inputs.type_names import type_map_from_data
from .sampler import Dataset
from .start import Pretrained, Start, with_selection_applied
from .statistics import Statistics, bias_labels
from .step.loss import EnergyLoss, Term

SURVEYED_FRAMES = 20_000  # with --skip-neighbor-stat


@dataclass(frozen=True)
class Setup:
    input: Input
    translated: dict[str, Any]  # the plain data that `input` was parsed from
    model: Model
    terms: list[Term]
    training_data: Dataset
    validation_data: Dataset | None
    graphs: GraphBuilder
    seed: int
    shortest_distance: float
    resumed: dict[str, Any] | None  # the state of the run that is restarted


def set_up(path: PathLike, start: Start, world: World, skip_neighbor_stat: bool, say: Callable[[str], None]) -> Setup:
    given = read_input(path)
    pretrained = None if start.mode == "new" else Pretrained(start)
    _complete_model(given, pretrained, str(path), say)
    settings = parse(Input, given, str(path))
    config, training = with_selection_applied(settings.model), settings.training
    model = pretrained.adopt(config) if pretrained else None
    resumed = pretrained.training if pretrained and start.mode == "restart" else None
    if start.mode == "restart" and resumed is None:
        raise ValueError(f"{start.path} holds a model but no run to continue; start from it with --init-model")
    graphs = GraphBuilder(training.neighbor_graph_method, config.descriptor.cutoff, world.device)
    seed = (resumed or {}).get("seed", secrets.randbits(32)) if training.seed is None else training.seed
    seed = world.from_first(seed)

    output = HEADS[config.fitting_net.type].OUTPUT
    terms = settings.loss.terms(output)
    labels = {*chain(*(term.labels for term in terms)), *settings.loss.weight_labels, *bias_labels(output)}
    request = Request.of(config, sorted(labels))
    data = _open(training.training_data, "training_data", request, terms, say)
    held_out = training.validation_data
    validation = _open(held_out, "validation_data", request, terms, say) if held_out else None
    if validation:
        check_numbering(data.systems + validation.systems)
    if isinstance(settings.loss, EnergyLoss):
        for key in settings.loss.half_set():
            _warn(f"the loss term {key} is off, because one of start_pref_{key} and limit_pref_{key} is 0")
    (shortest, frames), seen = _survey(data, graphs.cutoff, skip_neighbor_stat)
    if shortest >= graphs.cutoff:
        _warn(f"no atom has a neighbour within {graphs.cutoff:g} A; check that the cutoff is in Angstrom")
    elif shortest < CLOSEST_PLAUSIBLE:
        _warn(f"two atoms of the data are {shortest:.3f} A apart; check that the data are in Angstrom")
    absent = [name for t, name in enumerate(config.type_map) if t not in seen]
    if absent and (pretrained is None or pretrained.new_head):
        listed = " ".join(absent[:8]) + f" and {len(absent) - 8} more" * (len(absent) > 8)
        _warn(f"no training frame has {listed}, so the model's results for them will mean nothing")
    if validation:
        _survey(validation, graphs.cutoff, skip_neighbor_stat)

    sampled = counts_in(data, len(config.type_map), SAMPLED_FRAMES)
    if model is None:
        descriptor = config.descriptor.with_sel(counts_in(data, len(config.type_map)))
        config = config.model_copy(update={"descriptor": with_enough_slots(descriptor, sampled, say)})
        model = Model(with_lone_atoms_pinned(config, given["model"]["descriptor"], say))
        warn_of_jumps(model.config)
    else:
        model = with_cap_settled(model, config.descriptor, sampled, start.mode == "restart", say)
    model.min_distance = min(shortest, model.min_distance or shortest)
    model.keep_frames(frames, pretrained.model if pretrained else None)
    model.to(world.device)
    statistics = cache(lambda: Statistics(model, data, graphs, config.data_stat_nbatch, seed))
    if pretrained is None:
        statistics().fit_descriptor()
    new_head = pretrained is None or pretrained.new_head
    if new_head:
        statistics().fit_parameters()
    if new_head or start.mode == "finetune":
        statistics().fit_bias(residual=not new_head)
    model.load_state_dict(world.from_first({name: value.cpu() for name, value in model.state_dict().items()}))
    warn_of_lone_atoms(model)
    _freeze(model)
    return Setup(settings, given, model, terms, data, validation, graphs, seed, shortest, resumed)


def _complete_model(given: Keys, pretrained: Pretrained | None, source: str, say: Callable[[str], None]) -> None:
    """Settles what the model section leaves to the data, or to the file that the run starts from."""
    model, training = section_at(given, "model"), section_at(given, "training")
    try:
        if pretrained is None:
            refuse_imported_form(model)
        # A graph keeps its own type embedding. A run that folded it must do so again when it is restarted.
        if pretrained is None or not _has_tensorflow_embedding(pretrained.model):
            fold_type_embedding(model)
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None

    if pretrained:
        given["model"] = pretrained.complete(given.get("model"))
        model = section_at(given, "model")
    elif model and model.get("type_map") in (None, []) and "training_data" in training:
        data = parse(DataConfig, training["training_data"], source, "training.training_data")
        model["type_map"] = type_map_from_data(model, data.systems, say)

    spread_scale(model)
    # A file without presets may hold the numbers of atom_ener among its weights, where they would count twice.
    if pretrained is None or pretrained.model.config.preset_out_bias:
        preset_atom_energies(model)


def _has_tensorflow_embedding(model: Model) -> bool:
    return any(getattr(model.config.descriptor, key, None) is not None for key in ("type_embedding", "tensorflow"))


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def _open(config: DataConfig, key: str, request: Request, terms: list[Term], say: Callable[[str], None]) -> Dataset:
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


def _survey(dataset: Dataset, cutoff: float, skip: bool) -> tuple[Choice, set[int]]:
    """Reads every frame, which checks it, and returns the shortest distance, a few frames, and the types seen."""
    stride, seen = -(-dataset.n_frames // SURVEYED_FRAMES) if skip else 1, set[int]()

    def surveyed() -> Iterator[Sample]:
        for k, sample in enumerate(dataset.every_sample()):
            seen.update(sample.frame.types.tolist())
            if k % stride == 0:
                yield sample

    return choose_frames(surveyed(), cutoff), seen


def _freeze(model: Model) -> None:
    head = model.config.fitting_net.trainable
    if not model.config.descriptor.trainable:
        model.descriptor.requires_grad_(False)
    if isinstance(head, list) and model.config.fitting_net.tensorflow and isinstance(model.head.net, MLP):
        layers = model.head.net.stages()
        if len(head) != len(layers):
            raise ValueError(f"model.fitting_net.trainable needs {len(layers)} entries, one for each layer")
        for layer, trainable in zip(layers, head, strict=True):
            layer.requires_grad_(trainable)
    elif not (all(head) if isinstance(head, list) else head):
        model.head.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError("neither the descriptor nor the fitting net is trainable; set `trainable` in one of them")

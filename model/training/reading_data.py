"""Opens the data of one head, and surveys them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from ...runtime.frames import Floats
from ...runtime.host.warn import warn
from ...runtime.library import limits
from ..data import Request, Sample, open_systems
from ..data.frame_choice import Choice, choose_frames
from ..data.sources import check_numbering
from ..data.survey import most_neighbors
from ..graph.indexing import NeighborCounts
from ..potential_config import PotentialConfig
from ..potentials.starter import Crowds
from .draft import Draft, Survey
from .inputs.config import DataConfig, TaskSettings
from .offsets import bias_labels
from .sampler import Dataset
from .step.loss import Term
from .task import Say

SURVEYED_FRAMES = 20_000  # with --skip-neighbor-stat
SAMPLED_FRAMES = 200  # for a look at the numbers of neighbours, and the first of every system


@dataclass(frozen=True)
class OpenedData:
    """Those of one head."""

    terms: list[Term]
    training: Dataset
    validation: Dataset | None
    survey: Survey
    crowds: Crowds


def read_data(settings: TaskSettings, draft: Draft, skip_neighbor_stat: bool, say: Say) -> OpenedData:
    config = draft.config
    terms = settings.loss.terms(config.outputs)
    data, validation = _open_data(settings, config, terms, say)
    distances = draft.known_distances()
    (shortest, frames), seen = _survey(data, config.cutoff, skip_neighbor_stat, distances, bool(settings.model.zbl))
    _warn_of_units(shortest, config.cutoff)
    _warn_of_idle_spins(data, config)
    if validation:
        _survey(validation, config.cutoff, skip_neighbor_stat)

    n_types = len(config.type_map)
    crowds = Crowds(_counts_in(data, n_types), _counts_in(data, n_types, SAMPLED_FRAMES))
    return OpenedData(terms, data, validation, Survey(shortest, distances, frames, seen), crowds)


def _warn_of_units(shortest: float, cutoff: float) -> None:
    if shortest >= cutoff:
        warn(f"no atom has a neighbour within {cutoff:g} A; check that the cutoff is in Angstrom")
    elif shortest < limits().closest_plausible:
        warn(f"two atoms of the data are {shortest:.3f} A apart; check that the data are in Angstrom")


def _warn_of_idle_spins(data: Dataset, config: PotentialConfig) -> None:
    magnetic = next((each.types for each in config.outputs if each.name == "force_mag"), None)
    if not magnetic:
        return
    for sample in data.surveyed_samples():
        has_moment = sample.frame.inputs["spin"].any(axis=1)
        if set(sample.frame.types[has_moment].tolist()) & set(magnetic):
            return
    names = ", ".join(config.type_map[t] for t in magnetic)
    warn(f"no atom of {names} has a moment in the data, and those of other elements are ignored; check use_spin")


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
        warn(doubt)
    return data, validation


def _open(config: DataConfig, key: str, request: Request, terms: list[Term], say: Say) -> Dataset:
    systems = open_systems(config.systems, replace(request, label_keys=config.label_keys()))
    dataset = Dataset(systems, config, f"training.{key}")
    counts = {" with ".join(t.labels): sum(len(frames) for _, frames in dataset.labelled(t.labels)) for t in terms}
    if not any(counts.values()):
        raise ValueError(
            f"training.{key} has none of the labels that the loss uses ({', '.join(counts)}): looked in "
            f"{dataset.systems[0].name}{' and the other systems' * (len(dataset.systems) > 1)}. "
            "Check the labels' names, and which terms the loss's prefactors turn on"
        )
    found = ", ".join(f"{label} in {count}" for label, count in counts.items())
    say(f"{key}: {dataset.n_frames} frames in {len(dataset.systems)} system(s); {found}")
    if key == "training_data" and (missing := [label for label, count in counts.items() if not count]):
        warn(f"the loss uses {' and '.join(missing)}, which no training frame has; that is not fitted")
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

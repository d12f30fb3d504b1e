"""Runs a model on frames of data, many at a time."""

from collections.abc import Iterable, Iterator

from ...runtime import Result, Runtime
from ..data import Sample

FRAMES_PER_CALL = 32
ATOMS_PER_CALL = 4096  # fewer frames go together if they are large, to bound the memory


def predictions(
    runtime: Runtime, samples: Iterable[Sample], atomic: bool = False, hessian: bool = False
) -> Iterator[tuple[Sample, Result]]:
    for batch in in_batches(samples):
        try:
            results = runtime._compute([sample.frame for sample in batch], atomic, hessian=hessian)
        except ValueError:
            results = [_alone(runtime, sample, atomic, hessian) for sample in batch]  # finds the frame at fault
        yield from zip(batch, results, strict=True)


def in_batches(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    batch: list[Sample] = []
    n_atoms = 0
    for sample in samples:
        size = len(sample.frame.types)
        if batch and (len(batch) == FRAMES_PER_CALL or n_atoms + size > ATOMS_PER_CALL):
            yield batch
            batch, n_atoms = [], 0
        batch.append(sample)
        n_atoms += size
    if batch:
        yield batch


def _alone(runtime: Runtime, sample: Sample, atomic: bool, hessian: bool) -> Result:
    with sample.naming_faults():
        return runtime._compute([sample.frame], atomic, hessian=hessian)[0]

"""Reads structure files, and collects the warnings."""

import warnings
from pathlib import Path

from dpaot.model.data import Request, open_systems
from dpaot.model.data.survey import every_sample

FILES = Path(__file__).parents[1] / "fixtures" / "structures"
ELEMENTS = ["O", "H", "Al", "Cu", "Si"]


def read_and_warn(path, type_map=ELEMENTS, **options):
    """The samples, and the text of each warning."""
    request = Request(type_map, 3.0, ("energy", "force", "virial"), **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        samples = list(every_sample(open_systems([path], request)))
    return samples, [str(warning.message) for warning in caught]


def read_quietly(path, type_map=ELEMENTS, **options):
    samples, messages = read_and_warn(path, type_map, **options)
    assert messages == []
    return samples


def energies(samples):
    return [sample.labels["energy"].item() for sample in samples]


def saved(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())
    return path

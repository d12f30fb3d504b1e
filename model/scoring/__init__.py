"""A model's results for data, and their errors: what `dp test` and `dp label` compute."""

from .breakdown import ByElement, WorstFrames
from .errors import (
    ENERGY_LINES,
    PER_ATOM_KEYS,
    Comparison,
    Errors,
    compare,
    detail_header,
    labels_to_score,
    note_on_labels,
    note_on_units,
    report_lines,
)
from .predictions import FRAMES_PER_CALL, predictions

__all__ = [
    "ENERGY_LINES",
    "FRAMES_PER_CALL",
    "PER_ATOM_KEYS",
    "ByElement",
    "Comparison",
    "Errors",
    "WorstFrames",
    "compare",
    "detail_header",
    "labels_to_score",
    "note_on_labels",
    "note_on_units",
    "predictions",
    "report_lines",
]

"""A model's results for data, and their errors: what `dp test` and `dp label` compute."""

from .breakdown import ByElement, WorstFrames
from .errors import INVARIANTS, PER_ATOM_KEYS, Comparison, Errors, compare, labels_to_score, note_on_labels
from .lines import ENERGY_LINES, FILE_PER_FRAME, detail_header, note_on_units, report_lines
from .predictions import in_batches, predictions

__all__ = [
    "ENERGY_LINES",
    "FILE_PER_FRAME",
    "INVARIANTS",
    "PER_ATOM_KEYS",
    "ByElement",
    "Comparison",
    "Errors",
    "WorstFrames",
    "compare",
    "detail_header",
    "in_batches",
    "labels_to_score",
    "note_on_labels",
    "note_on_units",
    "predictions",
    "report_lines",
]

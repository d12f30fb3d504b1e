"""Gives a narrow model the shortcuts of `fused`, which export keeps for models that they make faster."""

from unittest import mock

from dpaot.export import export
from dpaot.export.targets.fused import factors, shortcuts
from dpaot.runtime.artefact import Artefact

AT_ANY_COST = {"FEWEST_CHANNELS": 0, "FEWEST_WEIGHTS": 0, "MOST_SERIES_COST": 100, "MOST_NET_COST": 100}


def export_with_shortcuts(model, path, tolerance):
    with mock.patch.multiple(shortcuts, **AT_ANY_COST), mock.patch.object(factors, "MOST_COST", 100):
        export(model, path, programs=["fused"], tolerance=tolerance, device="cpu")
    (program,) = Artefact(path).programs
    assert {"net_ranks", "series_from"} <= set(program.details), program.details
    return path

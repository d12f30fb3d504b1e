"""Model deviations against DeePMD-kit's own plugin, command and function, for the same float64 models."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import OURS, WATER_MODEL, data, deepmd, dynamics, water_script
from support import assert_close

from dpaot.runtime.compat import DeepPot, calc_model_devi

PEERS = [f"graph.{k}.pth" for k in range(3)]
OWN = [f"graph.{k}.dpaot" for k in range(3)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three copies of the trained model, with the fitting nets disturbed."""
    folder = tmp_path_factory.mktemp("deviation")
    for k in range(3):
        contents, random = torch.load(WATER_MODEL, weights_only=True), torch.Generator().manual_seed(k)
        for part in ("descriptor", "fitting_net"):
            contents["model"]["_extra_state"]["model_params"][part]["precision"] = "float64"
        for name, weight in contents["model"].items():
            if "fitting_net" in name and name.endswith("matrix"):
                weight += 0.003 * torch.randn(weight.shape, generator=random)
        torch.save(contents, folder / "model.pt")
        deepmd().run("dp", "--pt", "freeze", "-c", "model.pt", "-o", PEERS[k], folder=folder)
        OURS.run("dp-export", PEERS[k], "-o", OWN[k], "--programs", "fused", "--tolerance", 1e-9, folder=folder)
    return folder


def assert_same_to_the_printed_digits(ours, theirs, columns=None):
    """Seven digits, of which the last may round either way."""
    ours, theirs = ours.read_text().splitlines(), theirs.read_text().splitlines()
    assert [line for line in ours if "step" in line] == [line for line in theirs if "step" in line]
    ours, theirs = ([line for line in lines if not line.startswith("#")] for lines in (ours, theirs))
    assert list(map(len, ours)) == list(map(len, theirs))
    assert_close(*(np.loadtxt(each, usecols=columns) for each in (ours, theirs)), rtol=1.01e-6)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("options", ["", "atomic relative 0.5 relative_v 0.01"])
def test_pair_style(folder, options, ranks):
    for side, models in ((OURS, OWN), (deepmd(), PEERS)):
        pair = f"{' '.join(models)} out_freq 2 out_file {side.name} {options}"
        dynamics(side, water_script(pair, (1, 1, 1)), folder, 2, ranks=ranks)
    assert_same_to_the_printed_digits(folder / OURS.name, folder / deepmd().name)


@pytest.fixture(scope="module")
def system(folder):
    source = data("water/data_3")
    (folder / "system" / "set.000").mkdir(parents=True)
    for name in ("type.raw", "type_map.raw"):
        (folder / "system" / name).write_bytes((source / name).read_bytes())
    for path in (source / "set.000").glob("*.npy"):
        np.save(folder / "system" / "set.000" / path.name, np.load(path)[:3].astype(float))
    return folder / "system"


@pytest.mark.parametrize("options", ["", "--real_error", "--atomic --relative 0.5"])
def test_command(folder, system, tmp_path, options):
    for side, models in ((OURS, OWN), (deepmd(), PEERS)):
        words = "-s", system, "-f", 5, "-o", tmp_path / side.name, *options.split()
        side.run("dp", "model-devi", "-m", *models, *words, folder=folder)
    columns = (0, 4, 5, 6, 7) if "real" in options else None  # DeePMD-kit scores the absent virials as zero
    assert_same_to_the_printed_digits(tmp_path / OURS.name, tmp_path / deepmd().name, columns)


def test_function(folder, system):
    """One frame, as DeePMD-kit's relative_v fails on more."""
    frames = [np.load(system / "set.000" / name)[:1] for name in ("coord.npy", "box.npy")]
    frames.append(np.loadtxt(system / "type.raw", dtype=int))
    np.savez(folder / "frames.npz", *frames)
    calls = [{}, {"frequency": 3, "atomic": True, "relative": 0.5, "relative_v": 0.01}]
    (folder / "calls.json").write_text(json.dumps(calls))
    deepmd().run("python", Path(__file__).with_name("peer_deviation.py"), "calls.json", *PEERS, folder=folder)
    for keywords, expected in zip(calls, np.load(folder / "tables.npz").values(), strict=True):
        found = calc_model_devi(*frames, [DeepPot(folder / name) for name in OWN], **keywords)
        assert_close(found, expected, rtol=1e-6)

"""The training frames that a model keeps, and the frames on which its fused program holds its tolerance."""

import json

import ase.io
import numpy as np
import pytest
import torch
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from ase.neighborlist import neighbor_list
from data_support import system_frames, train, training_input, tree_of, write_tree
from support import assert_close, command, new_model, quietly, random_frame

from dpaot.export import export
from dpaot.export.targets.fused import checked
from dpaot.export.targets.fused.frames import fused_frames
from dpaot.model import load
from dpaot.model.data import Sample
from dpaot.model.data.frame_choice import choose_frames
from dpaot.model.formats import save
from dpaot.model.kept_frames import bare_frame, to_plain
from dpaot.runtime import Runtime
from dpaot.runtime.artefact import Artefact

PERIODIC = True, True, True
WIDE = {"neuron": [25, 50, 100], "axis_neuron": 16, "type_one_side": True, "precision": "float32"}


def crystal(spacing, seed=0, repeats=2, rattle=0.04):
    """Rattled fcc hydrogen, with this distance between neighbours."""
    atoms = bulk("H", "fcc", a=spacing * 2**0.5, cubic=True).repeat(repeats)
    atoms.rattle(rattle * spacing, seed=seed)
    return atoms


def frame_of(atoms):
    return bare_frame(atoms.positions, np.zeros(len(atoms)), atoms.cell.array, PERIODIC)


def chosen_from(frames, cutoff=4.0):
    return choose_frames((Sample(frame, {}, "test") for frame in frames), cutoff)


def plain(frames):
    return [to_plain(frame) for frame in frames]


def test_rare_extremes_and_elements_are_kept():
    frames = [frame_of(crystal(2.5, seed, repeats=1)) for seed in range(200)]
    frames[33], frames[71] = frame_of(crystal(1.6, repeats=1)), frame_of(crystal(3.5, repeats=1))
    frames[133].coords[1] = frames[133].coords[0] + [0.5, 0, 0]
    frames[177].types[2] = 1
    shortest, kept = chosen_from(frames)
    assert shortest == pytest.approx(0.5)
    assert len(kept) == 8
    for rare in (frames[33], frames[71], frames[133], frames[177]):
        assert to_plain(bare_frame(rare.coords, rare.types, rare.box, rare.pbc)) in plain(kept)


def test_large_frames_are_cut_around_what_matters():
    frame = frame_of(crystal(2.5, repeats=7))
    frame.coords[900] = frame.coords[0] - [0.6, 0, 0] + frame.box[0]  # through the boundary
    frame.types[4] = -1
    _, kept = chosen_from([frame])
    assert [len(each.types) for each in kept] == [256] * len(kept)
    assert chosen_from(kept).shortest_distance == pytest.approx(0.6, abs=1e-5)


def test_frames_follow_their_elements():
    model = new_model(type_map=["O", "H", "C"])
    coords, types, box = random_frame(0, n_types=3)
    model.frames = [bare_frame(coords, types, box, PERIODIC), bare_frame([[0, 0, 0]], [1], None, [False] * 3)]
    (frame,) = model.in_precision("float32").with_elements(["C", "O"]).frames
    assert_close(frame.coords[frame.types == 0], coords[types == 2], atol=1e-6)
    assert_close(frame.coords[frame.types == 1], coords[types == 0], atol=1e-6)


@pytest.mark.slow
def test_frames_stay_with_the_model(here):
    data = system_frames(3)
    document = training_input(write_tree(here / "data", tree_of(data)), {"training.enable_ema": True})
    assert train(document) == 0
    kept = plain(load("model.ckpt.pt").frames)
    assert sorted(frame["coords"] for frame in kept) == sorted(f["coord"].round(6).ravel().tolist() for f in data)

    document["training"]["numb_steps"] += 1
    assert train(document, "--restart", "model.ckpt.pt") == 0
    assert command("dp", "change-bias", "model.ckpt.pt", "-b", 1, 2, "-o", "shifted.pt") == 0
    assert command("dp", "freeze", "-o", "frozen.pth", "--programs", "fused") == 0
    for path in ("model.ckpt.pt", "model_ema.ckpt.pt", "shifted.pt", "frozen.pth"):
        assert plain(load(path).frames) == kept
    assert "training frames" in Artefact("frozen.pth").programs[0].details["measured_on"]

    other = write_tree(here / "other", tree_of(system_frames(2, seed=50)))
    assert train(training_input(other, {"training.save_ckpt": "tuned"}), "--finetune", "frozen.pth") == 0
    assert len(tuned := plain(load("tuned.pt").frames)) == 5
    assert tuned[2:] == kept


def with_description(path, edit):
    contents = torch.load(path)
    edit(contents["model"])
    torch.save(contents, path)
    return path


def test_file_from_before_frames_were_kept(tmp_path):
    save(path := tmp_path / "old.pt", new_model())
    assert load(with_description(path, lambda description: description.pop("frames"))).frames == []


@pytest.mark.parametrize(
    ("change", "message"),
    [({"types": [0, 2]}, "not in type_map"), ({"coords": [0.0]}, "reshape"), ({"box": [0.0] * 9}, "cell is flat")],
)
def test_faulty_frames_are_refused(tmp_path, change, message):
    model = new_model()
    model.frames = [bare_frame(*random_frame(0, n=2), PERIODIC)]
    save(path := tmp_path / "model.pt", model)
    with pytest.raises(ValueError, match=f"model.pt.*{message}"):
        load(with_description(path, lambda description: description["frames"][0].update(change)))


def test_generated_frames_go_well_beyond_the_kept_ones():
    model = new_model({"sel": [8]}, type_map=["H"])
    model.frames = [frame_of(crystal(1.5, seed)) for seed in range(4)]
    frames, density = fused_frames(model, None), 2**0.5 / 1.5**3
    for half in (frames.tuning, frames.unseen):
        assert max(len(each.types) / each.volume for each in half if each.volume) > 1.9 * density
    assert not {json.dumps(each) for each in plain(frames.tuning)} & {json.dumps(each) for each in plain(frames.unseen)}


@pytest.mark.slow
def test_cap_among_equal_distances_fails_no_check(tmp_path):
    model = new_model({"sel": [9]}, capped=True, type_map=["H"])
    model.frames = [frame_of(crystal(2.0, repeats=1, rattle=0)), bare_frame([[0, 0, 0]], [0], 2 * np.eye(3), PERIODIC)]
    assert Artefact(export(model, tmp_path / "model", programs=["fused"])).programs[0].error["forces"] <= 1e-6


@pytest.mark.slow
def test_check_covers_frames_that_tuning_never_saw(tmp_path, monkeypatch):
    def tuned_on_lone_atoms(model, data):
        frames = fused_frames(model, data)
        return frames._replace(tuning=[each for each in frames.tuning if len(each.types) < 2 and each.box is None])

    monkeypatch.setattr(checked, "fused_frames", tuned_on_lone_atoms)
    with pytest.raises(ValueError, match="cannot meet the tolerance: its force error is"):
        export(new_model(), tmp_path / "model", programs=["fused"])


@pytest.fixture(scope="module")
def hydrogen(tmp_path_factory):
    """The folder of a model of hydrogen at 0.45 atoms per cubic Angstrom, with a Morse potential for labels."""
    frames = [crystal(1.464, seed, rattle=0.055) for seed in range(20)]
    for atoms in frames:
        i, vec, r = neighbor_list("iDd", atoms, 5.0)
        decay, forces = np.exp(-2 * (r - 1.5)), np.zeros((len(atoms), 3))
        np.add.at(forces, i, (-4 * (decay**2 - decay) / r)[:, None] * vec)
        atoms.calc = SinglePointCalculator(atoms, energy=(decay**2 - 2 * decay).sum() / 2, forces=forces)
    document = {
        "model": {
            "type_map": ["H"],
            "descriptor": {"type": "se_e2_a", "seed": 1, **WIDE},
            "fitting_net": {"neuron": [64] * 3, "precision": "float32", "seed": 1},
        },
        "learning_rate": {"start_lr": 3e-3, "stop_lr": 3e-4, "decay_steps": 30},
        "training": {"training_data": {"systems": ["data.xyz"], "batch_size": 1}, "numb_steps": 80, "seed": 1},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("hydrogen"))
        ase.io.write("data.xyz", frames)
        ase.io.write(
            "dilute.xyz", [crystal(3.5, seed) for seed in range(4)] + [ase.Atoms("H2", [[0, 0, 0], [0, 0, 1]])]
        )
        assert train(document) == 0
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "source",
    ["as trained", pytest.param("without frames", marks=pytest.mark.full), "with data of another phase"],
)
def test_dense_hydrogen_is_within_the_tolerance(hydrogen, tmp_path, source):
    model = load(hydrogen / "model.ckpt.pt")
    if source != "as trained":
        model.frames = []
    data = hydrogen / "dilute.xyz" if "data" in source else None
    fused = Runtime(quietly(export, model, tmp_path / "model", programs=["fused"], data=data))
    exact = Runtime(model.in_precision("float64"))
    for spacing in (1.3, 1.464, 2.0, 3.5):
        frame = frame_of(crystal(spacing, seed=99))
        found, expected = (each.evaluate(frame.coords, frame.types, frame.box) for each in (fused, exact))
        assert_close(found.forces, expected.forces, atol=1e-4)

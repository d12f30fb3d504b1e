"""What the grade says, and that it goes with the weights that it was fitted for and with no others."""

import json

import numpy as np
import pytest
import torch
from composite_support import composite_model
from data_support import system_frames, train, training_input, tree_of, with_changes, write_tree, write_xyz
from grade_support import grades_of, squeezed, usual_frame, with_grade
from multitask_support import HARD, SOFT, heads_in, two_heads
from support import assert_close, command, model_file, new_model

from dpaot.model import load
from dpaot.model.data import Request, open_systems
from dpaot.model.extrapolation import sample
from dpaot.model.extrapolation.grade import KEY
from dpaot.model.formats import save
from dpaot.model.training import grading
from dpaot.runtime.arguments import to_frames
from dpaot.runtime.integrations.features import Features

TRAINING = [usual_frame(seed) for seed in range(60)]
FRAME = usual_frame(100)
NO_GRADE = "has no extrapolation grade; fit one with: dp-export MODEL --data"


@pytest.fixture
def model():
    return with_grade(new_model(), TRAINING[:20])


def as_frames(labelled):
    return [(frame["coord"], frame["types"], frame["box"]) for frame in labelled]


def test_one_in_a_hundred_held_out_atoms_passes_one():
    model = with_grade(new_model(), TRAINING)
    held_out = [usual_frame(seed) for seed in range(100, 200)]
    grades, types = grades_of(model, *held_out), np.concatenate([types for _, types, _ in held_out])
    for t in (0, 1):
        assert 0.002 < (grades[types == t] > 1).mean() < 0.03
    assert (grades_of(model, squeezed(FRAME, 0.6)) > 1).mean() > 0.9


def test_it_is_the_leverage():
    """Squared, and up to one factor for each element. These features are too narrow to be projected."""
    model = with_grade(new_model({"neuron": [2], "axis_neuron": 1}, {"neuron": [2]}), TRAINING)

    coords, types, boxes = map(np.array, zip(*TRAINING, FRAME, strict=True))
    both = Features(model, "cpu").of_atoms(to_frames(model.info, coords, types, boxes, None, {})[0])
    first = slice(256 // 24)  # frames, which set the scale of each kind of feature
    features = np.concatenate([each / np.sqrt((each[first] ** 2).sum(2).mean()) for each in both], axis=2)
    for t in (0, 1):
        known = features[:-1][types[:-1] == t]
        centered = features[-1][types[-1] == t] - known.mean(0)
        covariance = np.cov(known.T, bias=True) + 1e-10 * (known**2).sum(1).mean() * np.eye(4)
        leverage = np.einsum("na,ab,nb->n", centered, np.linalg.inv(covariance), centered)
        ratio = grades_of(model, FRAME)[types[-1] == t] ** 2 / leverage
        assert_close(ratio, ratio.mean(), rtol=0.02)


def test_it_ignores_rotation_and_order(model):
    coords, types, box = FRAME
    random = np.random.default_rng(0)
    rotation, order = np.linalg.qr(random.normal(size=(3, 3)))[0], random.permutation(len(types))
    moved = coords[order] @ rotation + 3, types[order], box @ rotation
    assert_close(grades_of(model, moved), grades_of(model, FRAME)[order], rtol=1e-8)


@pytest.mark.parametrize(
    "descriptor", [{}, {"type": "se_atten_v2", "attn_layer": 0, "sel": 20}], ids=["nets", "one net"]
)
def test_an_element_that_the_data_lacked_is_not_familiar(descriptor):
    model = with_grade(new_model(descriptor, type_map=["O", "H", "C"]), TRAINING)
    coords, types, box = FRAME
    doped = np.where(np.arange(24) == 0, 2, types)
    grades = grades_of(model, (coords, doped, box))
    assert grades[0] == 1000
    distances = np.linalg.norm((((coords - coords[0]) @ np.linalg.inv(box) + 0.5) % 1 - 0.5) @ box, axis=1)
    assert grades[distances < 4].min() > 100
    assert_close(grades[distances > 4], grades_of(model, FRAME)[distances > 4], rtol=1e-9)
    assert (grades_of(model.with_elements(["C"]), (coords, 0 * types, box)) == 1000).all()


def test_atoms_that_are_all_alike_do_not_flag_each_other():
    model = new_model({"precision": "float32"}, {"precision": "float32"})
    crystal = 2.2 * np.indices((2, 2, 2)).reshape(3, -1).T, np.zeros(8, int), 4.4 * np.eye(3)
    with_grade(model, [crystal])
    assert grades_of(model, (crystal[0] + 0.123, *crystal[1:])).max() < 1
    assert grades_of(model, squeezed(crystal, 0.99)).min() > 1


def test_a_core_hides_no_close_pair(model):
    def pair(distance):
        return [[0, 0, 0], [distance, 0, 0]], np.array([0, 1]), None

    cored = model.with_core(1.4)
    assert_close(grades_of(cored, pair(0.5), pair(1.0)), grades_of(model, pair(0.5), pair(1.0)), atol=0)
    assert grades_of(cored, pair(0.5))[0] > 2 * grades_of(cored, pair(1.0))[0]


@pytest.mark.parametrize("name", ["hybrid", "sum with other types", "sum of nets"])
def test_it_follows_cuts_casts_and_names(name):
    model = with_grade(composite_model(name), [usual_frame(seed, 3) for seed in range(12)])
    coords, types, box = FRAME
    expected = grades_of(model, (coords, 2 - 2 * types, box))
    assert_close(grades_of(model.with_elements(["C", "O"]), FRAME), expected, rtol=1e-8)
    assert_close(grades_of(model.with_names(["X", "Y", "Z"]), (coords, 2 - 2 * types, box)), expected, atol=0)
    assert_close(grades_of(model.in_precision("float32"), (coords, 2 - 2 * types, box)), expected, rtol=0.02)


def test_it_is_gone_once_a_weight_changes(model, tmp_path):
    save(tmp_path / "before.pt", model)
    assert_close(grades_of(load(tmp_path / "before.pt"), FRAME), grades_of(model, FRAME), atol=0)
    assert KEY not in load(tmp_path / "before.pt").config.info

    stored = torch.load(tmp_path / "before.pt")
    next(value for name, value in stored["weights"].items() if name.endswith("matrix")).mul_(1.001)
    torch.save(stored, tmp_path / "edited.pt")
    next(model.parameters()).detach().mul_(1.001)
    save(tmp_path / "after.pt", model)
    for changed in (model, load(tmp_path / "edited.pt"), load(tmp_path / "after.pt")):
        with pytest.raises(ValueError, match=NO_GRADE):
            grades_of(changed, FRAME)


@pytest.mark.parametrize("damage", [{"entry_of_type": [0, 2]}, {"arrays": "AAAA"}, {"entry_of_type": None}])
def test_a_damaged_grade_is_refused(model, tmp_path, damage):
    save(tmp_path / "model.pt", model)
    stored = torch.load(tmp_path / "model.pt")
    stored["model"]["config"]["info"][KEY] |= damage
    torch.save(stored, tmp_path / "model.pt")
    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "model.pt")


def test_a_tensor_model_has_none():
    dipole = load(model_file("dipole"))
    with pytest.raises(ValueError, match="for energy models, and this is a dipole model"):
        with_grade(dipole, TRAINING)
    with pytest.raises(ValueError, match="only an energy model has an extrapolation grade"):
        grades_of(dipole, FRAME)


def test_the_sample_is_bounded_and_misses_no_element_or_system(here, monkeypatch):
    monkeypatch.setattr(sample, "ENOUGH_ATOMS", 40)
    frames = system_frames(40)
    rare = [frame | {"types": np.where(np.arange(8) == 0, 2, frame["types"])} for frame in frames[:6]]
    names = {"type_map.raw": ["O", "H", "C"]}
    paths = [write_tree("large", tree_of(frames) | names), write_tree("rare", tree_of(rare) | names)]
    paths += [write_tree(f"small{k}", tree_of(system_frames(1, n=5, seed=k)) | names) for k in range(30)]
    systems = open_systems(paths, Request(["O", "H", "C"], 3.5))

    def chosen(budget):
        return list(sample.chosen_atoms(systems, [np.arange(each.n_frames) for each in systems], 3, budget))

    assert sum(len(frame.types) == 5 for frame, _ in chosen(10**6)) == 30
    assert len(chosen(10**6)) == 30 + 1 + 6  # one of `large`, and then only the rare element is wanted
    assert sum(2 in frame.types[atoms] for frame, atoms in chosen(50)) == sample.FEWEST_FRAMES
    assert len(chosen(50)) < 16


@pytest.mark.slow
def test_only_the_last_checkpoints_of_a_run_have_one(here):
    frames = system_frames(12)
    changes = {"training.save_freq": 3, "training.enable_ema": True, "training.ema_decay": 0.5}
    document = training_input(write_xyz("data.xyz", frames), changes)
    assert train(document) == 0
    assert load("model.ckpt-3.pt").grade is load("model_ema.ckpt-3.pt").grade is None
    last, averaged = (grades_of(load(name), *as_frames(frames)) for name in ("model.ckpt.pt", "model_ema.ckpt.pt"))
    assert max(last.max(), averaged.max()) < 1
    assert load("model.ckpt.pt").grade.n_atoms == 96
    assert not np.array_equal(load("model.ckpt.pt").grade.mean, load("model_ema.ckpt.pt").grade.mean)

    assert command("dp", "change-bias", "model.ckpt.pt", "-b", 1, 2, "-o", "shifted.pt") == 0
    assert_close(grades_of(load("shifted.pt"), *as_frames(frames)), last, atol=0)

    assert train(with_changes(document, {"training.numb_steps": 12}), "--restart", "model.ckpt.pt") == 0
    assert load("model.ckpt-9.pt").grade is None
    assert load("model.ckpt-12.pt").grade.weights_digest != load("shifted.pt").grade.weights_digest
    assert KEY not in json.dumps(load("model.ckpt.pt").config.model_dump(mode="json"))

    dense = system_frames(5, n=14)
    document = training_input(write_xyz("dense.xyz", dense), changes | {"training.save_ckpt": "tuned"})
    assert train(document, "--finetune", "shifted.pt") == 0
    assert load("tuned-3.pt").grade is None
    assert load("tuned.pt").grade.n_atoms == 70


def test_each_head_has_its_own(here, capsys):
    assert train(two_heads()) == 0
    heads = heads_in()
    assert (heads["soft"].grade.n_atoms, heads["Hard"].grade.n_atoms) == (32, 30)
    for name, own, other in (("soft", SOFT, HARD), ("Hard", HARD, SOFT)):
        assert grades_of(heads[name], *as_frames(own)).max() < grades_of(heads[name], *as_frames(other)).min()
    capsys.readouterr()
    assert command("dp", "show", "model.ckpt.pt", "model-branch", "extrapolation") == 0
    shown = capsys.readouterr().out
    assert "extrapolation: a grade, fitted to 30 atoms" in shown
    assert KEY not in shown


def test_a_failed_fit_does_not_cost_the_checkpoint(here, monkeypatch, capsys):
    def fails(*_):
        raise MemoryError("no room")

    monkeypatch.setattr(grading, "fitted_grade", fails)
    assert train(training_input(write_xyz("data.xyz", system_frames()))) == 0
    assert "the model gets no extrapolation grade: no room" in capsys.readouterr().err
    assert load("model.ckpt-6.pt").grade is None

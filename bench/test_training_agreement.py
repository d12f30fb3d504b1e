"""Full-sized models learn as they do in DeePMD-kit, and alike whether they are compiled or not."""

import json
import time

import numpy as np
import pytest
from data_support import crystals_and_clusters, curve, reported_dpa4_input, with_changes
from harness import DATA, OURS, data, deepmd, printed_error, training_rows
from peer import trained, write_input, write_small_data
from support import assert_close

from dpaot.model import load


def test_compiled_dpa4_on_crystals_and_clusters(tmp_path, rounds, note):
    """The full job that test_dpa4.py runs narrowly."""
    document = reported_dpa4_input(crystals_and_clusters(tmp_path / "data", 1000))
    curves = {}

    def run(compiled):
        (tmp_path / "input.json").write_text(json.dumps(with_changes(document, {"model.use_compile": compiled})))
        times, _ = training_rows(OURS, tmp_path, flags=["--skip-neighbor-stat"])
        output = (tmp_path / "output.log").read_text()
        assert output.count("compiling the training step") == compiled
        assert "eagerly" not in output, output
        curves[compiled] = curve(tmp_path / "lcurve.out")
        note(f"seconds to step 1, compiled {compiled}", times[1])
        return (times[30] - times[1]) / 29

    note("s per step, compiled and eager", rounds(1, lambda: run(True), lambda: run(False)))
    for name in ("mae_e_trn", "mae_f_trn"):
        difference = np.abs(curves[True][name] - curves[False][name]).max() / curves[False][name].max()
        note(f"largest difference of {name}, as a share of its largest value", float(difference))
        assert difference < 0.02


@pytest.mark.parametrize("name", ["dpa1", "dpa1_attention", "dpa2", "dpa3_molecules", "dpa4"])
def test_loss_falls_as_in_deepmd(tmp_path, rounds, note, name):
    """This checks the initial weights, which reference outputs cannot."""
    write_input(name, tmp_path)
    frames = data("molecules" if "molecules" in name else "water/data_3")
    rounds(1, lambda: max(training_rows(OURS, tmp_path, timed=False)[0].values()))
    errors = {}
    for side, folder in (("dpaot", tmp_path), ("DeePMD-kit", trained(name))):
        output = OURS.run("dp", "test", "-m", folder / "model.ckpt.pt", "-s", frames, "-n", 10, folder=tmp_path)
        errors[side] = printed_error("Force  RMSE", output)
        note(f"force RMSE on 10 frames of each system, {side}", errors[side])
        columns = curve(folder / "lcurve.out")
        note(f"force error in lcurve.out, {side}", columns.get("rmse_f_val", columns.get("mae_f_val")).tolist())
    assert errors["dpaot"] < 1.05 * errors["DeePMD-kit"]


@pytest.mark.parametrize(
    ("name", "steps", "system", "lines"),
    [
        ("spin", 200, "spin/data_2", ["Force atom RMSE", "Force spin RMSE"]),
        ("property", 300, "property/data_0", ["PROPERTY RMSE"]),
        # Half its batches have no label that counts, and in a short run their draw decides the error.
        ("dos", 2000, "dos/atomic_system", ["Atomic DOS RMSE"]),
        ("hessian", 20, "hessian/H8C4N2O", ["Force  RMSE", "Hessian RMSE"]),
    ],
)
def test_other_losses_fall_as_in_deepmd(tmp_path, rounds, note, name, steps, system, lines):
    """The example inputs as they are, but for their paths and their number of steps."""
    document = json.loads(data(f"inputs/{name}.json").read_text().replace('"../', f'"{DATA}/'))
    document["training"]["stop_batch" if name == "dos" else "numb_steps"] = steps
    folders = {}

    def run():
        start = time.monotonic()
        folders.update(train_both(document, tmp_path))
        return time.monotonic() - start

    rounds(1, run)
    assert list(curve(folders["dpaot"] / "lcurve.out")) == list(curve(folders["DeePMD-kit"] / "lcurve.out"))
    outputs = {
        side: OURS.run("dp", "test", "-m", "model.ckpt.pt", "-s", data(system), "-a", "-n", 40, folder=folder)
        for side, folder in folders.items()
    }
    errors = {line: {side: printed_error(line, output) for side, output in outputs.items()} for line in lines}
    note("errors", errors)
    assert all(each["dpaot"] < 1.1 * each["DeePMD-kit"] for each in errors.values()), errors


def train_both(document, parent, *flags):
    """Returns the folder of each side."""
    folders = {}
    for side in (OURS, deepmd()):
        folder = folders[side.name] = parent / side.name
        folder.mkdir(parents=True)
        (folder / "input.json").write_text(json.dumps(document))
        side.run("dp", "--pt", "train", "input.json", "--skip-neighbor-stat", *flags, folder=folder)
    return folders


def example_with_two_heads(seed):
    """The descriptor is se_e2_a, since the force error of the example's own does not fall in so short a run."""
    document = json.loads(data("inputs/multitask_shared_fitting.json").read_text().replace('"../', f'"{DATA}/'))
    descriptor = json.loads(data("inputs/se_e2_a.json").read_text())["model"]["descriptor"]
    changes = {
        "model.shared_dict.dpa2_descriptor": descriptor | {"precision": "float32", "seed": seed},
        "model.shared_dict.shared_fit_with_id.precision": "float32",
        "model.shared_dict.shared_fit_with_id.seed": seed,
        "learning_rate": {"start_lr": 2e-3, "stop_lr": 1e-4, "decay_steps": 20},
        "training.numb_steps": 600,
        "training.seed": 9 + seed,
    }
    return with_changes(document, changes)


def test_multitask_losses_fall_as_in_deepmd(tmp_path, rounds, note):
    """Each side draws its own weights, heads and frames, so the means of three runs are compared."""
    runs = []

    def run():
        start, seed = time.monotonic(), len(runs) + 1
        runs.append(train_both(example_with_two_heads(seed), tmp_path / str(seed)))
        return time.monotonic() - start

    def error_of(folder, head):
        model = "-m", folder / "model.ckpt.pt", "--head", head
        output = OURS.run("dp", "test", *model, "-s", data("water/data_3"), "-n", 10, folder=tmp_path)
        return printed_error("Force  RMSE", output)

    rounds(3, run)
    curves = {side: curve(folder / "lcurve.out") for side, folder in runs[0].items()}
    assert list(curves["dpaot"]) == list(curves["DeePMD-kit"])
    errors = {}
    for head in ("water_1", "water_2"):
        for side in curves:
            errors[head, side] = [error_of(folders[side], head) for folders in runs]
            note(f"force RMSE of {head} on 10 frames, {side}", errors[head, side])
    for head in ("water_1", "water_2"):
        assert max(errors[head, "dpaot"]) < 0.6 * curves["dpaot"][f"rmse_f_trn_{head}"][0]
        assert np.mean(errors[head, "dpaot"]) < 1.05 * np.mean(errors[head, "DeePMD-kit"])


def heads_at_rest(systems):
    """An input whose one step moves no weight. The heads share all that they can, and `systems` has their data."""
    descriptor = {"type": "se_atten", "sel": 28, "rcut": 4.0, "neuron": [4, 8], "axis_neuron": 3, "attn_layer": 0}
    net = {"neuron": [8, 8], "dim_case_embd": 3, "numb_fparam": 2, "numb_aparam": 1}
    head = {"type_map": "types", "descriptor": "features", "fitting_net": "net"}
    return {
        "model": {
            "shared_dict": {"types": ["O", "H", "Cr"], "features": descriptor, "net": net},
            "model_dict": dict.fromkeys(systems, head),
        },
        "learning_rate": {"start_lr": 1e-14, "stop_lr": 1e-15},
        "loss_dict": {name: {"type": "ener"} for name in systems},
        "training": {
            "data_dict": {name: {"training_data": {"systems": own, "batch_size": 1}} for name, own in systems.items()},
            "model_prob": {name: k + 2 for k, name in enumerate(systems)},
            "numb_steps": 1,
        },
    }


def test_multitask_statistics_and_offsets(tmp_path):
    """Of a new model, and of one that is fine-tuned from DeePMD-kit's in each of the ways that a head can be."""
    write_small_data(tmp_path, np.random.default_rng(0))
    first, second, third = (str(tmp_path / str(k)) for k in range(3))

    def compare(folders, heads, keys):
        for head in heads:
            ours, theirs = (load(folder / "model.ckpt.pt", head).state_dict() for folder in folders.values())
            for key in filter(lambda key: key.endswith(keys), theirs):
                assert_close(ours[key], theirs[key], atol=1e-8, err_msg=f"{head}: {key}")

    folders = train_both(heads_at_rest({"aaa": [first, second], "B": [third]}), tmp_path / "new")
    compare(folders, ["aaa", "B"], ("mean", "std", "out_bias", "case_embedding"))

    document = heads_at_rest({"aaa": [third], "from_b": [first, third], "new": [second]})
    document = with_changes(document, {"model.model_dict.from_b.finetune_head": "B"})
    tuned = train_both(document, tmp_path / "tuned", "--finetune", folders["DeePMD-kit"] / "model.ckpt.pt")
    compare(tuned, ["aaa", "from_b", "new"], "")

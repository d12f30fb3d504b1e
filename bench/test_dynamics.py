"""Molecular dynamics in LAMMPS, on one core, with the same weights on both sides."""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import floor
import harness
import pytest
import torch
from harness import (
    OURS,
    ROOT,
    WATER_MODEL,
    Side,
    by_vectors,
    deepmd,
    deepmd_tensorflow,
    example_input,
    exported,
    water_dynamics,
    water_script,
)
from peer import CACHE, for_timing, forms
from peer_graphs import graphs

NAMES = {"dpa1": "DPA-1", "dpa1_attention": "DPA-1 with attention", "dpa2": "DPA-2", "dpa3": "DPA-3", "dpa4": "DPA-4"}
MOST_KILOBYTES = {"dpa3": 700, "dpa4": 50}  # for each atom


def in_precision(source, target, precision):
    """A DeePMD-kit checkpoint with the same weights in another precision."""
    contents = torch.load(source, weights_only=True)
    for part in ("descriptor", "fitting_net"):
        contents["model"]["_extra_state"]["model_params"][part]["precision"] = precision
    torch.save(contents, target)


def report_floor(report, case, seconds, operations, precision="float32"):
    ratio = seconds / floor.seconds(operations, precision), "times the floor"
    report(case, "MFLOP per atom", operations / 1e6, ratio=ratio)


def report_speed(report, case, ours, theirs, form, target):
    ratio = theirs / ours, "times as fast"
    report(case, "µs per atom and step", 1e6 * ours, 1e6 * theirs, ratio, form_name(form.file), at_least=target)


def form_name(file):
    return f"{'compressed ' * (file.stem == 'small')}`{file.suffix}`"


class Form(NamedTuple):
    """One way for DeePMD-kit to run a model, and dpaot's artefact of the same weights."""

    peer: Side
    file: Path
    artefact: Path


def fastest(candidates, rounds, note, count, dynamics):
    """The form that DeePMD-kit runs fastest in one trial of each; then its time, and dpaot's, over `count` rounds."""
    trials = {form: dynamics(form.peer, form.file).microseconds for form in candidates if len(candidates) > 1}
    for form, microseconds in trials.items():
        note(f"us per atom and step in the trial, DeePMD-kit {form.file.name}", microseconds)
    best = min(trials, key=trials.get, default=candidates[0])
    runs = (OURS, best.artefact), (best.peer, best.file)
    ours, theirs = rounds(count, *(lambda run=run: 1e-6 * dynamics(*run).microseconds for run in runs))
    return best, theirs, ours


@pytest.mark.parametrize(
    ("precision", "target"),
    [("float32", by_vectors(35, 20)), ("float64", by_vectors(15, 9))],
    ids=["float32", "float64"],
)
def test_se_e2_a(tmp_path, rounds, report, note, precision, target):
    """The trained model of water, against both of DeePMD-kit's compressed forms."""
    peer = deepmd()
    in_precision(WATER_MODEL, tmp_path / "model.pt", precision)
    example_input("se_e2_a", tmp_path, precision)
    peer.run("dp", "--pt", "freeze", "-c", "model.pt", "-o", "frozen", folder=tmp_path)
    peer.run("dp", "--pt", "compress", "-i", "frozen.pth", "-o", "small.pth", "-t", "input.json", folder=tmp_path)
    graph = graphs("se_e2_a", precision, trained_water=True) / "small.pb"
    own = exported(graph, f"water-graph-{precision}", "fused", tmp_path)

    def dynamics(side, file, timed=True):
        return water_dynamics(side, file, tmp_path, 300 if side == OURS else 10, timed=timed)

    both = [Form(deepmd_tensorflow(), graph, own), Form(peer, tmp_path / "small.pth", own)]
    best, theirs, ours = fastest(both, rounds, note, 3, dynamics)
    plain = [dynamics(OURS, own, timed=False), dynamics(best.peer, best.file, timed=False)]
    assert plain[0].thermo[0, 1] == pytest.approx(plain[1].thermo[0, 1], abs=1e-5 * plain[0].atoms)
    case = f"`se_e2_a`, {precision}"
    report_speed(report, case, ours, theirs, best, target)
    report_floor(report, case, ours, floor.fused_operations(own), precision)
    report(case, "peak MB", *(run.megabytes for run in plain))


def forms_of_dpa(name, program, folder):
    """TensorFlow has DPA-1 alone, and trains its own weights, since its equations differ a little."""
    own = exported(for_timing(name) / "model.ckpt.pt", name, program, folder)
    found = [Form(deepmd(), file, own) for file in forms(name)]
    if name.startswith("dpa1"):
        graph = graphs(name, "float32") / ("small.pb" if program == "fused" else "graph.pb")
        found.append(Form(deepmd_tensorflow(), graph, exported(graph, f"{name}-graph", program, folder)))
    return found


@pytest.mark.parametrize(
    ("name", "program", "copies", "steps", "target"),
    [
        ("dpa1", "fused", 2, (200, 10), 10),
        ("dpa1_attention", "native", 1, (10, 4), by_vectors(4, 2.8)),
        ("dpa2", "native", 1, (40, 10), by_vectors(9, 6)),
        ("dpa3", "native", 1, (10, 2), by_vectors(13, 8)),
        ("dpa4", "native", 1, (10, 6), by_vectors(5.5, 2.8)),
    ],
    ids=["dpa1", "dpa1_attention", "dpa2", "dpa3", "dpa4"],
)
def test_dpa(tmp_path, rounds, report, note, name, program, copies, steps, target):
    """In float32, against the fastest of DeePMD-kit's forms. Memory per atom is the growth when the box is doubled."""

    def dynamics(side, model, count=None, length=copies, timed=True):
        count = count or steps[side != OURS]
        # Both cover the same few fs: in a longer run, atoms fall into the holes of a barely trained model.
        timestep = 0.0005 * min(steps[1] / count, 1)
        script = water_script(model, (length, copies, copies), timestep)
        return harness.dynamics(side, script, tmp_path, count, timed, warm_up=4 * timed)

    best, theirs, ours = fastest(forms_of_dpa(name, program, tmp_path), rounds, note, 2, dynamics)
    own = best.artefact
    report_speed(report, NAMES[name], ours, theirs, best, target)
    operations = floor.fused_operations(own) if program == "fused" else floor.native_operations(own)
    report_floor(report, NAMES[name], ours, operations)

    slopes, energies = [], []
    for side, model in ((OURS, own), (best.peer, best.file)):
        small, large = (dynamics(side, model, 1, length, timed=False) for length in (copies, 2 * copies))
        slopes.append((large.megabytes - small.megabytes) / small.atoms)
        energies.append(small.thermo[0, 1] / small.atoms)
    assert energies[0] == pytest.approx(energies[1], abs=1e-5)
    ours, theirs = (1024 * slope for slope in slopes)
    ratio = None if name in MOST_KILOBYTES else (ours / theirs, "of the memory")
    report(NAMES[name], "kB for each further atom", ours, theirs, ratio, at_most=MOST_KILOBYTES.get(name, 0.5))


@pytest.mark.parametrize("name", ["srtab", "hybrid"])
def test_composite(tmp_path, rounds, report, note, name):
    """In float32. Only TensorFlow has use_srtab with se_e2_a."""

    def dynamics(side, model):
        steps = 200 if side == OURS else 10
        return water_dynamics(side, model, tmp_path, steps, timestep=0.005 / steps)  # the same few fs

    graph = graphs(name, "float32", trained_water=name == "srtab") / "small.pb"
    found = [Form(deepmd_tensorflow(), graph, exported(graph, f"{name}-graph", "fused", tmp_path))]
    if name == "hybrid":
        own = exported(for_timing(name) / "model.ckpt.pt", name, "fused", tmp_path)
        found += [Form(deepmd(), file, own) for file in forms(name)]
    best, theirs, ours = fastest(found, rounds, note, 3, dynamics)
    runs = [water_dynamics(*run, tmp_path, 1) for run in ((OURS, best.artefact), (best.peer, best.file))]
    assert runs[0].thermo[0, 1] == pytest.approx(runs[1].thermo[0, 1], abs=1e-5 * runs[0].atoms)
    case = {"srtab": "`se_e2_a` with `use_srtab`", "hybrid": "`se_e2_a` and `se_e2_r`"}[name]
    ratio = theirs / ours, "times as fast"
    report(case, "µs per atom in LAMMPS", 1e6 * ours, 1e6 * theirs, ratio, form_name(best.file), at_least=10)


def test_cost_of_a_core(tmp_path, rounds, report):
    """The demo's model and its crystal at 600 K."""
    folder, demo = CACHE / "demo", ROOT / "examples" / "demo"
    if not (folder / "model.ckpt.pt").exists():
        OURS.run("python", demo / "demo.py", folder, "--inputs-only", folder=tmp_path)
        OURS.run("dp", "train", "input.json", folder=folder)
    OURS.run("dp-export", folder / "model.ckpt.pt", "-o", "plain", "--programs", "fused", folder=tmp_path)
    OURS.run("dp-export", folder / "model.ckpt.pt", "-o", "core", "--programs", "fused", "--zbl", folder=tmp_path)
    script = (demo / "in.lammps").read_text().rpartition("run")[0] + "thermo_style custom step pe etotal\n"

    def seconds(name):
        return 1e-6 * harness.dynamics(OURS, script.replace("model.dpaot", name), tmp_path, 60, warm_up=40).microseconds

    with_core, plain = rounds(15, lambda: seconds("core"), lambda: seconds("plain"))
    ratio = with_core / plain, "times that without"
    report("the demo's model with `--zbl`", "µs per atom in LAMMPS", 1e6 * with_core, ratio=ratio, at_most=1.05)


def test_export_of_dpa4(tmp_path, rounds, report):
    """Each with its default options, and with nothing in the compiler's cache."""

    def seconds(side, *words):
        cache, start = tempfile.mkdtemp(dir=tmp_path), time.monotonic()
        side.run("env", f"TMPDIR={cache}", "TORCHINDUCTOR_COMPILE_THREADS=1", *words, folder=tmp_path, timed=True)
        return time.monotonic() - start

    checkpoint = for_timing("dpa4") / "model.ckpt.pt"
    ours, theirs = rounds(
        1,
        lambda: seconds(OURS, "dp-export", checkpoint, "-o", "model.dpaot"),
        lambda: seconds(deepmd(), "dp", "--pt", "freeze", "-c", checkpoint, "-o", checkpoint.with_name("frozen")),
    )
    report("DPA-4", "seconds to export", ours, theirs, (ours / theirs, "of the time"), "`dp freeze`", at_most=0.5)

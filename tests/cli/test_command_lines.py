"""DeePMD-kit's command lines: every command and flag, the names of models, and the log."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from data_support import system_frames, training_input, tree_of, write_tree
from support import FIXTURES, ROOT, assert_close, command, model_file, quietly, random_frame, shared, succeeds

from dpaot.cli import backends
from dpaot.cli.commands import COMMANDS, REFUSED, parser_for
from dpaot.cli.files import frozen
from dpaot.cli.files.inputs import model_named
from dpaot.cli.main import dp_parser
from dpaot.model import load
from dpaot.model.formats import save
from dpaot.runtime import Runtime
from dpaot.runtime.artefact import Artefact, is_artefact

# `dp --help` of DeePMD-kit 3.2.0: the words that a command requires, then each flag under all its names.
DEEPMD_KIT = {
    "train input.json": [
        "-m|--mpi-log workers",
        "-i|--init-model m",
        "-r|--restart m",
        "-f|--init-frz-model m",
        "-t|--finetune m",
        "--use-pretrain-script",
        "-o|--output o",
        "--skip-neighbor-stat",
        "--model-branch h",
        "--force-load",
    ],
    "freeze": [
        "-c|--checkpoint-folder|--checkpoint c",
        "-o|--output o",
        "-n|--node-names n",
        "-w|--nvnmd-weight w",
        "--head|--model-branch h",
        "--hessian",
        "--lower-kind graph",
    ],
    "test": [
        "-m|--model m",
        "-s|--system s",
        "-f|--datafile f",
        "--train-data i",
        "--valid-data i",
        "-S|--set-prefix set",
        "-n|--numb-test 1",
        "-r|--rand-seed 1",
        "--shuffle-test",
        "-d|--detail-file d",
        "-a|--atomic",
        "--head|--model-branch h",
    ],
    "compress": [
        "-m|--mpi-log master",
        "-i|--input i",
        "-o|--output o",
        "-s|--step 0.01",
        "-e|--extrapolate 5",
        "-f|--frequency -1",
        "-c|--checkpoint-folder c",
        "-t|--training-script t",
        "--head|--model-branch h",
    ],
    "model-devi": [
        "-m|--models a b",
        "-s|--system s",
        "-S|--set-prefix set",
        "-o|--output o",
        "-f|--frequency 1",
        "--real_error",
        "--atomic",
        "--relative 1",
        "--relative_v 1",
    ],
    "convert-from 0.12": ["-i|--input-model i", "-o|--output-model o"],
    "convert-backend in out": ["--atomic-virial"],
    "neighbor-stat -r 6": ["-s|--system s", "-r|--rcut 6", "-t|--type-map O H", "--mixed-type|--one-type"],
    "change-bias model": [
        "-s|--system s",
        "-f|--datafile f",
        "-b|--bias-value -93.5 -187.1",
        "-n|--numb-batch 1",
        "-m|--mode set",
        "-o|--output o",
        "--model-branch h",
    ],
    "show model model-branch type-map descriptor fitting-net size observed-type serialization-tree": [],
    "transfer": ["-r|--raw-model r", "-O|--old-model o", "-o|--output o"],
    "doc-train-input": ["--out-type json", "--multi-task"],
    "gui": ["-p|--port 6042", "--bind_all"],
    "train-nvnmd input.json": ["-i|--init-model m", "-r|--restart m", "-s|--step s2", "--skip-neighbor-stat"],
    "eval-desc": ["-m|--model m", "-s|--system s", "-f|--datafile f", "-o|--output o", "--dtype fp32", "--head h"],
    "embed": ["-m|--model m", "-s|--system s", "-f|--datafile f", "-o|--output o", "--dtype fp32", "--head h"],
    "pretrained download DPA-3.1-3M": ["--cache-dir c"],
}
EVERYWHERE = ["-v|--log-level DEBUG", "-l|--log-path log"]
SUFFIXES = {
    ".pb": ["tf", "tensorflow"],
    ".pth": ["pt", "pytorch"],
    ".pte": ["pt-expt", "pytorch-exportable"],
    ".savedmodeltf": ["tf2", "tensorflow2"],
    ".hlo": ["jax"],
    ".json": ["pd", "paddle"],
    ".dp": ["dp", "dpmodel", "np", "numpy"],
}
GRAPH = b"\n\0 a graph of DeePMD-kit"


@pytest.fixture(autouse=True)
def _no_backend(monkeypatch):
    monkeypatch.delenv("DP_BACKEND", raising=False)


@pytest.fixture
def trained(here, artefact, monkeypatch):
    """The folder of a run, where exporting only copies a ready artefact."""
    ready = artefact("se_e2_a", "fused")

    def copy(source, target, **options):
        load(source)
        os.replace(shutil.copy(ready, "scratch"), target)

    monkeypatch.setattr(frozen, "export_quickly", copy)
    shutil.copy(model_file("se_e2_a"), "model.ckpt.pt")


def dp(line):
    return command("dp", *line.split())


def written():
    return sorted(set(os.listdir()) - {"model.ckpt.pt"})


@pytest.mark.parametrize("line", DEEPMD_KIT, ids=lambda line: line.split()[0])
def test_every_flag_is_known_or_its_command_is_refused(here, capsys, line):
    name, *required = line.split()
    page = (ROOT / "docs" / "commands.md").read_text()
    assert f"`{name}" in page
    for entry in DEEPMD_KIT[line] + EVERYWHERE:
        flags, *values = entry.split()
        for flag in flags.split("|"):
            words = [*required, flag, *values]
            if name in REFUSED:
                assert command("dp", name, *words) == 1
                assert capsys.readouterr().err == f"dp {name}: error: {REFUSED[name]}\n"
            else:
                assert parser_for(name, "dp").parse_args(words).run
                assert f"`{flag}`" in page


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "lmp"])
def test_help(capsys, name):
    assert dp(f"{name} --help") == 0
    assert "--log-path FILE" in capsys.readouterr().out


def test_backend_flags():
    for suffix, names in SUFFIXES.items():
        for name in names:
            for flags in ([f"--{name}"], ["-b", name], [f"--backend={name}"]):
                chosen = dp_parser().parse_args([*flags, "change-bias", "-b", "1"])
                assert backends.named(chosen.backend).suffixes[0] == suffix
                assert chosen.arguments == ["-b", "1"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("frezze", 2, "no command 'frezze'; did you mean freeze?"),
        ("-b caffe freeze", 2, "no backend 'caffe'"),
        ("freeze -w weights.npy", 1, "leave -w out"),
        ("test", 1, "cannot read frozen_model: no such file"),
        ("convert-backend model.ckpt.pt model.dp", 1, "writes no .dp files"),
        ("convert-backend model.ckpt.pt model.savedmodel", 1, "writes no .savedmodel files"),
        ("convert-from -i model.ckpt.pt -o model.pbtxt", 1, "writes no .pbtxt files"),
        ("convert-backend model.ckpt.pt new.pt --precision float32", 1, "--precision applies to artefacts"),
        ("convert-backend model.ckpt.pt model.ckpt.pt", 1, "would replace model.ckpt.pt"),
        ("model-devi -m model.ckpt model.ckpt -o model.ckpt.pt", 1, "would replace model.ckpt.pt"),
        ("train input.json -i model.ckpt.pt -o model.ckpt.pt", 1, "would replace model.ckpt.pt"),
        ("show model.ckpt.pt -l model.ckpt.pt", 1, "the log would replace"),
        ("freeze -l model.ckpt.pt", 1, "the log would replace"),
        ("freeze -o graph.pb -l graph.pb", 1, "the log would replace"),
    ],
)
def test_refusals_leave_nothing(here, capsys, line, status, message):
    shutil.copy(model_file("se_e2_a"), "model.ckpt.pt")
    assert dp(line) == status
    assert message in capsys.readouterr().err
    assert written() == []
    assert Path("model.ckpt.pt").read_bytes() == model_file("se_e2_a").read_bytes()


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("freeze", ["frozen_model.pb", "frozen_model.pth"]),
        ("--tf freeze -n o_energy", ["frozen_model.pb"]),
        ("--pt freeze -o graph.000", ["graph.000.pth"]),
        ("--pt freeze -o graph.pb", ["graph.pb"]),
        ("--pt-expt freeze", ["frozen_model.pte"]),
        ("--pt-expt freeze --lower-kind graph", ["frozen_model.pt2"]),
        ("freeze -c model.ckpt -o graph.dpaot", ["graph.dpaot"]),
        ("compress -i model.ckpt -o small", ["small.pb", "small.pth"]),
        ("convert-backend model.ckpt.pt graph.pth --atomic-virial", ["graph.pth"]),
        ("convert-from 1.2 -i model.ckpt.pt", ["convert_out.pb"]),
    ],
)
def test_names_of_outputs(trained, capsys, line, names):
    assert dp(line) == 0
    assert written() == names
    assert all(map(is_artefact, names))
    assert capsys.readouterr().out.count("DeePMD-kit cannot read") == (names != ["graph.dpaot"])


def test_backend_from_the_environment(trained, monkeypatch):
    monkeypatch.setenv("DP_BACKEND", "tensorflow")
    assert dp("freeze -o a") == dp("--pt freeze -o b") == 0
    assert written() == ["a.pb", "b.pth"]


def test_the_link_is_renewed_and_can_be_moved(trained):
    assert dp("freeze") == dp("freeze") == dp("compress") == 0
    assert os.path.samefile("frozen_model.pb", "frozen_model.pth")
    assert len(written()) == 4
    os.mkdir("md")
    assert is_artefact(shutil.move("frozen_model.pb", "md"))


@pytest.mark.parametrize(
    "line", ["freeze -o graph", "--tf freeze -o graph", "change-bias model.ckpt.pt -b 1 2 -o graph.pb"]
)
def test_a_model_of_deepmd_kit_is_moved_aside(trained, capsys, line):
    Path("graph.pb").write_bytes(GRAPH)
    Path("graph.deepmd.pb").write_bytes(b"an earlier one")
    assert dp(line) == 0
    assert "kept as graph.deepmd-2.pb" in capsys.readouterr().out
    assert dp(line) == 0  # ours is replaced
    kept = [path.read_bytes() for path in sorted(Path().glob("graph.deepmd*"))]
    assert kept == [GRAPH, b"an earlier one"]
    assert load("graph.pb").type_map == ["O", "H"]


def test_a_failure_puts_the_model_back(here, capsys):
    Path("graph.pb").write_bytes(GRAPH)
    assert command("dp", "export", model_file("se_e2_a"), "-o", "graph.pb", "--elements", "Xe") == 1
    assert "dp export: error: " in capsys.readouterr().err
    for output in ("graph.pb", "graph"):
        assert dp(f"compress -i graph.pb -o {output}") == 1
        assert "would replace graph.pb" in capsys.readouterr().err
    assert os.listdir() == ["graph.pb"]
    assert Path("graph.pb").read_bytes() == GRAPH


def test_prefixes(here):
    Path("model.pb").write_text("one")
    assert model_named("model", backends.PYTORCH) == Path("model.pb")
    Path("model.pth").write_text("one")
    assert model_named("model", None) == Path("model.pth")
    Path("model.pth").write_text("two")
    assert model_named("model", backends.TENSORFLOW) == Path("model.pb")
    assert model_named("model", backends.PYTORCH) == Path("model.pth")
    with pytest.raises(ValueError, match=r"model could be model\.pth or model\.pb; give the whole name"):
        model_named("model", None)
    Path("model.pt").write_text("three")
    with pytest.warns(RuntimeWarning, match=r"or model\.pt; taking model\.pt"):
        assert model_named("model", None) == Path("model.pt")


@pytest.mark.parametrize("line", ["freeze", "freeze -c model.ckpt", "export model.ckpt", "train in.json -r model.ckpt"])
def test_tensorflow_checkpoints_need_freezing(here, capsys, line):
    Path("checkpoint").write_text('model_checkpoint_path: "model.ckpt-9"\nall_model_checkpoint_paths: "model.ckpt-9"\n')
    Path("model.ckpt.index").touch()
    assert dp(line) == 1
    assert "run DeePMD-kit's own `dp freeze` first" in capsys.readouterr().err


def test_conversion_to_a_checkpoint(here):
    source = FIXTURES / "containers" / "multitask.pt"
    assert command("dp", "convert-backend", source, "head.pt", "--head", "zz") == 0
    assert not is_artefact("head.pt")
    assert load("head.pt").head.out_bias.tolist() == load(source, "zz").head.out_bias.tolist()


def test_data_of_an_input_are_found_from_its_folder(here, capsys):
    shutil.copy(model_file("se_e2_a.pth"), "frozen_model.pth")
    write_tree("data/training", tree_of(system_frames(3)))
    write_tree("data/validation", tree_of(system_frames(2)))
    sections = {
        "training_data": {"systems": "../data/training"},
        "validation_data": {"systems": ["../data/validation"]},
    }
    os.mkdir("run")
    Path("run/input.json").write_text(json.dumps({"training": sections}))
    for flag, count in (("--train-data", 3), ("--valid-data", 2)):
        assert dp(f"test {flag} run/input.json -S set") == 0
        assert f"# number of test data : {count}\n" in capsys.readouterr().out
    Path("run/input.json").write_text(json.dumps({"training": {}}))
    assert dp("test --valid-data run/input.json") == 1
    assert "has no training.validation_data" in capsys.readouterr().err


def test_model_devi_finds_its_default_models(here):
    for k in range(4):
        shutil.copy(model_file("se_e2_a"), f"graph.{k:03}.pb")
    write_tree("data", tree_of(system_frames(2)))
    assert dp("model-devi -s data") == 0
    assert_close(np.loadtxt("model_devi.out")[:, 4], [0, 0], atol=1e-12)


def test_show_attributes(here, capsys):
    model = load(model_file("se_e2_a"))
    model.head.out_bias[0] = 0
    model.config.info = {}  # as in a file that records no elements
    save("model.pt", model)
    assert dp("show model.pt observed-type serialization-tree") == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == ["observed-type: H", "serialization-tree: Model", "  descriptor: SeE2A"]
    assert "matrix [2, 96, 20]" in [line.strip() for line in lines]
    assert command("dp", "show", FIXTURES / "containers" / "multitask.pt", "type-map") == 0
    assert capsys.readouterr().out.count("type-map:     O H C") == 2


def test_python_path(capsys):
    assert dp("python-path") == 0
    folder = Path(capsys.readouterr().out.strip())
    assert folder.is_absolute()
    assert (folder / "deepmd" / "__init__.py").is_file()


def test_log_gets_output_and_errors(here, capsys, monkeypatch):
    assert command("dp", "show", model_file("se_e2_a"), "type-map", "-l", "logs/dp.log") == 0
    assert Path("logs/dp.log").read_text() == capsys.readouterr().out == "type-map:     O H\n"
    assert dp("show absent.pb -l logs/dp.log") == 1
    assert Path("logs/dp.log").read_text() == "dp show: error: cannot read absent.pb: no such file\n"

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert dp("show absent.pb -l second.log") == 1
    assert os.listdir() == ["logs"]


def test_a_full_log_does_not_stop_the_command(capsys):
    assert command("dp", "show", model_file("se_e2_a"), "type-map", "-l", "/dev/full") == 0
    output, errors = capsys.readouterr()
    assert output == "type-map:     O H\n"
    assert errors == "warning: the log /dev/full ends here: No space left on device\n"


@pytest.mark.slow
def test_help_and_lammps_do_without_torch():
    script = "import sys, dpaot.cli.main, dpaot.cli.commands.lammps; print('torch' in sys.modules)"
    assert succeeds(sys.executable, "-c", script) == "False\n"


@pytest.mark.slow
def test_a_script_for_the_tensorflow_backend(here, capsys):
    Path("input.json").write_text(json.dumps(training_input(write_tree("data", tree_of(system_frames())))))
    assert dp("--tf train input.json -o resolved.json -l train.log --force-load") == 0
    assert Path("train.log").read_text().count("ms/step") == capsys.readouterr().out.count("ms/step") > 0
    assert json.loads(Path("resolved.json").read_text())["training"]["disp_file"] == "lcurve.out"

    assert dp("freeze -o graph.pb --device cpu") == 0
    assert dp("compress -i graph.pb -o small.pb --device cpu") == 0
    assert dp("test -m small.pb -s data") == 0
    assert "aoti" not in [program.kind for program in Artefact("small.pb").programs]
    frame = random_frame(0)
    found = quietly(Runtime("small.pb", "cpu").evaluate, *frame)
    assert_close(found.forces, Runtime(load("model.ckpt.pt")).evaluate(*frame).forces, atol=1e-5)


def test_change_bias_of_a_graph_writes_a_checkpoint(here):
    shutil.copy(shared("reference/tf_se_e2_a/model.pb"), "graph.pb")
    assert dp("change-bias graph.pb -b -1.5 4") == 0
    assert load("graph_updated.pb").head.out_bias.tolist() == [[-1.5], [4]]

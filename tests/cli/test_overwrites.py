"""No output of any command replaces an input, or another output."""

import json
import os
import shutil
from pathlib import Path

import pytest
from data_support import system_frames, train, training_input, tree_of, write_hdf5, write_tree, write_xyz
from support import command, model_file

FRAMES = system_frames(2)


@pytest.fixture(autouse=True)
def _inputs(here, monkeypatch):
    monkeypatch.delenv("DP_BACKEND", raising=False)
    shutil.copy(model_file("se_e2_a"), "model.ckpt.pt")
    write_tree("data/system", tree_of(FRAMES))
    write_hdf5("data.h5", "system", tree_of(FRAMES))
    write_xyz("data.xyz", FRAMES)
    Path("soft.f.out").symlink_to("data.xyz")
    Path("hard.e.out").hardlink_to("data/system/type.raw")
    Path("list.e.out").write_text("data.xyz\n")
    Path("curve.out").write_text("# step rmse_trn lr\n1 1 1\n")
    Path("curve.png").symlink_to("curve.out")
    Path("checkpoint").write_text("model.ckpt.pt")
    Path("input.json").write_text(json.dumps(training_input("data")))


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "line",
    [
        "test -m model.ckpt -s data.xyz -d soft",
        "test -m model.ckpt -s data -d hard",
        "test -m model.ckpt -f list.e.out -d list",
        "test -m model.ckpt -f list.e.out -d soft",
        "test -m model.ckpt --train-data input.json -d hard",
        "test -m model.ckpt -s data -l hard.e.out",
        "test -m absent -s data -l hard.e.out",
        "test -m model.ckpt -s data -d new -l new.f.out",
        "model-devi -m model.ckpt model.ckpt -s data -o data/system/set.000/coord.npy",
        "model-devi -m model.ckpt model.ckpt -s data.h5#/system -o data.h5",
        "model-devi -m model.ckpt model.ckpt -s data -l ./model_devi.out",
        "change-bias model.ckpt -s data.xyz -o data.xyz",
        "change-bias model.ckpt -f list.e.out -o list.e.out",
        "change-bias model.ckpt -b 1 2 -l model.ckpt_updated.pt",
        "export model.ckpt --data data.xyz -o soft.f.out",
        "export model.ckpt -l model.dpaot",
        "convert-backend model.ckpt data.xyz --data data.xyz",
        "freeze -l checkpoint",
        "freeze -l frozen_model.pb",
        "compress -i model.ckpt -l frozen_model_compressed.pth",
        "neighbor-stat -r 3 -s data -l hard.e.out",
        "plot curve.out",
        "plot soft -o new.png -l soft.f.out",
        "train input.json -o data/system/type.raw",
        "train input.json -l hard.e.out",
        "train input.json -l lcurve.out",
        "train input.json -l checkpoint",
    ],
)
def test_refused(capsys, line):
    before = everything()
    assert command("dp", *line.split()) == 1
    assert "would replace" in capsys.readouterr().err
    assert everything() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"training.disp_file": "input.json"}, (), "would replace input.json"),
        ({"training.disp_file": "hard.e.out"}, (), "would replace data/system/type.raw"),
        ({"training.disp_file": "base.pt"}, ("--init-model", "base", "--use-pretrain-script"), "would replace base.pt"),
        ({"training.save_ckpt": "frames", "training.training_data.systems": "frames-2.pt"}, (), "would replace frames"),
        ({"training.disp_file": "checkpoint"}, (), "would be both"),
        ({"training.disp_file": "model.ckpt-6.pt"}, (), "would be both"),
        ({}, ("-o", "lcurve.out"), "would be both"),
        ({}, ("-o", "input_v2_compat.json"), "would be both"),
        ({}, ("-l", "model.ckpt-6.pt"), "has the name of a checkpoint"),
    ],
)
def test_training_refused(capsys, changes, flags, message):
    shutil.copy("model.ckpt.pt", "base.pt")
    shutil.copy("data.h5", "frames-2.pt")
    document = training_input("data", changes)
    Path("input.json").write_text(json.dumps(document))
    before = everything()
    assert train(document, *flags) == 1
    assert message in capsys.readouterr().err
    assert everything() == before


def test_outputs_may_lie_among_the_data():
    for _ in range(2):
        assert command("dp", "test", "-m", "model.ckpt", "-s", "data", "-d", "data/r", "-l", "data/r.out") == 0
    assert Path("data/r.out").read_text().count("weighted average") == 1


def test_a_list_of_data_may_be_a_pipe():
    reading, writing = os.pipe()
    with open(reading) as kept_open:
        with open(writing, "w") as pipe:
            pipe.write("data.xyz\n")
        assert command("dp", "test", "-m", "model.ckpt", "-f", f"/dev/fd/{kept_open.fileno()}") == 0


def test_a_pipe_is_not_replaced_by_a_file(capsys):
    os.mkfifo("pipe")
    assert command("dp", "change-bias", "model.ckpt", "-b", 1, 2, "-o", "pipe") == 1
    assert "it is a device or a pipe" in capsys.readouterr().err
    assert Path("pipe").is_fifo()

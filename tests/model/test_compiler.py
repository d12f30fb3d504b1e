"""Compilation in folders with awkward names, and what its failure says."""

import os
import re
import shutil
from pathlib import Path

import pytest
import torch
from support import assert_close, new_model, random_frame, spawn

from dpaot.lammps_interface.plugin import build_plugin
from dpaot.model.compile.inductor import compile_package
from dpaot.model.compile.tracing import export_graph, trace
from dpaot.model.formats import save
from dpaot.runtime import Runtime
from dpaot.runtime.backends.torch_programs import load_package
from dpaot.runtime.host.compiler import build_library

AWKWARD = 'a b\'s "$é", (1) #;\\'


@pytest.fixture
def awkward(tmp_path, monkeypatch):
    """The folder for temporary files and for dpaot's cache."""
    (folder := tmp_path / AWKWARD).mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("DPAOT_CACHE", str(folder))
    return folder


def log_named_in(message):
    return Path(re.search(r"output is in (.*\.log)", str(message))[1]).read_text()


def library_of(code, folder, *flags):
    (source := folder / "source.cpp").write_text(code)
    return build_library("the trial", "trial.so", [source], [], flags, "1")


def test_library_in_an_awkward_folder(awkward):
    assert library_of("int one() { return 1; }", awkward).is_relative_to(awkward)


@pytest.mark.parametrize(
    ("code", "flags", "quoted"),
    [
        ("int one() { return first; }\nint two() { return second; }", [], r"source.cpp:1:\d+: error: .*first"),
        ("#include <absent.h>", [], r"absent\.h"),
        ("int one() { return 1; }", ["-labsent"], "-labsent"),
        ("int absent(); int one() { return absent(); }", ["-Wl,--no-undefined"], "undefined .*absent"),
    ],
)
def test_failure_quotes_the_first_error(awkward, code, flags, quoted):
    with pytest.raises(RuntimeError, match=quoted) as caught:
        library_of(code, awkward, *flags)
    assert "\n" not in str(caught.value)
    assert re.search(quoted, log_named_in(caught.value))


def test_colon_in_the_folder_of_the_plugin(tmp_path, monkeypatch):
    monkeypatch.setenv("DPAOT_CACHE", str(tmp_path / "a:b"))
    with pytest.raises(RuntimeError, match="has a colon; set DPAOT_CACHE"):
        build_plugin()


@pytest.mark.compiles
def test_package_in_an_awkward_folder(awkward, monkeypatch):
    """Export and compiled training both go this way."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(awkward))
    x, before = torch.arange(5.0), dict(os.environ)
    package = compile_package(export_graph(trace(lambda x: [2 * x], [x]), [x]))
    assert dict(os.environ) == before
    assert_close(load_package(package, torch.device("cpu"))([x])[0].numpy(), 2 * x.numpy())


@pytest.mark.compiles
@pytest.mark.full
def test_export_in_awkward_folders(awkward, monkeypatch):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    save(awkward / "model.pt", model := new_model())
    done = spawn("dp-export", awkward / "model.pt", "--programs", "aoti,fused", "--device", "cpu")
    assert done.returncode == 0, done.stdout
    found, expected = Runtime(awkward / "model.dpaot", "cpu", backend="aoti"), Runtime(model, "cpu")
    assert_close(found.evaluate(*random_frame(0)).forces, expected.evaluate(*random_frame(0)).forces, atol=1e-10)


@pytest.mark.compiles
@pytest.mark.full
def test_failed_export_quotes_the_compiler(tmp_path):
    (compiler := tmp_path / "g++").write_text(f'#!/bin/sh\nexec {shutil.which("g++")} -include absent.h "$@"\n')
    compiler.chmod(0o755)
    save(tmp_path / "model.pt", new_model())
    words = "dp-export", "model.pt", "--programs", "aoti", "--device", "cpu"
    done = spawn(*words, cwd=tmp_path, CXX=str(compiler), TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "inductor"))
    assert done.returncode == 1
    assert "absent.h: No such file" in done.stdout.splitlines()[-1]
    assert "absent.h: No such file" in log_named_in(done.stdout)

"""The checks of `dp doctor`. Whatever might crash or hang runs in a process of its own."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from ...lammps_interface import headers, plugin
from ...runtime.artefact import Artefact, selection
from ...runtime.artefact.conversion import artefact_for
from ...runtime.host import gpu
from ...runtime.host.compiler import find_compiler
from ...runtime.host.machine import cpu_flags, default_threads, torch_release, torch_version
from ...runtime.library import LIBRARY

SECONDS = 180
PACKAGES = ("dpaot", "torch", "numpy", "vesin", "ase", "triton", "onnxruntime", "onnxruntime-gpu", "lammps", "mpich")


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]  # a note is about something optional
    topic: str
    text: str
    remedy: str = ""


def _tried(topic: str, what: str, command: Sequence[object], remedy: str) -> Finding:
    """Success adds the last line that the command printed."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with tempfile.TemporaryDirectory() as folder:
        words = list(map(str, command))
        process = subprocess.Popen(words, cwd=folder, text=True, errors="replace", start_new_session=True, **pipes)  # type: ignore[call-overload]
        try:
            lines = process.communicate(timeout=SECONDS)[0].strip().splitlines() or [""]
        except subprocess.TimeoutExpired:
            return Finding("FAIL", topic, f"{what}: no answer within {SECONDS} s", remedy)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode == 0:
        return Finding("ok", topic, f"{what}: {lines[-1]}" if lines[-1] else what)
    cause = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])
    if process.returncode < 0:
        cause = f"ended by {signal.Signals(-process.returncode).name}"
    return Finding("FAIL", topic, f"{what}: {cause[:400]}", remedy)


def _trial(*arguments: object) -> list[object]:
    return [sys.executable, "-m", f"{__package__}.trials", *arguments]


def versions() -> Iterator[Finding]:
    found = {each.name.lower(): each.version for each in metadata.distributions() if each.name}
    listed = ", ".join(f"{name} {found[name]}" for name in PACKAGES if name in found)
    yield Finding("ok", "versions", f"Python {platform.python_version()}, {listed}")
    if tuple(map(int, torch_release(torch_version()).split("."))) < (2, 11):
        yield Finding("FAIL", "versions", f"torch {torch_version()} is too old", "install torch 2.11 or newer")
    if found.keys() >= {"onnxruntime", "onnxruntime-gpu"}:
        remedy = "uninstall both, and install one of them again"
        yield Finding("FAIL", "versions", "onnxruntime and onnxruntime-gpu overwrite each other", remedy)
    if not LIBRARY.exists():
        yield Finding("FAIL", "engine", f"{LIBRARY} is missing", "install dpaot again with pip, which builds it")


def compiler() -> Iterator[Finding]:
    command = find_compiler("compiling programs and plugins")
    version = subprocess.run([*command, "--version"], capture_output=True, text=True).stdout.partition("\n")[0]
    trial = [*command, "-std=c++20", "-fopenmp", "-shared", "-fPIC", "-xc++", "-include", "omp.h", os.devnull]
    yield _tried("compiler", f"{version} builds C++20 with OpenMP", trial, "install g++ 10 or newer, or set CXX")


def processor() -> Iterator[Finding]:
    sets = [name for name in ("avx512f", "avx2", "fma", "asimd", "sve") if name in cpu_flags()]
    text = f"{platform.machine()} with {' '.join(sets) or 'no wide vectors'}; {default_threads()} thread(s)"
    yield Finding("ok", "processor", text)


def gpus() -> Iterator[Finding]:
    if not gpu.capabilities():
        remedy = "if there is one, check nvidia-smi and CUDA_VISIBLE_DEVICES"
        yield Finding("note", "gpu", "no NVIDIA driver, or no visible GPU", remedy)
        return
    import torch

    built = " ".join(torch.cuda.get_arch_list()) or "no architecture that it can use"
    text = f"the driver serves CUDA {gpu.driver_version()}; torch has CUDA {torch.version.cuda}, with code for {built}"
    yield Finding("ok", "driver", text)
    for index, capability in enumerate(gpu.capabilities()):
        cause, _, remedy = (gpu.why_torch_fails(index) or "").partition("; ")
        yield Finding(
            "FAIL" if cause else "ok", f"gpu {index}", f"sm_{capability}: {cause or 'torch suits it'}", remedy
        )
        if not cause and not gpu.has_fast_float64(capability):
            yield Finding("note", f"gpu {index}", "its float64 is slow", "export with --precision float32")

    from ...model.compile.cuda_tools import why_cuda_build_fails

    cause, _, remedy = (why_cuda_build_fails() or "").partition("; ")
    yield Finding("FAIL" if cause else "ok", "gpu export", cause or "three lines of CUDA compile and link", remedy)


def _usable_gpus() -> list[int]:
    return [index for index in range(len(gpu.capabilities())) if not gpu.why_torch_fails(index)]


def devices() -> Iterator[Finding]:
    remedy = "install dpaot again on this machine; DPAOT_ISA=portable avoids the wide vectors"
    yield _tried("cpu", "a small model, in torch and in the engine", _trial("model", "cpu"), remedy)
    for index in _usable_gpus():
        remedy = "install a build of torch that suits the card and the driver"
        yield _tried(f"cuda:{index}", "a small model, against the CPU", _trial("model", f"cuda:{index}"), remedy)


def collective() -> Iterator[Finding]:
    remedy = "see that the host's name resolves, or set GLOO_SOCKET_IFNAME=lo"
    yield _tried("collective", "two ranks through gloo", _trial("ranks", "cpu"), remedy)
    if len(_usable_gpus()) > 1:
        remedy = "NCCL_DEBUG=INFO shows more; try NCCL_P2P_DISABLE=1 or NCCL_SOCKET_IFNAME=lo"
        yield _tried("collective", "two ranks through NCCL", _trial("ranks", "cuda"), remedy)


def lammps() -> Iterator[Finding]:
    if not find_spec("lammps"):
        remedy = f"{headers.INSTALL}; or for a LAMMPS of your own, run dp lammps-plugin --include DIR"
        yield Finding("note", "lammps", "not installed", remedy)
        return
    yield Finding("ok", "lammps", f"{headers.of_extra().release}; the plugin is in {plugin.build_plugin()}")
    launcher = headers.installed("mpich", "mpirun")
    remedy = f"use {launcher}, with no other MPI in LD_LIBRARY_PATH; FI_PROVIDER=tcp avoids a faulty network"
    for ranks in (1, 2):
        yield _tried("lammps", f"pair_style deepmd on {ranks} rank(s)", _trial("lammps", launcher, ranks), remedy)
    yield from _other_lammps(launcher.parent)


def _other_lammps(own_folder: Path) -> Iterator[Finding]:
    first = shutil.which("lmp")
    if first and Path(first).resolve().parent != own_folder:
        remedy = "use dp lmp, or build a plugin for it with dp lammps-plugin --include"
        yield Finding("note", "lammps", f"lmp on the path is {first}, which was not checked", remedy)


def programs(path: str) -> Iterator[Finding]:
    artefact = Artefact(artefact_for(path))
    artefact.verify()
    chosen = None
    for each in selection.candidates(artefact):
        name = f"{each.name} ({each.program.target}, {each.program.precision})"
        if each.obstacle:
            remedy = "" if chosen else selection.remedy(artefact)
            yield Finding("note", "model", f"{name} cannot run here: {each.obstacle}", remedy)
        elif chosen:
            yield Finding("ok", "model", f"{name} can run too, and is slower")
        else:
            chosen = each
            trial = _trial("artefact", artefact.path.absolute())
            yield _tried("model", f"{name} would run, as the fastest that can", trial, selection.remedy(artefact))
    if not chosen:
        yield Finding("FAIL", "model", "none of its programs can run here", selection.remedy(artefact))

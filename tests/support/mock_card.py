"""Builds the stand-in for a GPU of tests/cuda_mock, and reads its log. It needs the CUDA build of torch."""

import re
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
import torch
from support import ROOT, succeeds

from dpaot.runtime.host.compiler import build_library, cache_folder
from dpaot.runtime.host.files import write_text

SOURCES = ROOT / "tests" / "cuda_mock"
TORCH = Path(torch.__file__).parent
TOOLKIT = TORCH.parent / "nvidia" / "cu13"
needs_mock_card = pytest.mark.skipif(
    torch.cuda.is_available() or not (TOOLKIT / "include" / "crt").exists(), reason="it runs in `make test-cuda-mock`"
)


def other_functions():
    """C source for all functions of the real libraries. Those that the stand-in defines replace them."""
    declared = re.findall(r"CUDAAPI (cu\w+)\(", (TOOLKIT / "include" / "cuda.h").read_text())
    names = {name + version for name in declared for version in ("", "_v2", "_v3", "_v4")}
    for library in ("libcudart.so.*", "libcublas.so.*", "libcublasLt.so.*"):
        names |= set(re.findall(r" T (_*cu\w+)", succeeds("nm", "-D", next((TOOLKIT / "lib").glob(library)))))
    lines = ['extern "C" int mock_card_launch();']
    for name in sorted(names):
        is_product = re.match(r"cublas([SD](gemm|gemv|dot)|Gemm|LtMatmul$)", name)
        lines.append(f'extern "C" [[gnu::weak]] int {name}() {{ return {"mock_card_launch()" if is_product else 0}; }}')
    return "\n".join(lines)


@cache
def variables():
    """Under these, a process finds one card of sm_90."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    write_text(others := cache_folder() / "mock_card.cpp", other_functions())
    flags = ["-std=c++20", f"-I{TOOLKIT}/include", "-Wl,-soname,libcuda.so.1"]
    driver = build_library(
        "the mock card", "libcuda.so.1", [SOURCES / "driver.cpp", others], [SOURCES / "card.h"], flags, ""
    )
    if not driver.with_suffix("").exists():
        driver.with_suffix("").symlink_to(driver.name)

    flags = ["-std=c++20", f"-I{TORCH}/include", f"-L{TORCH}/lib", f"-Wl,-rpath,{TORCH}/lib", "-ltorch_cpu", "-lc10"]
    values = build_library(
        "the mock card", "values.so", [SOURCES / "values.cpp"], [SOURCES / "card.h"], flags, torch.__version__
    )
    return {
        "LD_PRELOAD": str(driver),
        "MOCK_CARD_VALUES": str(values),
        "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",  # so that what a kernel leaves unwritten is zero
        "CUDA_HOME": str(TOOLKIT),
        "LIBRARY_PATH": str(driver.parent),
        "TRITON_LIBCUDA_PATH": str(driver.parent),
        "TRITON_INTERPRET": "0",
    }


def export_unchecked(source, output, kind, **further):
    """A kernel computes nothing there, so a program would fail the checks of export."""
    succeeds(
        sys.executable, SOURCES / "export_unchecked.py", source, output, kind, timeout=1500, **variables() | further
    )
    return output


def events_between_marks(log):
    """For each stretch between two lines `mark`, the sum of each kind of event."""
    found = []
    for stretch in Path(log).read_text().split("mark\n")[1:-1]:
        found.append(Counter())
        for event, amount in map(str.split, stretch.splitlines()):
            found[-1][event] += float(amount)
    return found

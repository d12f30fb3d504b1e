"""The GPUs of this machine. The engine is asked first, as it needs no torch."""

import ctypes
import sys
import warnings
from functools import cache

from ..library import ask


@cache
def capabilities() -> list[int]:
    """Of each visible GPU, such as 90."""
    return ask("gpus")


def driver_version() -> str:
    """The newest CUDA that the driver serves."""
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    return f"{version.value // 1000}.{version.value % 1000 // 10}"


def index_of(device: str) -> int:
    """Of "cuda:N", or else torch's current GPU."""
    kind, _, index = device.partition(":")
    if kind == "cuda" and index:
        return int(index)
    torch = sys.modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0


def has_fast_float64(capability: int) -> bool:
    """At half the speed of float32. Other cards take 32 or 64 times as long."""
    return capability in (60, 70, 80, 90, 100)


def has_code_for(capability: int, architectures: list[str]) -> bool:
    """Machine code serves later cards of its generation, and PTX all later ones, unless it is marked with an a."""
    for kind, _, name in (architecture.partition("_") for architecture in architectures):
        built = int(name.rstrip("af"))
        portable = kind == "compute" and name.isdecimal()
        if built == capability or (
            built < capability and name[-1] != "a" and (portable or built // 10 == capability // 10)
        ):
            return True
    return False


@cache
def why_torch_fails(index: int) -> str | None:
    """Whether torch can compute on that GPU, with the remedy if not."""
    if reason := ask("absent gpu", gpu=index):
        return reason
    import torch

    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA; install a CUDA build of it"
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return f"the driver is too old for CUDA {torch.version.cuda}; update it, or use an older build of torch"
        capability, architectures = capabilities()[index], torch.cuda.get_arch_list()
        if not has_code_for(capability, architectures):
            return (
                f"torch {torch.__version__} has code for {' '.join(architectures)}, and the GPU is sm_{capability}; "
                "install a build of torch for that card"
            )
        try:
            ones = torch.ones(64, 64, device=f"cuda:{index}")
            float((ones @ ones).sum())
        except RuntimeError as error:
            cause = str(error).strip().partition("\n")[0]
            return (
                f"a small product failed on GPU {index} ({cause}); see that it is free, and that torch suits the card"
            )
    return None


def usable_device(name: str, fallback: str) -> str:
    """The device as torch names it. If "auto" finds a GPU that torch cannot use, it warns that it is `fallback`."""
    if name.startswith("cpu") or (name == "auto" and not capabilities()):
        return name.replace("auto", "cpu")
    reason = why_torch_fails(index := index_of(name))
    if reason and name != "auto":
        remedy = "" if capabilities() else "; run this on a node that has the card, or choose the device cpu"
        raise ValueError(f"the device {name} cannot be used: {reason}{remedy}")
    if reason:
        warnings.warn(f"{fallback}: {reason}", RuntimeWarning, stacklevel=4)
    return "cpu" if reason else f"cuda:{index}"

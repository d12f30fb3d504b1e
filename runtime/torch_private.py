"""TorchScript. It is deprecated, yet nothing else runs `prepare` without Python.

torch 2.16 has no torch.jit.script, save or load, and still has the private modules that define them.
"""

import io
import warnings
import zipfile
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import nn


def _call(module: str, name: str, *arguments: Any) -> Any:
    try:
        function = getattr(import_module(f"torch.jit.{module}"), name)
    except (ImportError, AttributeError):
        raise RuntimeError(f"torch {torch.__version__} has no TorchScript; install torch 2.11 to 2.16") from None
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def script(module: nn.Module) -> Any:
    return _call("_script", "script", module)


def scripted(module: nn.Module) -> bytes:
    saved, stripped = io.BytesIO(), io.BytesIO()
    _call("_serialization", "save", script(module), saved)
    with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(stripped, "w") as archive:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):  # the sources, with the paths of the exporting machine
                archive.writestr(zipfile.ZipInfo(name), whole.read(name))
    return stripped.getvalue()


def load_script(data: bytes, device: torch.device) -> Any:
    return _call("_serialization", "load", io.BytesIO(data), device if device.type == "cuda" else "cpu")


def plainly(method: Any) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        with torch.no_grad(), torch.jit.optimized_execution(False):  # sizes change at each call, which defeats that
            return method(*arguments)

    return call

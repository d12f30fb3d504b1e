"""Run as a program: makes library calls, and prints as JSON what each left changed in the process.

Other packages are imported first, since what they do on import is their own affair.
"""

import json
import locale
import logging
import multiprocessing
import os
import random
import resource
import signal
import sys
import warnings
from importlib import import_module

import numpy as np
import torch

OTHERS = (
    "ase.io",
    "ase.calculators.calculator",
    "dpdata.driver",
    "onnxruntime",
    "torch._dynamo",
    "torch.utils.cpp_extension",
    "vesin",
)
OURS = ("runtime", "runtime.ase", "runtime.compat", "model", "export", "model.training.trainer", "lammps_interface")
FRAME = 2.3 * np.indices((6, 6, 6)).reshape(3, -1).T, np.arange(216) % 2, 13.8 * np.eye(3)


def snapshot():
    os.umask(mask := os.umask(0))
    limits = {name: resource.getrlimit(getattr(resource, name)) for name in dir(resource) if name.startswith("RLIMIT_")}
    return limits | {
        "threads": torch.get_num_threads(),
        "dtype": torch.get_default_dtype(),
        "device": torch.get_default_device(),
        "gradients": torch.is_grad_enabled(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "products": (torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision),
        "mkldnn": torch.backends.mkldnn.enabled,
        "denormals": sys.float_info.min / 4 > 0,
        "torch's random numbers": torch.get_rng_state().tolist(),
        "numpy's random numbers": np.random.get_state()[1].tolist() + list(np.random.get_state()[2:]),
        "Python's random numbers": random.getstate(),
        "numpy's settings": (np.geterr(), np.get_printoptions()),
        "warnings": (list(warnings.filters), warnings.showwarning),
        "logging": (logging.root.level, list(logging.root.handlers), logging.root.manager.disable),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "streams": (sys.stdout, sys.stderr, sys.excepthook),
        "module path": list(sys.path),
        "recursion": sys.getrecursionlimit(),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "locale": locale.setlocale(locale.LC_ALL),
        "folder": os.getcwd(),
        "umask": mask,
        **{f"${name}": value for name, value in os.environ.items()},
    }


def main(model_file, *kinds):
    changes = {}

    def watched(name, function, *arguments, **keywords):
        before = snapshot()
        returned = function(*arguments, **keywords)
        after = snapshot()
        if changed := sorted(key for key in before | after if before.get(key) != after.get(key)):
            changes[name] = changed
        return returned

    for name in OTHERS:
        import_module(name)
    torch.set_num_threads(3)
    torch.set_float32_matmul_precision("medium")
    runtime, _, compat, model, export, trainer, _ = (watched(name, import_module, f"dpaot.{name}") for name in OURS)

    sources = {"eager": watched("load", model.load, model_file)}
    for kind in kinds:
        sources[kind] = watched(f"export {kind}", export.export, model_file, f"{kind}.dpaot", programs=[kind])
    for kind, source in sources.items():
        opened = watched(f"open {kind}", runtime.Runtime, source, threads=1)
        watched(f"evaluate {kind}", opened.evaluate, *FRAME)
    for kind in kinds[:1]:
        watched("DeepPot", compat.DeepPot, sources[kind])
    watched("train", trainer.train, "input.json")
    with open("changes.json", "w") as file:
        json.dump(changes, file)


if __name__ == "__main__":
    main(*sys.argv[1:])

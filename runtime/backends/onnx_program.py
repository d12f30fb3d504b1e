"""The `onnx` program in ONNX Runtime."""

import os
import re
import weakref
from collections.abc import Sequence
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from ..host.forks import abandon
from ..host.machine import Unloadable
from .torch_backend import Inputs, Program

CUDA = "CUDAExecutionProvider"


def load_onnx(graph: bytes, device: torch.device, threads: int) -> Program:
    # By process: a session's threads do not survive a fork.
    sessions = {os.getpid(): _start_session(graph, device, threads)}
    names = [argument.name for argument in sessions[os.getpid()].get_inputs()]

    def run(inputs: Inputs) -> Sequence[Tensor]:
        process = os.getpid()
        if process not in sessions:
            sessions[process] = _start_session(graph, device, threads)
        arrays = {name: inputs[name].contiguous().cpu().numpy() for name in names}
        try:
            return [torch.from_numpy(output).to(device) for output in sessions[process].run(None, arrays)]
        except Exception as error:  # its exceptions have no common base
            raise RuntimeError(f"the onnx program failed: {error}") from None

    weakref.finalize(run, _abandon_inherited, sessions)
    return run


def _abandon_inherited(sessions: dict[int, Any]) -> None:
    for process, session in sessions.items():
        if process != os.getpid():
            abandon(session)


def _start_session(graph: bytes, device: torch.device, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch's threads run in between
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False  # sizes change at each call
    # Its fused operators hold their constants in float32.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    on_gpu = device.type == "cuda"
    if on_gpu and CUDA not in onnxruntime.get_available_providers():
        raise Unloadable("this ONNX Runtime has no CUDA provider; it comes with dpaot's `gpu` extra")
    providers = [(CUDA, {"device_id": device.index, "use_tf32": 0})] * on_gpu + ["CPUExecutionProvider"]
    try:
        session = onnxruntime.InferenceSession(graph, options, providers)
    except Exception as error:
        if lacking := re.search(r"Could not find an implementation for (\w+)", str(error)):
            raise Unloadable(
                f"ONNX Runtime {onnxruntime.__version__} lacks the operator {lacking[1]} in this precision; "
                "export with --precision float32"
            ) from None
        raise Unloadable(f"ONNX Runtime could not load it: {str(error)[:300]}") from None
    if on_gpu and CUDA not in session.get_providers():
        raise Unloadable(
            "ONNX Runtime's CUDA provider did not start; it needs the CUDA and cuDNN that it was built for"
        )
    return session

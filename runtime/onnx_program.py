"""The `onnx` program in ONNX Runtime."""

import re
from collections.abc import Sequence

import onnxruntime
import torch
from torch import Tensor

from .host import Unloadable
from .torch_backend import Inputs, Program

CUDA = "CUDAExecutionProvider"


def load_onnx(graph: bytes, device: torch.device, threads: int) -> Program:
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
    names = [argument.name for argument in session.get_inputs()]

    def run(inputs: Inputs) -> Sequence[Tensor]:
        arrays = {name: inputs[name].contiguous().cpu().numpy() for name in names}
        try:
            return [torch.from_numpy(output).to(device) for output in session.run(None, arrays)]
        except Exception as error:  # its exceptions have no common base
            raise RuntimeError(f"the onnx program failed: {error}") from None

    return run

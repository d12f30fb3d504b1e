"""Exports the programs for a GPU as AOTInductor does, and compiles each launch in them to cubins. It needs no GPU."""

from types import SimpleNamespace

import torch
import triton
from support import new_model
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from triton.backends.compiler import GPUTarget

from dpaot.export.aoti import exported_for
from dpaot.export.programs import Builder

POINTERS = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int64: "*i64"}
IN_PRECISION = ("radial", "tables", "slots", "d_moments", "D", "h", "y")
DPA4 = {"type": "dpa4", "rcut": 4.0, "channels": 4, "lmax": 1, "n_blocks": 1, "mixing_layers": 1, "ffn_neurons": 4}

torch.set_num_threads(1)
triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32)))
programs = [Builder(new_model(), None, None).fused_with_kernels()[0]]
programs.append(Builder(new_model(DPA4), None, None).lowered_with_kernels())
for lowered in programs:
    exported = exported_for(lowered, torch.device("cpu")).run_decompositions({}, decompose_custom_triton_ops=True)
    for launch in [node.kwargs for node in exported.graph.nodes if "kernel_idx" in node.kwargs]:
        kernel = kernel_side_table.get_kernel(launch["kernel_idx"])
        given = launch["kwargs"] | kernel_side_table.get_constant_args(launch["constant_args_idx"])
        constants = {name: value for name, value in given.items() if isinstance(value, int)}
        dtypes = {name: value.meta["val"].dtype for name, value in given.items() if name not in constants}
        assert not isinstance(launch["grid"][0][0], int), "the number of centres was compiled in"
        for real in (torch.float32, torch.float64):
            swapped = {name: real if name in IN_PRECISION else dtype for name, dtype in dtypes.items()}
            swapped |= {"out": real} if kernel.__name__ == "_moments" else {}
            signature = {name: POINTERS.get(swapped.get(name), "constexpr") for name in kernel.arg_names}
            for arch in (80, 90):
                source = triton.compiler.ASTSource(kernel, signature, constants)
                assert triton.compile(source, GPUTarget("cuda", arch, 32)).asm["cubin"].startswith(b"\x7fELF")
                print(f"{kernel.__name__} sm_{arch} writes {' '.join(sorted(launch['tensors_to_clone']))}")

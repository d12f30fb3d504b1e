"""Exports the programs for a GPU as AOTInductor does, and compiles each launch in them to cubins. It needs no GPU."""

from types import SimpleNamespace

import torch
import triton
from support import new_model
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from triton.backends.compiler import GPUTarget

from dpaot.export.programs import Builder
from dpaot.export.targets.aoti import exported_for

POINTERS = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int32: "*i32", torch.int64: "*i64"}
DPA4 = {"type": "dpa4", "rcut": 4.0, "channels": 4, "lmax": 1, "n_blocks": 1, "mixing_layers": 1, "ffn_neurons": 4}


def compile_for_both(kernel, dtypes, constants, options, written):
    signature = {name: POINTERS.get(dtypes.get(name), "constexpr") for name in kernel.arg_names}
    for arch in (80, 90):
        source = triton.compiler.ASTSource(kernel, signature, constants)
        assert triton.compile(source, GPUTarget("cuda", arch, 32), options).asm["cubin"].startswith(b"\x7fELF")
        print(f"{kernel.__name__} sm_{arch} writes {' '.join(sorted(written))}")


torch.set_num_threads(1)
triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32)))
programs = []
for precision in ("float32", "float64"):
    programs.append(Builder(new_model().in_precision(precision), None, None).fused_with_kernels(90)[0])
    programs.append(Builder(new_model(DPA4).in_precision(precision), None, None).lowered_with_kernels())
for lowered in programs:
    exported = exported_for(lowered, torch.device("cpu")).run_decompositions({}, decompose_custom_triton_ops=True)
    for launch in [node.kwargs for node in exported.graph.nodes if "kernel_idx" in node.kwargs]:
        kernel, options = kernel_side_table.get_kernel(launch["kernel_idx"]), {}
        if isinstance(kernel, triton.runtime.Autotuner):  # that is how torch keeps the number of warps
            kernel, options = kernel.fn, {"num_warps": kernel.configs[0].num_warps}
        given = launch["kwargs"] | kernel_side_table.get_constant_args(launch["constant_args_idx"])
        constants = {name: value for name, value in given.items() if isinstance(value, int)}
        dtypes = {name: value.meta["val"].dtype for name, value in given.items() if name not in constants}
        assert not isinstance(launch["grid"][0][0], int), "the number of centres was compiled in"
        compile_for_both(kernel, dtypes, constants, options, launch["tensors_to_clone"])

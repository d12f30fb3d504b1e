"""Exports the programs for a GPU as AOTInductor does, and compiles each launch in them to cubins. It needs no GPU.

Its arguments are compute capabilities. It prints a line of JSON for each cubin.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from compact_support import compact_model
from kernel_support import model_named
from support import ROOT
from torch._higher_order_ops.triton_kernel_wrap import kernel_side_table
from triton.backends.compiler import GPUTarget

from dpaot.export.distill.student.recipe import WIDE
from dpaot.export.programs import Builder
from dpaot.export.targets.aoti import exported_for
from dpaot.model import load
from dpaot.runtime.triton.net import tuning_for

POINTERS = {torch.float32: "*fp32", torch.float64: "*fp64", torch.int32: "*i32", torch.int64: "*i64"}
MINI, PLUS = {"channels": 32}, {"channels": 128, "lmax": 3, "radial_modes": 4}
seen = set()


def resources(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        words = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    return {name: int(size) for name, size in re.findall(r"(REG|STACK|LOCAL):(\d+)", usage)}


def compile_launch(launch, precision, capabilities):
    kernel, options = kernel_side_table.get_kernel(launch["kernel_idx"]), {}
    if isinstance(kernel, triton.runtime.Autotuner):  # that is how torch keeps the options
        kernel, options = kernel.fn, {name: getattr(kernel.configs[0], name) for name in ("num_warps", "num_stages")}
    given = launch["kwargs"] | kernel_side_table.get_constant_args(launch["constant_args_idx"])
    constants = {name: value for name, value in given.items() if isinstance(value, int | float)}
    values = {name: value.meta["val"] for name, value in given.items() if name not in constants}
    types = {name: POINTERS[value.dtype] if torch.is_tensor(value) else "i64" for name, value in values.items()}
    signature = {name: types.get(name, "constexpr") for name in kernel.arg_names}
    aligned = {(k,): [["tt.divisibility", 16]] for k, kind in enumerate(signature.values()) if kind[0] == "*"}
    assert not isinstance(launch["grid"][0][0], int), "the number of centres was compiled in"
    for capability in capabilities:
        if (key := repr((kernel.__name__, signature, constants, capability))) in seen:
            continue
        seen.add(key)
        source = triton.compiler.ASTSource(kernel, signature, constants, aligned)
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        facts = {"kernel": kernel.__name__, "precision": precision, "capability": capability}
        facts |= {"writes": " ".join(sorted(launch["tensors_to_clone"])), "shared": compiled.metadata.shared}
        print(json.dumps(facts | resources(compiled.asm["cubin"])), flush=True)


def compile_program(lowered, precision, capabilities):
    exported = exported_for(lowered, torch.device("cpu")).run_decompositions({}, decompose_custom_triton_ops=True)
    for launch in [node.kwargs for node in exported.graph.nodes if "kernel_idx" in node.kwargs]:
        compile_launch(launch, precision, capabilities)


def main(capabilities):
    torch.set_num_threads(1)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32)))
    water = load(ROOT / "bench" / "models" / "water_trained.pt")
    models = water, model_named("table in a core"), compact_model(MINI)
    for precision, further in (("float32", [compact_model(MINI | WIDE), compact_model(PLUS)]), ("float64", [])):
        for model in (*models, *further):
            builder = Builder(model.in_precision(precision), None, None)
            for tuning in set(map(tuning_for, capabilities)):
                own = [each for each in capabilities if tuning_for(each) == tuning]
                compile_program(builder.fused_with_kernels(own[0])[0], precision, own)
        builder = Builder(model_named("dpa4").in_precision(precision), None, None)
        compile_program(builder.lowered_with_kernels(), precision, capabilities)


main(list(map(int, sys.argv[1:])))

"""Whether this machine can compile for a GPU. AOTInductor would find out only after minutes of work."""

import subprocess
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ...runtime.host.compiler import find_compiler, first_error
from ...runtime.torch_private import cuda_folders

TRIAL = "#include <cuda.h>\n#include <cuda_runtime_api.h>\nint start() { return cuInit(0); }\n"
TOOLKIT = "install the CUDA toolkit, and set CUDA_HOME to it"


@cache
def why_cuda_build_fails() -> str | None:
    """The cause and, after a semicolon, the remedy."""
    if not find_spec("triton"):
        return 'triton is not installed; install dpaot with its `gpu` extra: pip install ".[gpu]"'
    try:
        headers, libraries = cuda_folders()
    except OSError:
        return f"the CUDA toolkit was not found; {TOOLKIT}"
    flags = [*(f"-I{each}" for each in headers), *(f"-L{each}" for each in libraries), "-lcuda"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trial.cpp").write_text(TRIAL)
        command = [*find_compiler("compiling for a GPU"), "-shared", "-fPIC", "trial.cpp", *flags]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if not done.returncode:
        return None
    cause = first_error(done.stderr).replace(";", ",")
    if "-lcuda" in cause:
        return "the linker finds no libcuda.so; add its folder, such as the toolkit's lib64/stubs, to LIBRARY_PATH"
    if "crt/" in cause:
        return f"the CUDA headers are those of pip, which lack the folder crt/; {TOOLKIT}"
    return f"three lines of CUDA did not compile ({cause}); {TOOLKIT}"

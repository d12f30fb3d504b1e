# Every target installs what it needs, into $(VENV).
PYTHON ?= python3
VENV ?= .venv
DEEPMD_VENV ?= .venv-deepmd
DEEPMD_TF_VENV ?= .venv-deepmd-tf
DPGEN_VENV ?= .venv-dpgen
CUDA_VENV ?= .venv-cuda
TORCHSIM_VENV ?= .venv-torchsim
TORCHSIM_PYTHON ?= python3.12
JOBS ?= 2
COMPILER := $(firstword $(CXX))
ENGINE_SOURCES := $(shell find runtime -name '*.h' -o -name '*.cpp')
C_SOURCES := $(shell find bench examples lammps_interface runtime tests -name '*.h' -o -name '*.c' -o -name '*.cpp')
BIN := $(abspath $(VENV))/bin
PYTEST := $(BIN)/pytest -q -n $(JOBS) --dist worksteal
export PATH := $(BIN):$(PATH)

.PHONY: install demo test-fast test test-full test-install test-torch test-torchsim test-lammps test-cuda-mock lint docs bench bench-gpu-host agreement gpu gpu-wheels tools

install: $(VENV)/installed

demo: install
	$(BIN)/python examples/demo/demo.py build/demo

test-fast: install
	$(PYTEST) -m "not full and not compiles and not slow"

test: install
	$(PYTEST) -m "not full"

test-full: install $(DPGEN_VENV)/installed
	DPGEN_VENV=$(abspath $(DPGEN_VENV)) $(PYTEST) -m "not installs" $(ARGS)

# The committed tree as a wheel, an sdist and a git URL, each in a fresh environment.
test-install: install
	$(PYTEST) -m installs $(ARGS)

# `make test-torch TORCH=2.11.0`: the fast tests, portability and compiling, on another torch (by default the newest).
test-torch: | tools
	$(PYTHON) -m venv --clear .venv-torch
	.venv-torch/bin/pip install -q torch$(if $(TORCH),==$(TORCH)) ".[all]"
	.venv-torch/bin/pytest -q -n $(JOBS) -m "not full and not compiles and not slow"
	.venv-torch/bin/pytest -q -n $(JOBS) -m "not full" tests/export/test_portability.py tests/project/test_released.py
	.venv-torch/bin/pytest -q -n $(JOBS) -m "not full" tests/model/test_reference.py tests/lammps_interface/test_lammps.py \
	    tests/model/training/test_train.py \
	    -k "se_e2_a-aoti or dpa4_mini-aoti or one_compilation"

# TorchSim needs Python 3.12 or newer, so it has an environment of its own.
test-torchsim:
	@$(TORCHSIM_PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 12))" 2>/dev/null || \
	    { echo "missing: Python 3.12 or newer. Install it, or name it: make TORCHSIM_PYTHON=python3.13"; exit 1; }
	test -x $(TORCHSIM_VENV)/bin/pip || $(TORCHSIM_PYTHON) -m venv $(TORCHSIM_VENV)
	$(TORCHSIM_VENV)/bin/pip install -q -c constraints.txt ".[torchsim]" pytest
	$(TORCHSIM_VENV)/bin/python -c "import dpaot.runtime.torchsim"
	$(TORCHSIM_VENV)/bin/pytest -q tests/runtime/integrations/test_torchsim.py

# The LAMMPS tests on the wheel of each release. Then on LAMMPS_SOURCE, an unpacked release of 2026: with the plugin,
# and with the styles compiled in. Each part is a target too, such as test-lammps-2024.8.29.
LAMMPS_WHEELS := 2023.8.2 2024.8.29 2025.7.22
LAMMPS_BUILD := $(abspath build/lammps)
LAMMPS_TESTS := DPAOT_TEST_KEEP=$(LAMMPS_BUILD)/artefacts $(PYTEST) -m "not full" tests/lammps_interface $(ARGS)
test-lammps:
	rm -rf $(LAMMPS_BUILD)/artefacts
	$(MAKE) test-lammps-plugin test-lammps-builtin $(addprefix test-lammps-,$(LAMMPS_WHEELS))

test-lammps-20%: install
	$(BIN)/pip install -q --no-deps --upgrade --target $(LAMMPS_BUILD)/20$* "lammps==20$*.*"
	DPAOT_TEST_OTHER_PLUGIN=$(if $(shell grep ^lammps==20$* constraints.txt),,$$($(BIN)/dp lammps-plugin)) \
	    PYTHONPATH=$(LAMMPS_BUILD)/20$*:$$PYTHONPATH $(LAMMPS_TESTS)

test-lammps-plugin: install
	$(call build-lammps,-D PKG_PLUGIN=on)
	LAMMPS_PLUGIN_PATH=$$($(BIN)/dp lammps-plugin --include $(LAMMPS_SOURCE)) \
	    DPAOT_TEST_LAMMPS=$(LAMMPS_BUILD)/$@/lmp $(LAMMPS_TESTS)

test-lammps-builtin: install
	$(call build-lammps,-D CMAKE_PROJECT_lammps_INCLUDE=$$($(BIN)/dp lammps-plugin --cmake))
	DPAOT_TEST_LAMMPS=$(LAMMPS_BUILD)/$@/lmp $(LAMMPS_TESTS)

# With the packages that the tests use, and not optimized, as that would take longer than it saves.
define build-lammps
@test -f "$(LAMMPS_SOURCE)/cmake/CMakeLists.txt" || { echo "missing: the source of LAMMPS; set LAMMPS_SOURCE"; exit 1; }
$(BIN)/cmake -S $(LAMMPS_SOURCE)/cmake -B $(LAMMPS_BUILD)/$@ -D CMAKE_BUILD_TYPE=None -D BUILD_MPI=on \
    -D MPI_CXX_COMPILER=$(BIN)/mpicxx $(foreach name,EXTRA-FIX KSPACE MC MOLECULE SPIN,-D PKG_$(name)=on) $(1)
$(BIN)/cmake --build $(LAMMPS_BUILD)/$@ -j $(JOBS) --target lmp
endef

# The CUDA paths without a card: the kernels under Triton's interpreter, and all else on a stand-in for the driver.
test-cuda-mock: $(CUDA_VENV)/installed
	$(CUDA_VENV)/bin/pytest -q -n $(JOBS) --dist worksteal tests/cuda_mock tests/export/test_*kernels.py $(ARGS)

# Every GPU test and benchmark, with the packages that $(PYTHON) has and no network.
# An environment that sees those packages, as MPI's wheel needs a prefix and DeePMD-kit must inherit no PYTHONPATH.
GPU_PYTHON := PATH=$(abspath build/gpu/bin):$$PATH $(abspath build/gpu/bin/python)
gpu:
	$(PYTHON) -m venv --clear --without-pip build/gpu
	$(PYTHON) -P -c "import sys; print(*sys.path, sep='\n')" > $$(echo build/gpu/lib/python*/site-packages)/outer.pth
	$(GPU_PYTHON) -m pip install -q --no-index --no-deps --no-build-isolation --ignore-installed . $(wildcard wheels/*.whl)
	@$(GPU_PYTHON) -c "import ase, pydantic, pytest_benchmark, triton, vesin, xdist" || \
	    { echo "install it, or run 'make gpu-wheels' where there is a network and bring wheels/"; exit 1; }
	$(GPU_PYTHON) -m pytest -q -rs -n auto --maxprocesses 8 -m "gpu and not full" tests/export tests/runtime/test_devices.py
	DEEPMD_VENV=$(abspath $(DEEPMD_VENV)) $(GPU_PYTHON) -m pytest -q -rs --benchmark-columns=min,median,rounds bench/test_gpu.py

# What images for machine learning usually lack.
gpu-wheels:
	$(PYTHON) -m pip download -q --only-binary=:all: --python-version 3.12 -d wheels pydantic
	$(PYTHON) -m pip download -q --only-binary=:all: --python-version 3.12 -d wheels --no-deps \
	    ase huggingface_hub lammps lmdb mpich msgpack vesin

# mypy and import-linter go by folder names, so they get the tree as it is installed.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@echo clang-format && $(BIN)/clang-format --dry-run --Werror $(C_SOURCES)
	$(BIN)/python tools/check_layers.py
	rm -rf build/tree && mkdir -p build/tree/dpaot
	cp -r cli export lammps_interface model runtime build/tree/dpaot
	cd build/tree && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p dpaot
	PYTHONPATH=build/tree $(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/python docs/generate_input.py
	$(BIN)/python docs/generate_plot.py

# The timed benchmarks write the tables of docs/performance.md. With ARGS, only their own rows.
TIMED := $(addprefix bench/test_,dynamics.py compact.py full_graphs.py scaling.py native.py screening.py drivers.py \
    extrapolation.py spin.py training.py lmdb.py distill.py)
BENCH := DEEPMD_VENV=$(abspath $(DEEPMD_VENV)) DEEPMD_TF_VENV=$(abspath $(DEEPMD_TF_VENV)) \
    $(BIN)/pytest --benchmark-columns=min,median,rounds
bench: install $(DEEPMD_VENV)/installed $(DEEPMD_TF_VENV)/installed
	$(BENCH) $(TIMED) $(or $(ARGS),--new-table)
	$(if $(ARGS),,$(MAKE) bench-gpu-host)
	$(BIN)/python docs/generate_plot.py

# The one row that needs torch's CUDA build, on the stand-in for the card.
bench-gpu-host: $(CUDA_VENV)/installed
	$(CUDA_VENV)/bin/pytest --benchmark-columns=min,median,rounds bench/test_gpu_host.py

# The other comparisons with DeePMD-kit itself: outputs, statistics, deviations and learning.
agreement: install $(DEEPMD_VENV)/installed $(DEEPMD_TF_VENV)/installed
	$(BENCH) bench $(addprefix --ignore=,$(TIMED)) $(ARGS)

tools:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11))" 2>/dev/null || \
	    { echo "missing: Python 3.11 or newer. Install it, or name it: make PYTHON=python3.12"; exit 1; }
	@$(PYTHON) -c "import ensurepip" 2>/dev/null || { echo "missing: Python's venv module (Debian: python3-venv)"; exit 1; }
	@$(PYTHON) -c "import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path('include') + '/Python.h'))" || \
	    { echo "missing: Python's headers (Debian: python3-dev)"; exit 1; }
	@command -v $(COMPILER) >/dev/null || { echo "missing: the C++ compiler $(COMPILER) (Debian: g++)"; exit 1; }

$(VENV)/installed: pyproject.toml setup.py constraints.txt $(ENGINE_SOURCES) runtime/libdpaot.so | tools
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -e ".[all]"
	touch $@

# Built by the install above; named here so that a missing library repeats it.
runtime/libdpaot.so:

# With ===, pip takes no build of torch for the CPU. The further packages are the headers that torch does not bring.
$(CUDA_VENV)/installed: pyproject.toml setup.py constraints.txt $(ENGINE_SOURCES) | tools
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -c constraints.txt $(subst ==,===,$(shell grep ^torch== constraints.txt)) \
	    "nvidia-cuda-crt==13.0.*" "nvidia-cuda-cccl==13.0.*" -e ".[lammps]" pytest pytest-benchmark pytest-xdist
	touch $@

$(DEEPMD_VENV)/installed: bench/deepmd-requirements.txt | tools
	$(own-environment)

$(DEEPMD_TF_VENV)/installed: bench/deepmd-tf-requirements.txt | tools
	$(own-environment)

$(DPGEN_VENV)/installed: examples/dpgen/requirements.txt | tools
	$(own-environment)

define own-environment
test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
$(@D)/bin/pip install -q -r $<
touch $@
endef

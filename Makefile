# `make setup` prepares a Debian machine; every other target sets up what it needs. See samples/README.md.
.PHONY: setup test test-gpu lint demo bench built samples clean
.DELETE_ON_ERROR:
.SECONDARY:
MAKEFLAGS += --no-builtin-rules

PYTHON ?= python3
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
PACKAGES := build-essential python3-dev python3-venv git gdb strace hipcc libamdhip64-dev libhsa-runtime-dev \
	clang-15 rocm-device-libs openmpi-bin default-jdk-headless xvfb xauth fonts-dejavu-core libegl1 libgl1 \
	libglib2.0-0 libdbus-1-3 libfontconfig1 libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-image0 \
	libxcb-keysyms1 libxcb-randr0 libxcb-render-util0 libxcb-shape0 libxcb-xinerama0

setup: build/packages.done
	@$(MAKE) --no-print-directory -j$(shell nproc) built

# Compiled as pip would for an installed copy, or every start would be slower than a user's.
built: build/hooks.done build/pythons.done samples
	@$(BIN)/python -m compileall -q hiptrace

test: setup
	$(BIN)/pytest

# For an owner of an AMD or NVIDIA GPU. It uses the compiler and runtime that the machine has.
test-gpu: build/hooks.done
	$(BIN)/pytest -m gpu

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	HIPTRACE_CFLAGS=-Werror $(BIN)/python setup.py --quiet build_ext --force --build-lib build/lint --build-temp build/lint

# Those named gpu* need a GPU; the other two are parts of a benchmark.
RUNNABLE = $(basename $(notdir $(shell grep -l '^if __name__ ==' benchmarks/*.py)))
BENCHMARKS = $(filter-out gpu% perfetto viewer_probe,$(RUNNABLE))

bench: setup
	@status=0; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || status=1; done; exit $$status

ifneq ($(wildcard /dev/kfd),)
DEMO := build/native/demo
demo: $(if $(shell command -v hipcc),,build/packages.done) build/hooks.done $(DEMO)
else
DEMO := build/hip-7/bin/demo
DEMO_ENVIRONMENT := LD_LIBRARY_PATH=$(CURDIR)/build/hip-7/lib
demo: build/packages.done build/hooks.done $(DEMO)
endif
demo:
	$(DEMO_ENVIRONMENT) $(BIN)/hiptrace run --force -o build/demo.hiptrace $(DEMO)
	$(if $(DISPLAY)$(WAYLAND_DISPLAY),$(BIN)/hiptrace view build/demo.hiptrace)

clean:
	rm -rf build

build/packages.done: Makefile
	@if [ "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(PACKAGES) 2>&1 | sort -u)" != installed ]; then \
		set -x; $(SUDO) apt-get update && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $(PACKAGES); \
	fi
	@mkdir -p $(@D) && touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

build/venv.done: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet setuptools --editable '.[dev]'
	@mkdir -p $(@D) && touch $@

build/hooks.done: build/venv.done $(wildcard setup.py hooks/* hooks/*/*)
	$(if $(wildcard setup.py),$(BIN)/python setup.py --quiet build_ext --inplace --force)
	@touch $@

build/conda.done: | build/venv.done
	$(BIN)/python samples/fetch_conda.py $(CURDIR)/build/conda hip-runtime-amd=6.3.3
	@touch $@

# Stacks are tested on each of these interpreters, and on PyTorch's real operators. A t marks a free-threaded build.
PYTHONS := 3.9 3.10 3.11 3.12 3.13 3.14 3.13t 3.14t
PACKAGES_OF_3.10 := greenlet
PACKAGES_OF_3.11 := greenlet
PACKAGES_OF_3.13 := greenlet pytorch-cpu numpy

build/pythons.done: | build/conda.done
	$(foreach each,$(PYTHONS),$(BIN)/python samples/fetch_conda.py $(CURDIR)/build/python-$(each) \
		'python $(each:t=).* $(if $(filter %t,$(each)),*t,*)' $(PACKAGES_OF_$(each)) &&) touch $@

include samples/samples.mk

# Each target does its own set-up, in .venv. It needs Rust, a C compiler and Python 3.10 or later.

PYTHON ?= python3
VENV ?= .venv
BACK_ENDS ?= uring threads
# Slow tests that use only the simulated disk, to which the back end makes no difference.
SIMULATED := crashes:: faults:: rot:: stranded:: writers:: more_than_two_to_the_32_rows
SOAK ?= 2000
PROFILE ?= release
FUZZ_SECONDS ?= 900
WHEEL_MACHINES ?= x86_64 aarch64
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

export PATH := $(BIN):$(PATH)
# uv installs no bytecode, and compiling pandas or PyTorch afresh in every subprocess takes minutes.
unexport PYTHONDONTWRITEBYTECODE
# The same for cargo and maturin, or each would rebuild what the other just built.
export PYO3_PYTHON := $(BIN)/python
export PYO3_BUILD_EXTENSION_MODULE := 1

.PHONY: help demo test lint test-rust test-python test-wheel test-packages bench develop clean
.PHONY: wheels test-aarch64 test-lowest install-dev install-release test-crashes soak fuzz

help:
	@echo "make demo           import real flight data, then look up, filter, scan and update it"
	@echo "make test           lint, and run the Rust and Python tests on both I/O back ends"
	@echo "make bench          measure Boundlib beside its peers (ARGS=--help for the choices)"
	@echo "make test-packages  install from an sdist, from git and with cargo, outside the checkout"
	@echo "make test-lowest    run the Python tests with the lowest versions that the package claims"
	@echo "make wheels         build the manylinux wheels for WHEEL_MACHINES (x86_64 aarch64), and use this machine's"
	@echo "make test-aarch64   cross-build the packed forms' tests, and run them under qemu"
	@echo "make soak           cut the simulated power two million times, inject faults, and store a 1 GiB value"
	@echo "make fuzz           fuzz each parser, or FUZZ_TARGETS, for FUZZ_SECONDS (needs a C++ compiler)"
	@echo "make develop        install the package into $(VENV), editable"

demo: $(VENV)/demo.group install-release
	$(BIN)/python examples/flights_demo.py

# The Python packages download while Rust compiles.
test: $(VENV)/build.group
	$(MAKE) --no-print-directory --jobs=2 $(VENV)/test.group test-rust
	$(MAKE) --no-print-directory test-crashes test-python test-wheel lint

lint: $(VENV)/lint.group
	cargo fmt --all --check
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	cargo clippy --locked --workspace --all-targets -- -D warnings

test-rust: $(VENV)/build.group
	BOUNDLIB_IO=$(firstword $(BACK_ENDS)) cargo test --locked --workspace
	for io in $(wordlist 2,$(words $(BACK_ENDS)),$(BACK_ENDS)); do \
		BOUNDLIB_IO=$$io cargo test --locked --workspace -- $(addprefix --skip ,$(SIMULATED)) || exit; done

# Each unit of BOUNDLIB_SOAK is 900 crash points. This reuses the build of test-rust.
test-crashes: $(VENV)/build.group
	BOUNDLIB_SOAK=22 cargo test --locked --workspace --test safety -- --nocapture after_any_crash several_writers_lose

# This needs Rust's library for the target: rustup target add aarch64-unknown-linux-gnu
test-aarch64: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER := aarch64-linux-gnu-gcc
test-aarch64: export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER := qemu-aarch64 -L /usr/aarch64-linux-gnu
test-aarch64:
	scripts/system-packages.sh qemu-aarch64:qemu-user aarch64-linux-gnu-gcc:crossbuild-essential-arm64
	cargo test --locked --target aarch64-unknown-linux-gnu -p boundlib --lib -- packed vector

soak: $(VENV)/test.group install-release
	BOUNDLIB_SOAK=$(SOAK) $(BIN)/pytest tests/test_limits.py -k huge
	BOUNDLIB_SOAK=$(SOAK) cargo test --locked --release -p boundlib --test safety -- --nocapture

fuzz:
	fuzz/run.sh $(FUZZ_SECONDS) $(FUZZ_TARGETS)

test-python: $(VENV)/test.group install-dev
	for io in $(BACK_ENDS); do BOUNDLIB_IO=$$io $(BIN)/pytest -m "not engines" || exit; done
	$(BIN)/pytest -m engines

test-wheel: install-dev
	scripts/check-install.sh build/dev/*.whl

test-lowest: install-dev
	scripts/test-lowest.sh build/dev/*.whl

test-packages: export MATURIN_PEP517_ARGS := --profile $(PROFILE)
test-packages: $(VENV)/build.group
	rm -rf build/sdist
	$(BIN)/maturin sdist --out build/sdist
	scripts/check-install.sh build/sdist/*.tar.gz
	scripts/check-install.sh "git+file://$(CURDIR)"
	scripts/check-install.sh --cargo crates/boundlib-cli --profile $(PROFILE)

# Zig links against an old glibc, for any machine. Rust needs each one's library: rustup target add MACHINE-unknown-linux-gnu
wheels: $(VENV)/build.group $(VENV)/wheels.group
	for machine in $(WHEEL_MACHINES); do \
		$(BIN)/maturin build --release --strip --zig --compatibility manylinux_2_28 \
			--target $$machine-unknown-linux-gnu --out build/wheels || exit; done
	for wheel in build/wheels/*_$$(uname -m).whl; do [ ! -e $$wheel ] || scripts/check-install.sh $$wheel || exit; done

bench: $(VENV)/demo.group install-release
	$(INSTALL) --requirements benchmarks/requirements.txt
	cargo build --locked --release -p boundlib-python -p boundlib -p boundlib-io --examples
	-scripts/system-packages.sh fio rsync rclone sshd:openssh-server
	$(BIN)/python -m benchmarks $(ARGS)

develop: $(VENV)/build.group
	VIRTUAL_ENV=$(abspath $(VENV)) $(BIN)/maturin develop --uv

install-dev install-release: install-%: $(VENV)/build.group
	rm -rf build/$*
	$(BIN)/maturin build --profile $* --compatibility linux --out build/$*
	$(INSTALL) --reinstall-package boundlib build/$*/*.whl

$(VENV)/%.group: pyproject.toml | $(BIN)/uv
	$(INSTALL) --group $*
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "uv>=0.8"

clean:
	rm -rf $(VENV) build target

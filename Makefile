PYTHON ?= python3
VENV ?= .venv
# TensorRT-RTX has wheels for Linux on x86-64 only.
EXTRAS ?= train,cpu,slide,server,cluster,dev$(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),$(comma)rtx)
comma := ,

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# The strict editable install links file by file, so it is redone when the list of files changes.
LISTING := $(shell find cases cli core data eval export review serve slides train web -type f ! -name '*.pyc' | sort | cksum | cut -d' ' -f1)
DEPENDENCIES := $(VENV)/dependencies-$(shell echo $(EXTRAS) | cksum | cut -d' ' -f1).stamp
LINKED := $(VENV)/linked-$(LISTING).stamp

.PHONY: install demo test test-slow test-gpu lint format image test-image

install: $(LINKED)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(DEPENDENCIES): pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing packages. The first time, this takes a few minutes."
	$(PIP) --editable '.[$(EXTRAS)]' --config-settings editable_mode=strict
	touch $@ $(LINKED)

$(LINKED): $(DEPENDENCIES)
	$(PIP) --no-deps --editable . --config-settings editable_mode=strict
	rm -f $(VENV)/linked-*.stamp
	touch $@

demo: install
	@$(BIN)/sentinode demo $(if $(DATA),--data "$(DATA)" --out out/demo-real,--out out/demo) --overwrite

# Threads that wait must sleep, and not spin on another worker's core.
WORKERS ?= 2
test: install
	env -u PYTHONDONTWRITEBYTECODE OMP_WAIT_POLICY=passive $(BIN)/pytest -m "not slow" -n $(WORKERS) --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow

# The `gpu` tests and every GPU benchmark, into out/gpu-report.md. DATA=folder uses real patches.
# ONNX Runtime's two builds overwrite each other, so the GPU's has an environment of its own.
DEVICE ?= cuda
ifeq ($(DEVICE),cpu)
REPORT_VENV := $(VENV)
REPORT_EXTRAS := $(EXTRAS)
else
REPORT_VENV := .venv-gpu
REPORT_EXTRAS := train,cuda,slide,server,dev,$(or $(GPU_EXTRA),tensorrt)
endif
test-gpu:
	@$(PYTHON) benchmarks/gpu_report.py --device $(DEVICE) --only-find-gpu
	@$(MAKE) --no-print-directory install VENV=$(REPORT_VENV) EXTRAS=$(REPORT_EXTRAS)
	$(REPORT_VENV)/bin/python benchmarks/gpu_report.py --device $(DEVICE) $(if $(DATA),--data "$(DATA)")

# With buildah, where there is no Docker engine. For the other target: make image TARGET=gpu GPU_EXTRA=rtx
TARGET ?= cpu
image:
	bash docker/build $(TARGET) $(if $(GPU_EXTRA),--build-arg GPU_EXTRA=$(GPU_EXTRA))

test-image: install
	SENTINODE_IMAGE=localhost/sentinode:$(TARGET) $(BIN)/pytest tests/test_image.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p sentinode
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

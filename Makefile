PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/.installed

# The tests start many processes, each of which would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint

install: $(INSTALLED)

# A machine without libGL cannot import OpenCV's usual package, so there it gets the headless one.
$(INSTALLED): setup.py pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	$(BIN)/python -c "import cv2" 2>/dev/null || { \
		$(BIN)/python -m pip uninstall --quiet --yes opencv-python && \
		$(BIN)/python -m pip install --quiet --force-reinstall --no-deps opencv-python-headless; }
	touch $@

demo: $(INSTALLED)
	$(BIN)/python -m benchmarks.shapes demo
	cd demo && $(BIN)/darknetpy detector train obj.data net.cfg -map -seed 1 -dont_show
	cd demo && $(BIN)/darknetpy detector test obj.data net.cfg backup/net_best.weights \
		images/valid0.jpg -ext_output -dont_show
	@echo "The detections are drawn in demo/predictions.jpg."

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := $(VENV)/.installed

# For test-versions: a version that uv finds or downloads, or the path of an interpreter.
OLDEST_PYTHON ?= 3.10
NEWEST_PYTHON ?= 3.14
VERSIONS ?= build/versions
UV := $(VERSIONS)/uv/bin/uv

# The tests start many processes, each of which would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint test-slow test-versions test-oldest test-newest test-windows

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

# Installs the last commit into Windows' Python under Wine, and runs the portable tests there.
test-windows: $(INSTALLED)
	$(BIN)/python -m pip install --quiet patchelf uv
	$(BIN)/python tests/windows/under_wine.py

test-slow: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -m slow --ignore=tests/versions

# Installs the last commit from its git URL, as a user would, into two new environments.
test-versions: test-oldest test-newest

test-oldest: CHOSEN = $(OLDEST_PYTHON)
test-oldest: RESOLUTION = lowest-direct
test-newest: CHOSEN = $(NEWEST_PYTHON)
test-newest: RESOLUTION = highest
test-oldest test-newest: HERE = $(abspath $(VERSIONS))/$@
test-oldest test-newest: $(UV)
	$(UV) venv --quiet --clear --python $(CHOSEN) $(HERE)
	$(UV) pip compile --quiet --python $(HERE) --resolution $(RESOLUTION) \
		--extra ncnn --extra serve --extra tensorboard --extra track pyproject.toml >$(HERE)/pins.txt
	$(UV) pip install --quiet --python $(HERE) --requirements $(HERE)/pins.txt pytest \
		"darknetpy-torch @ git+file://$(CURDIR)@$$(git rev-parse HEAD)"
	env -u PYTHONPATH DARKNETPY_CACHE=$(HERE)/cache \
		$(HERE)/bin/python -I -m pytest -c tests/versions/pytest.ini tests/versions

$(UV):
	$(PYTHON) -m venv $(VERSIONS)/uv
	$(VERSIONS)/uv/bin/python -m pip install --quiet uv

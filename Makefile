PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 2
LOWEST ?= build/lowest
PYTEST := -m pytest --numprocesses $(WORKERS)

.PHONY: run test slow lowest lint bench wheel-check derived runs results imagenet-gauss

run: .venv/installed
	$(BIN)/gaussviz app

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) --dist loadfile -m "not slow" --durations 10

slow: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST) --dist loadgroup -m slow --durations 10

# The tests on the oldest release of each dependency that we allow. It downloads another torch, of several gigabytes.
lowest:
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install uv
	$(LOWEST)/bin/uv pip install --python $(LOWEST)/bin/python --resolution lowest-direct --upgrade -e '.[dev]'
	OMP_NUM_THREADS=1 $(LOWEST)/bin/python $(PYTEST) --dist loadfile -m "not slow"

lint: .venv/installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npm run --silent lint

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

# Builds a wheel, installs it in a new environment outside the checkout, and opens its app in Chromium.
wheel-check: .venv/installed-dev
	$(BIN)/python tools/check_wheel.py

# Everything that is derived from the shipped weights: the features, the overviews and the evaluations. It takes hours.
derived: .venv/installed
	$(BIN)/python -m tools.ship references
	$(BIN)/python -m tools.ship results $(wildcard checkpoints/*.safetensors)
	$(MAKE) results

# The runs that ship as results without weights: further seeds, and two rows of CIFAR-100. It takes over an hour.
SEEDS := $(foreach seed,1 2 3 4,paper-mnist-softmax-seed$(seed) paper-mnist-gauss-seed$(seed))
runs: $(patsubst %,build/%.safetensors,$(SEEDS) cifar100-duq cifar100-at)
	$(BIN)/python -m tools.ship results --only accuracy,paper,certificates $(filter build/paper-%,$^)
	$(BIN)/python -m tools.ship results --only accuracy,outliers,worst-case $(filter build/cifar100-%,$^)
	$(BIN)/python -m tools.ship cards $^
	$(MAKE) results

build/%.safetensors: | .venv/installed
	$(BIN)/gaussviz train $(subst -seed, --seed ,$*) --out $@

# The tables of the README and docs/results.md, from the stored results.
results: .venv/installed
	$(BIN)/python -m tools.results_page

# The fitted part of imagenet-gauss, from a folder of ImageNet photos: make imagenet-gauss PHOTOS=folder
imagenet-gauss: .venv/installed
	$(BIN)/gaussviz adopt timm/resnet50.a1_in1k --data "$(PHOTOS)" --out build/$@.safetensors --force
	$(BIN)/gaussviz calibrate build/$@.safetensors --reject 2%
	$(BIN)/python -m tools.ship fitted build/$@.safetensors

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install -e '.[dev]'
	touch $@

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund

# Every target makes its own virtual environment first; Python 3.11 or later is all that needs.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-etcd matrix lint docs parity perturb soak bench generate wheel image e2e

demo: $(READY)
	@$(BIN)/python examples/rollout_demo.py

# Tests start many processes, which cached bytecode speeds up. Over half of the CPU goes to etcd
# and kube-apiserver, which use less of it when they collect garbage seldom and keep freed pages.
TEST_ENV := PYTHONDONTWRITEBYTECODE= GOGC=400 GODEBUG=madvdontneed=0
# This runs a command with a current etcd in place of conda-forge's. It needs Go, to build that once.
CURRENT_ETCD := $(BIN)/python -m tools.servers

# Tests wait for the server a lot, so there are more workers than a small machine has cores, and no
# core is free for a Go program's second thread. tests/support/file_order.py sets the order.
WORKERS ?= 4
IN_PARALLEL := -n $(WORKERS) --dist loadfile --no-loadscope-reorder

test: $(READY)
	GOMAXPROCS=1 $(TEST_ENV) $(BIN)/pytest $(IN_PARALLEL)

# The same on a current etcd. For a part: make test-etcd ARGS='tests/cache -x'
test-etcd: $(READY)
	GOMAXPROCS=1 $(TEST_ENV) $(CURRENT_ETCD) $(BIN)/pytest $(IN_PARALLEL) $(ARGS)

# The tests on other releases of Kubernetes, Python and the dependencies. Needs Go. For a part:
# make matrix CELLS=kubernetes-1.31,lowest ARGS='tests/client -x'
matrix: $(READY)
	GOMAXPROCS=1 $(TEST_ENV) $(BIN)/python -m tools.matrix --cells='$(CELLS)' $(IN_PARALLEL) $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# To read it: python3 -m http.server --bind 127.0.0.1 --directory dist/site
docs: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m tools.manual

# The scenarios that `make test` runs against kcm, against the Go kube-controller-manager;
# then random sequences against both. Needs Go. For others: make parity SEEDS=100-120
SEEDS ?= 1-6
parity: $(READY)
	$(TEST_ENV) $(CURRENT_ETCD) $(BIN)/pytest -n 2 --dist loadfile tests/parity tests/rough --manager=go \
		--ignore tests/parity/test_handover.py
	$(TEST_ENV) $(CURRENT_ETCD) $(BIN)/pytest tests/comparison --seeds=$(SEEDS) --steps=12

# Every plan of assert_resilient, on its own test operators, the examples and each of kcm's
# controllers. For a part: make perturb ARGS='job deployment --only kill --go'
perturb: $(READY)
	PYTHONPATH=tests/support:examples GOMAXPROCS=1 $(TEST_ENV) $(BIN)/python -m tests.perturbation.perturb $(ARGS)

# Random faults, and beside them the check of memory. Needs Go and Linux. To repeat a run's choices:
# make soak MINUTES=5 SEED=7
MINUTES ?= 30
soak: $(READY)
	PYTHONPATH=tests/support $(CURRENT_ETCD) $(BIN)/python -m tests.faults.soak $(MINUTES) $(SEED)

# Needs Go, Rust and Linux, and runs on the image's Python. For a part of it:
# make bench ARGS='pods --rounds 3'
BENCH := benchmarks/out/venv
bench: $(READY)
	@test -d $(BENCH) || "$$($(BIN)/python -m tools.image.python)" -m venv $(BENCH)
	@$(BENCH)/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[testing,bench]'
	go build -C benchmarks/peers/clientgo -o ../../out/ . ./twin
	cargo build --quiet --release --manifest-path benchmarks/peers/kubers/Cargo.toml --target-dir benchmarks/out
	PYTHONDONTWRITEBYTECODE= $(CURRENT_ETCD) --custom-kinds $(BENCH)/bin/python -m benchmarks $(ARGS)

# Needs Go. The types are those of the k8s.io modules in tools/go/kubernetes/go.mod.
generate: $(READY)
	go run -C tools/go/kubernetes ./describe ../../api_types.txt
	$(BIN)/python tools/generate_types.py

wheel: $(READY)
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

# kcm's image, as an OCI archive. Needs Linux, and no container engine.
IMAGE := dist/kcm.tar
image: $(IMAGE)

$(IMAGE): $(READY) $(shell find pyinformer controllers cmd tools/image -name __pycache__ -prune -o -print)
	@$(BIN)/python -m tools.image --archive $@

# Real clusters in private namespaces. Needs root and Linux. For a part: make e2e ARGS='-k drain'
e2e: $(READY)
	@$(BIN)/python -m tools.e2e --check
	@$(MAKE) --silent image
	@exec $(BIN)/python -m tools.e2e $(ARGS)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed; try: make PYTHON=python3.11")'
	@echo "· installing pyinformer and its tools into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@

PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test install lint benchmark drills

demo: install
	$(BIN)/seqloom demo

test: install
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

benchmark: install
	$(BIN)/python benchmarks/workload_a.py
	$(BIN)/python benchmarks/workload_b.py
	$(BIN)/python benchmarks/workload_c.py
	$(BIN)/python benchmarks/corpus_size.py
	$(BIN)/python benchmarks/mixing.py
	$(BIN)/python benchmarks/variational.py

drills: install
	$(BIN)/python benchmarks/nights.py
	$(BIN)/python benchmarks/fault_drill.py
	$(BIN)/python benchmarks/cluster_drill.py

install: .venv/installed

.venv/installed: .python-version pyproject.toml constraints.txt
	@command -v $(PYTHON) >/dev/null || { echo "Seqloom needs $(PYTHON). Install it, or name it: make PYTHON=PATH"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	@touch $@

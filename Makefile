PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint faults benchmarks

demo: .venv/installed
	@$(BIN)/bayestream demo $(ARGS)

# The tests mostly wait on servers, so three processes suit two cores.
test: .venv/installed-dev
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

faults: .venv/installed-dev
	cd tests && ../$(BIN)/python -m faults $(ARGS)

benchmarks: .venv/installed-bench
	$(BIN)/python benchmarks/throughput.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[$*]'
	@touch $@ .venv/installed

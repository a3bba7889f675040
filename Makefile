PYTHON ?= python3
BIN = .venv/bin

# The tests start hundreds of processes, each of which would otherwise compile the project anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long lint faults benchmarks

demo: .venv/installed
	@$(BIN)/bayestream demo $(ARGS)

# The tests mostly wait on servers, so four processes suit two cores.
test: .venv/installed-dev
	$(BIN)/pytest -n 4 --dist worksteal -m "not long" $(ARGS)

test-long: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m long $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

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

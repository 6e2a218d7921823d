PYTHON ?= python3
# One worker runs all the tests of an Airflow version, which take the longest. The other workers share the rest.
TEST_WORKERS ?= 3
BIN := $(CURDIR)/.venv/bin
NPM = cd ui && PATH="$(BIN):$$PATH" npm
UI := src/dagwatch/static/index.html
UI_SOURCES := $(shell find ui/src ui/index.html ui/vite.config.ts -type f -not -name schema.d.ts)

.PHONY: demo test lint ui benchmarks pins

demo: $(UI)
	@exec $(BIN)/python -m demo

test: $(UI)
	$(BIN)/pytest -q --numprocesses $(TEST_WORKERS) --dist loadgroup $(TESTS)

lint: ui/node_modules/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/mypy --strict --package harness
	$(BIN)/mypy --strict --config-file plugin/pyproject.toml
	$(BIN)/lint-imports
	$(NPM) run types
	$(NPM) run check
	$(NPM) run lint

ui: $(UI)

benchmarks: $(UI)
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m benchmarks $(ONLY)

pins:
	$(BIN)/uv pip compile --quiet --upgrade --universal --no-header --no-annotate \
		--group dev pyproject.toml -o constraints.txt

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.15 or later is needed: make PYTHON=..." if sys.version_info < (3, 15) else 0)'
	test -x $(BIN)/uv || ($(PYTHON) -m venv .venv && $(BIN)/pip install --quiet --constraint constraints.txt uv)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --group dev --editable .
	touch $@

ui/node_modules/installed: ui/package-lock.json .venv/installed
	$(NPM) ci
	touch $@

$(UI): ui/node_modules/installed $(UI_SOURCES)
	$(NPM) run build

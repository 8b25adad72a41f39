# Needs only Python and make. Without uv on the PATH, one is installed in .tools/.
PYTHON ?= python3
# Only `make serve HOST=…` changes this, since conda exports a HOST of its own.
HOST = 127.0.0.1
PORT ?= 8000
UV := $(or $(shell command -v uv),.tools/bin/uv)
RUN := $(UV) run --frozen

.PHONY: serve test test-slow coverage lint bench

serve: | $(UV)
	$(RUN) --no-dev snell serve --host $(HOST) --port $(PORT)

test: | $(UV)
	$(RUN) --all-extras pytest -n auto --maxprocesses 4 --dist loadfile -rs

test-slow: | $(UV)
	$(RUN) --all-extras --group bench --group fuzz pytest -m slow -rs

coverage: | $(UV)
	$(RUN) --all-extras pytest -n auto --maxprocesses 4 --dist loadfile --cov --cov-report term:skip-covered

lint: | $(UV)
	$(RUN) --all-extras ruff check .
	$(RUN) --all-extras ruff format --check .
	$(RUN) --all-extras mypy
	$(RUN) --all-extras lint-imports

bench: | $(UV)
	$(RUN) --group bench python -m benchmarks $(ONLY)

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

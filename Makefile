PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# Many tests start a process, which would otherwise compile Endstop anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test check test-all test-heavy faults bench

demo: .venv/demo
	$(BIN)/endstop demo $(if $(MODEL),--model $(MODEL))

test: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

check: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-all: test test-heavy
	$(BIN)/pytest -m slow -rsf --numprocesses 2

test-heavy: .venv/coding-agents .venv/oracle .venv/llama .venv/temporal .venv/mcp-filesystem .venv/mcp-git
	$(BIN)/pytest -m 'heavy and not slow' -rsf --numprocesses 2 --dist loadfile

faults: .venv/oracle
	$(BIN)/python -m tests.faults.simulation
	$(BIN)/python -m tests.faults.campaign
	for reader in policy trace drn pctl import; do $(BIN)/python -m tests.faults.fuzz $$reader || exit 1; done
	$(BIN)/python -m tests.faults.breaks

bench: .venv/coding-agents .venv/bench .venv/dogwood .venv/temporal
	$(BIN)/python benchmarks/all.py $(ONLY)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Endstop needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[local]'
	@touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@

.venv/oracle: .venv/dev
	$(INSTALL) --editable '.[oracle]'
	@touch $@

.venv/bench: .venv/oracle
	$(INSTALL) --editable '.[bench]'
	@touch $@

# In a folder of its own, since it brings a package named `examples` that would hide the project's.
.venv/dogwood: | $(BIN)/python
	$(INSTALL) --target $@ dogwood-py==0.0.12

# A real llama-server, from conda-forge. Without micromamba, its test is skipped unless the server is on the PATH.
.venv/llama: | $(BIN)/python
	@if command -v micromamba >/dev/null; then micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge 'llama.cpp=*=cpu*'; fi

# The Temporal dev server, likewise.
.venv/temporal: | $(BIN)/python
	@if command -v micromamba >/dev/null; then micromamba create -q -y -p $(CURDIR)/$@ -c conda-forge temporalio-cli; fi

# The reference MCP server, from npm. Without npm, its test is skipped.
.venv/mcp-filesystem: | $(BIN)/python
	@if command -v npm >/dev/null; then npm install --silent --prefix $@ @modelcontextprotocol/server-filesystem@2026.8.31; fi

# The reference git server, in an environment of its own.
.venv/mcp-git: | $(BIN)/python
	$(BIN)/python -m venv $@ && $@/bin/python -m pip install --quiet mcp-server-git==2026.10.19

# The coding agents that the hook guards, and the peer in its benchmark. Without npm, their tests are skipped.
.venv/coding-agents: | $(BIN)/python
	@if command -v npm >/dev/null; then npm install --silent --ignore-scripts --prefix $@ @anthropic-ai/claude-code@2.1.358 \
		@openai/codex@0.177.4 @google/gemini-cli@0.72.0 cc-safety-net@2.4.5; fi

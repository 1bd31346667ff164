# Each target first makes .venv from the pinned versions, fetching uv if it is missing.
UV := $(shell command -v uv || echo .tools/bin/uv)
BIN := .venv/bin

.PHONY: install demo test lint packaging bench pins

install: .venv/installed

.tools/bin/uv:
	python3 -m pip install --quiet --target .tools uv || \
	  curl -LsSf https://astral.sh/uv/install.sh | env UV_UNMANAGED_INSTALL=.tools/bin sh

.venv/installed: requirements.txt pyproject.toml | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode -r requirements.txt -e .
	touch $@

demo: install
	$(BIN)/hytq demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: lint
	$(BIN)/pytest -n 2 --dist worksteal

packaging: | $(UV)
	UV=$(abspath $(UV)) tests/packaging.sh

# make bench LOG=path/to/cartpole_v1.1.0.h5. The peers need another Gymnasium, so they get their own environment.
.peers/installed: benchmarks/peers.txt | $(UV)
	$(UV) venv --quiet --allow-existing .peers
	$(UV) pip install --quiet --python .peers -r $<
	touch $@

bench: install .peers/installed
	$(if $(LOG),,$(error give the public CartPole log as LOG=FILE; docs/benchmarks.md says where to get it))
	$(BIN)/python benchmarks/tasks.py --log "$(LOG)"

pins: | $(UV)
	$(UV) pip compile --quiet --no-header --no-annotate --all-extras pyproject.toml -o requirements.txt

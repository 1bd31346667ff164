# Each target first makes .venv from the pinned versions, fetching uv if it is missing.
UV := $(shell command -v uv || echo .tools/bin/uv)
BIN := .venv/bin

.PHONY: install demo docs test lint packaging bench demonstrations pins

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

docs: install
	$(BIN)/python docs/generate_settings.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Four workers keep two cores busy, since many tests wait for other processes. Those find the bytecode ready, even
# where Python is told not to write it.
test: lint
	$(BIN)/python -m compileall -q hytq
	$(BIN)/pytest -n 4 --dist worksteal

packaging: | $(UV)
	UV=$(abspath $(UV)) tests/packaging.sh

# The peers need another Gymnasium, so they get their own environment. pip installs them, so that its settings can
# choose a CPU build of torch.
.peers/installed: benchmarks/peers.txt | $(UV)
	$(UV) venv --quiet --allow-existing --seed --python 3.11 .peers
	.peers/bin/python -m pip install --quiet -r $<
	touch $@

# make bench [LOG=cartpole_v1.1.0.h5] [TASKS="pendulum pendulum-sac"] [FLAGS="--seeds 3 --jobs 1"]
PEERS := $(if $(TASKS),$(filter %-dqn %-cql %-sac %-td3bc %-iql,$(TASKS)),all)
bench: install $(if $(PEERS),.peers/installed)
	$(UV) pip install --quiet --python .venv --no-deps -r benchmarks/simulators.txt
	$(BIN)/python benchmarks/tasks.py $(if $(LOG),--log "$(LOG)") $(FLAGS) $(TASKS)

# Meta-World needs an older MuJoCo, so the robots' packages lie in a folder that only this benchmark reads.
.robots/installed: benchmarks/demonstrations.txt | install
	$(UV) pip install --quiet --python .venv --no-deps --target .robots -r $<
	touch $@

# make demonstrations [TASKS="assembly fetch"] [FLAGS="--episodes 100 --steps 50000 --methods hytq,clone"]
demonstrations: .robots/installed
	PYTHONPATH=$(abspath .robots) $(BIN)/python benchmarks/demonstrations.py $(FLAGS) $(TASKS)

pins: | $(UV)
	$(UV) pip compile --quiet --no-header --no-annotate --extra box2d --extra dev --extra mujoco pyproject.toml -o requirements.txt

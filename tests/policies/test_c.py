"""The C of each kind of policy acts as Python does, and its guard copes with any reading."""

import subprocess
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from compiled import Compiled, run_of
from gymnasium import spaces as gym
from made_policies import BOX, GRID, HORIZON, OWN_NETWORK, SPACES, function, greedy, sample
from small_plants import oven, regulator
from written_runs import write_run

import hytq
from hytq.policies import networks
from hytq.policies.composite import MixturePolicy
from hytq.policies.continuous import ActorPolicy
from hytq.policies.discrete import GreedyPolicy, StochasticPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.policies.guarded import HOLD
from hytq.policies.memory import Window
from hytq.spaces import Spaces

TORQUE = Spaces(gym.Box(-3, 3, (4,)), gym.Box(np.float32([-2, 1]), np.float32([2, 5])))
CAMERA = Spaces(gym.Box(0, 255, (9, 9), np.uint8), gym.Discrete(3))


OWN_FEATURES = "\nclass Own(Net):\n    def features(self, xp, weights, x):\n        "


def actor(rng, spaces):
    weights = networks.first_weights("mlp", rng, spaces, 8, 2) | {"head": 0.3 * rng.normal(size=(8, 2))}
    return ActorPolicy(spaces, None, Function.stationary("mlp", weights, Standardiser.identity(spaces)))


def own_network(rng, folder):
    (folder / "net.py").write_text(OWN_NETWORK)
    return greedy(rng, BOX, f"{folder}/net.py:Net")


KINDS = {
    **{name: lambda rng, _, one=one: greedy(rng, one, "mlp") for name, one in SPACES.items()},
    **{model: lambda rng, _, model=model: greedy(rng, GRID, model) for model in ("tabular", "linear", "latent")},
    "cnn": lambda rng, _: greedy(rng, CAMERA, "cnn"),
    "own": own_network,
    "rpq": lambda rng, _: greedy(rng, GRID, "mlp", guard=function(rng, GRID, "mlp"), guard_margin=1.0),
    "prorl": lambda rng, _: StochasticPolicy(GRID, None, function(rng, GRID, "mlp")),
    "mixture": lambda rng, _: MixturePolicy(GRID, HORIZON, tuple(greedy(rng, GRID, "tabular") for _ in range(3))),
    "masked": lambda rng, _: greedy(rng, replace(BOX, masked=True), "mlp"),
    "actor": lambda rng, _: actor(rng, TORQUE),
    "history": lambda rng, _: Window(TORQUE, 3).policy(actor(rng, Window(TORQUE, 3).wide)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_policy_acts_as_in_python(tmp_path, kind):
    policy = KINDS[kind](rng := np.random.default_rng(0), tmp_path)
    spaces, compiled, found, expected = policy.spaces, Compiled(policy, tmp_path), [], []
    for at, row in enumerate(sample(spaces)):
        if not (h := at % HORIZON):
            compiled.reset()
            episode = policy.for_episode(0) if kind == "history" else policy
        masks = [np.arange(3) != rng.integers(3)] * spaces.masked
        expected.append(np.ravel(episode.act(spaces.observations(row[None]), h, *(one[None] for one in masks))))
        found.append(np.append(*compiled.step(row, *masks)))
    assert np.array(found) == pytest.approx(np.pad(expected, [(0, 0), (0, 1)]), abs=4e-4)
    assert len(np.unique(expected)) > 1


def test_past_its_horizon_a_policy_gives_the_fallback(tmp_path):
    compiled = Compiled(greedy(np.random.default_rng(0), GRID, "tabular"), tmp_path, fallback="2")
    steps = [compiled.step([1, 0, 0]) for _ in range(HORIZON + 2)]
    assert [status for _, status in steps] == [0] * HORIZON + [3, 3] and steps[-1][0] == 2


@pytest.fixture
def guarded(tmp_path):
    return regulator(oven(tmp_path, ("move_cost", "rate = 20, fallback = 5, move_cost")))


def test_a_plants_policy_follows_python_in_closed_loop_for_longer_than_an_episode(tmp_path, guarded):
    compiled, episode, env = Compiled(guarded, tmp_path), guarded.for_episode(0), hytq.make(tmp_path / "oven.toml")
    seen, _ = env.reset(seed=0)
    for _ in range(300):
        action, status = compiled.step(seen)
        assert status == 0 and action == pytest.approx(episode.act([seen])[0], abs=0.01)
        seen = env.step(action)[0]
    assert 5 < action[0] < 95


@pytest.mark.parametrize(("reading", "status"), [(-270, 2), (np.nan, 2), (np.inf, 2)])
def test_every_form_holds_falls_back_and_resumes_with_no_bump(tmp_path, guarded, reading, status):
    compiled, episode = Compiled(guarded, tmp_path), guarded.for_episode(0)
    hytq.export(tmp_path / "run", tmp_path / "policy.onnx")
    session, memory = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), np.zeros((1, guarded.memory_size), "f")
    rows = []
    for seen in np.float32([[38, 45]] * 10 + [[reading, 45]] * 10 + [[38, 45]] * 10):
        feed = {"observation": seen[None], "h": np.zeros(1, int), "memory": memory}
        action, memory, told = session.run(["action", "next_memory", "status"], feed)
        rows.append(np.append(*compiled.step(seen)))
        assert rows[-1] == pytest.approx(np.append(action, told), abs=1e-3)
        assert rows[-1] == pytest.approx(np.append(episode.act([seen]), episode.status), abs=1e-3)
    actions, statuses = np.transpose(rows)
    assert statuses.tolist() == [0] * 10 + [status] * 10 + [0] * 10
    assert (actions[10 : 10 + HOLD] == actions[9]).all() and actions[10 + HOLD] < actions[9] and actions[19] == 5
    assert np.abs(np.diff(actions)).max() <= 20.001 and actions[20] - 5 < 0.3 * (actions[29] - 5)


def test_an_empty_mask_is_a_fault_to_a_guard_and_an_error_without_one(tmp_path):
    compiled = Compiled(KINDS["masked"](np.random.default_rng(0), tmp_path), tmp_path)
    row, empty = np.zeros(BOX.num_columns, "f"), np.zeros(3, bool)
    feed = {"observation": BOX.observations(row[None]), "h": np.zeros(1, int), "mask": empty[None]}
    for guard in (True, False):
        hytq.export(tmp_path / "run", tmp_path / f"{guard}.onnx", guard=guard)

    session = onnxruntime.InferenceSession(tmp_path / "True.onnx")
    memory = np.zeros((1, session.get_inputs()[-1].shape[1]), "f")
    action, status = session.run(["action", "status"], feed | {"memory": memory})
    assert status == 2
    assert np.append(action, status).tolist() == np.append(*compiled.step(row, empty)).tolist()
    with pytest.raises(Exception, match="a mask allows no action"):
        onnxruntime.InferenceSession(tmp_path / "False.onnx").run(None, feed)


def test_a_spoilt_memory_gives_no_nan(tmp_path):
    policy = KINDS["history"](np.random.default_rng(0), tmp_path)
    (compiled := Compiled(policy, tmp_path)).state[:] = np.nan
    assert np.append(*compiled.step([0, 0, 0, 0])).tolist() == [0, 1, 2]
    hytq.export(tmp_path / "run", tmp_path / "policy.onnx")
    feed = {
        "observation": np.zeros((1, 4), "f"),
        "h": np.zeros(1, int),
        "memory": np.full((1, policy.memory_size), np.nan, "f"),
    }
    with pytest.raises(Exception, match="memory"):
        onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, feed)


ABUSE = """
#include <math.h>
#include <stdlib.h>
#include "policy.h"
int main(void) {
    static policy_state state;
    const float odd[] = {NAN, INFINITY, -INFINITY, 1e38f, -1e38f, -50, 0, 1e-40f};
    float seen[2] = {40, 45}, action[1], last = 0;
    policy_reset(&state);
    for (long t = 0; t < 1000000; t++) {
        if (rand() % 3 == 0) seen[rand() % 2] = rand() % 8 ? 20 + rand() % 40 : odd[rand() % 8];
        policy_step(&state, seen, action);
        if (!(action[0] >= 0 && action[0] <= 100 && fabsf(action[0] - last) <= 20.001f)) return 1;
        last = action[0];
    }
    return 0;
}
"""


def test_a_million_bad_readings_under_the_sanitizers(tmp_path, guarded):
    Compiled(guarded, tmp_path)
    (tmp_path / "abuse.c").write_text(ABUSE)
    checks = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    if subprocess.run(["cc", "-O1", *checks, "policy.c", "abuse.c", "-lm"], cwd=tmp_path).returncode:
        pytest.skip("this cc has no sanitizers")
    assert subprocess.run(["./a.out"], cwd=tmp_path, env={"ASAN_OPTIONS": "detect_leaks=0"}).returncode == 0


def test_a_signals_name_stays_text(tmp_path, guarded):
    names = [["T */ #error ??/", "a\\\n#error"], ["/* °C \\"]]
    Compiled(replace(guarded, members=(replace(guarded.members[0], names=names),)), tmp_path)
    assert "/* observation[0]: T <U+002A>/ #error <U+003F><U+003F>/ */" in (tmp_path / "policy.h").read_text()


@pytest.mark.parametrize("suffix", ["c", "onnx"])
@pytest.mark.parametrize("features", ["xp.clip(z, 0, None)", "z * xp.take(weights['w'], np.arange(8))"])
def test_numpys_defaults_are_kept_in_a_trace(tmp_path, features, suffix):
    own = f"{OWN_FEATURES}z = x @ weights['w']\n        return {features}"
    (tmp_path / "net.py").write_text(OWN_NETWORK + own)
    run = run_of(greedy(np.random.default_rng(0), BOX, f"{tmp_path}/net.py:Own"), tmp_path)
    assert hytq.export(run, tmp_path / f"policy.{suffix}")["outputs"]


@pytest.mark.parametrize("suffix", ["c", "onnx"])
def test_an_export_that_acts_otherwise_is_not_written(cli, tmp_path, suffix):
    own = f"{OWN_FEATURES}return x @ weights['w'] * (1 if xp is np else -1)"
    (tmp_path / "net.py").write_text(OWN_NETWORK + own)
    run = run_of(greedy(np.random.default_rng(0), BOX, f"{tmp_path}/net.py:Own"), tmp_path)
    cli("export", run, "--out", tmp_path / f"policy.{suffix}").assert_refused("acts otherwise")
    assert not [*tmp_path.glob("policy*")]


def test_the_command_prints_the_sizes_and_refuses_bad_input(cli, tmp_path):
    run = write_run(tmp_path / "run", GreedyPolicy(BOX, None, function(np.random.default_rng(0), BOX, "mlp")))
    said = " ".join(cli("export", run, "--out", tmp_path / "a.c").out.split())
    assert all(words in said for words in ("kB of flash", "bytes of RAM", "operations a step", "the fallback is 0"))
    cli("export", run, "--out", tmp_path / "1 a.c").assert_refused("name in C")
    for fallback in ("7", "1,1", "off", "nan"):
        cli("export", run, "--out", tmp_path / "b.c", "--fallback", fallback).assert_refused("--fallback")
    (tmp_path / "b.h").write_text("mine")
    cli("export", run, "--out", tmp_path / "b.c").assert_refused("b.h", "--overwrite")

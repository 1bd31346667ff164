"""A log's clone: in the backup, in acting, in an export, and as a candidate to hand over."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from compiled import Compiled
from gymnasium.spaces import Box, Discrete
from learning import plan_for, transitions

import hytq
from hytq.config.settings import NO_CAUTION, Fitting, LearnerSettings, Robustness
from hytq.exports import onnx_file
from hytq.learner import cloning
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.factory import make_learner
from hytq.learner.state import LearnerState
from hytq.policies.continuous import ActorPolicy, cloned_actions, with_actions
from hytq.policies.functions import Function, Standardiser
from hytq.policies.networks import CENTRES
from hytq.runs.folder import RunFolder
from hytq.runs.learned import Progress
from hytq.scenarios import Scenarios, Trials
from hytq.spaces import Spaces
from hytq.training.demonstrations import has_caught_up, log_share
from hytq.training.log_returns import LogReturns
from hytq.user_code import load

DOCKING = Path(__file__).parents[2] / "examples" / "docking.py"
LINE = Spaces(Box(-1, 1, (1,)), Box(-1, 1, (1,)))


def linear(spaces, slopes, bias):
    """Returns the function inputs @ slopes + bias."""
    inputs = spaces.num_inputs
    head = np.vstack([slopes, np.zeros((1, len(bias)))])
    weights = {"w": np.zeros((inputs, 1)), "b": np.zeros(1), "head": head, "bias": np.array(bias, float)}
    return Function.stationary("shortcut", weights, Standardiser.identity(spaces))


def test_a_clone_finds_a_saturating_rule_and_its_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 4000)
    actions = np.clip(2 * x + rng.normal(0, 0.1, len(x)), -1, 1)
    log = replace(transitions(x, 0 * x, x, x, True), actions=np.float32(actions[:, None]))
    clone = cloning.cloned(LINE, ReplayBuffer(log), rng)
    grid = np.float32([[-0.9], [-0.25], [0], [0.25], [0.9]])
    np.testing.assert_allclose(cloned_actions(LINE, clone, grid)[:, 0], [-1, -0.5, 0, 0.5, 1], atol=0.04)
    np.testing.assert_allclose(np.exp(clone(LINE, grid[1:4])[:, 1]), 0.13, atol=0.04)


def test_a_tables_clone_takes_the_commonest_action():
    spaces = Spaces(Discrete(2), Discrete(3))
    clone = cloning.counted(spaces, ReplayBuffer(transitions([0] * 3, [2, 1, 2], [0] * 3, [0] * 3, True)))
    np.testing.assert_allclose(np.exp(clone.weights["table"][0]), [[0, 1, 2], [0, 0, 0]], rtol=1e-6)


def test_the_policy_and_its_exports_take_the_action_that_the_lower_critic_prefers(tmp_path):
    # The actor says 0 and the clone says x. The lower critic is min(u, 0.5 − u), which is 0 for the actor.
    pairs = with_actions(LINE)
    critics = linear(pairs, [[0], [1]], [0]), linear(pairs, [[0], [-1]], [0.5])
    policy = ActorPolicy(LINE, None, linear(LINE, [[0]], [0]), *critics, clone=linear(LINE, [[1, 0]], [0, 0]))
    observations = np.float32([[-0.5], [0.25], [0.75]])
    assert policy.act(observations)[:, 0].tolist() == [0, 0.25, 0]
    onnx_file.write(policy, tmp_path / "policy.onnx")
    inputs = {"observation": observations, "h": np.zeros(1, int)}
    assert onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)[0][:, 0].tolist() == [0, 0.25, 0]
    in_c = Compiled(policy, tmp_path)
    assert [in_c.step(observation)[0][0] for observation in observations] == [0, 0.25, 0]


def test_a_histogram_critic_chooses_alike_in_the_exports(tmp_path):
    # The bins are at 0 and 4 and their logits are 0 and u, so Q = 4 / (1 + exp(−u)), and the higher action wins.
    logits = linear(with_actions(LINE), [[0, 0], [0, 1]], [0, 0])
    critic = replace(logits, weights=logits.weights | {CENTRES: np.float32([[[0], [4]]])})
    policy = ActorPolicy(LINE, None, linear(LINE, [[0]], [0]), critic, critic, clone=linear(LINE, [[1, 0]], [0, 0]))
    observations = np.float32([[-0.5], [0.25]])
    assert policy.q_values(observations) == pytest.approx([2, 4 / (1 + np.exp(-0.25))])
    onnx_file.write(policy, tmp_path / "policy.onnx")
    inputs = {"observation": observations, "h": np.zeros(1, int)}
    assert onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs)[0][:, 0].tolist() == [0, 0.25]
    in_c = Compiled(policy, tmp_path)
    assert [in_c.step(observation)[0][0] for observation in observations] == [0, 0.25]


@pytest.mark.parametrize("horizon", [None, 2], ids=["one Q", "backward pass"])
def test_the_next_value_is_the_clones_where_the_actor_cannot_climb_to_it(horizon):
    # State 0 leads to state 1. There the reward is −|u + 0.5|/2, and 1 more above u = 0.8, where the clone goes.
    rng = np.random.default_rng(0)
    x = np.repeat([0, 1], 1000)
    u = np.where(rng.random(2000) < 0.2, 0.9, rng.uniform(-1, 0.8, 2000))
    log = transitions(x, 0 * x, x * ((u > 0.8) - np.abs(u + 0.5) / 2), 0 * x + 1, x == 1, steps=x)
    buffer = ReplayBuffer(replace(log, actions=np.float32(u[:, None])))
    fitting = Fitting("mlp", 32, 1000 if horizon else 16, 128, 3e-3)
    clone = linear(LINE, [[0, 0]], [0.9, 0])
    learner = make_learner(LINE, LearnerSettings(fitting, horizon), LearnerState(), clone=clone)
    learner.update(buffer, 300, Robustness("kl", NO_CAUTION, 0.9, dual="closed-form"), 0.5, rng)
    assert learner.policy().act([[1.0]], 1)[0, 0] > 0.8
    assert learner.start_value(buffer) == pytest.approx(0.9 * 0.3, abs=0.08)


def test_a_logs_return_counts_each_step_by_the_episodes_that_reach_it():
    # Half of the episodes terminate at step 0. Step 1 is seen twice, once in an episode whose start was lost.
    log = transitions([0, 0, 1, 5], [0] * 4, [1, 3, 8, 12], [1, 1, 2, 6], [1, 0, 0, 0], steps=[0, 0, 1, 1])
    returns = LogReturns.of(log, 2)
    assert (returns.by_step.tolist(), returns.measured, returns.steps_to_reward) == ([2, 7], 7, 1)
    assert LogReturns.of(log, 3).measured is None
    assert LogReturns.of(log[np.array([0, 3])], 2).measured is None  # since no row follows another


@pytest.mark.parametrize(("weight", "recency", "share"), [(1, 1, 0.25), (1 / 32, 1, 0.2), (1 / 32, 2, 1 - 0.8**0.5)])
def test_the_logs_share_falls_to_that_of_the_oldest_rows(weight, recency, share):
    one_q = {"horizon": 200, "gamma": 0.9, "backups": None, "model": "mlp", "divergence": "none"}
    plan = plan_for(LINE, recency=recency, data=("log.npz",), **one_q)
    buffer = ReplayBuffer(transitions([0], [0], [0], [0], True))
    buffer.append(transitions([0] * 4, [0] * 4, [0] * 4, [0] * 4, True))
    assert log_share(plan, Progress(log_weight=weight), buffer) == pytest.approx(share)


@pytest.mark.parametrize(("lengths", "expected"), [([100, 5, 5, 5], True), ([20, 20, 20, 10], True), ([20, 10], False)])
def test_episodes_catch_up_with_the_log_by_their_share_of_the_steps(lengths, expected):
    # Each step pays 1, and the log's episodes earn 20.
    log = LogReturns(np.minimum(np.arange(1, 101), 20), 20, 0)
    slots = np.arange(len(lengths))
    begun = Trials.begun(slots, Scenarios.at(np.zeros((len(slots), 0)), np.random.default_rng(0)), limits=0)
    assert has_caught_up(replace(begun, returns=np.array(lengths), lengths=np.array(lengths)), log) is expected


@pytest.fixture(scope="module")
def demonstrations(tmp_path_factory):
    env = load(f"{DOCKING}:make")()
    rows = []
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        terminated = False
        while not terminated:
            action = load(f"{DOCKING}:pilot")(observation)
            following, reward, terminated, _, _ = env.step(action)
            rows.append((observation, action, reward, following, terminated))
            observation = following
    path = tmp_path_factory.mktemp("docking") / "log.npz"
    names = "observations", "actions", "rewards", "next_observations", "terminals"
    np.savez(path, **dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))
    return {"env": f"{DOCKING}:make", "data": str(path), "divergence": "none", "width": 16}


def test_a_run_too_short_to_pass_the_log_hands_over_its_clone(demonstrations, in_process, tmp_path, capsys):
    hytq.train(tmp_path / "run", iterations=1, **demonstrations)
    said = "".join(capsys.readouterr())
    assert "hands over a clone of the log" in said and "the log's own episodes, which earn 1 on average" in said
    assert RunFolder(tmp_path / "run").read_checkpoint().history[-1]["tables/log_share"] == 0.25
    log = RunFolder(tmp_path / "run").read_offline()
    assert np.abs(hytq.load_policy(tmp_path / "run").act(log.observations) - log.actions).mean() < 0.05


def test_hytq_starts_from_rpqs_policy_critics_and_clone(demonstrations, in_process, tmp_path):
    hytq.train(tmp_path / "rpq", algo="rpq", iterations=2, progress=False, **demonstrations)
    hytq.train(tmp_path / "hytq", algo="hytq", init=tmp_path / "rpq", iterations=1, progress=False)
    before, after = (RunFolder(tmp_path / name).read_checkpoint().state for name in ("rpq", "hytq"))
    np.testing.assert_array_equal(after["clone/weights/w1"], before["guard/weights/w1"])
    assert (
        np.corrcoef(after["q/weights/w1"].ravel(), before["q/weights/w1"].ravel())[0, 1] > 0.5
    )  # fresh weights give 0
    assert hytq.load_policy(tmp_path / "hytq").clone is not None


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "FrozenLake-v1", "horizon": 20},
        {"env": "CartPole-v1", "history": 2, "width": 8, "lanes": 4, "step_budget": 800},
    ],
    ids=["a table", "a network with history"],
)
def test_a_run_with_discrete_actions_starts_from_the_clone(settings, cli, in_process, tmp_path):
    (tmp_path / "habit.py").write_text("def act(observation):\n    return 1\n")
    log = tmp_path / "log.npz"
    cli(
        "data",
        "collect",
        "--env",
        settings["env"],
        "--policy",
        f"{tmp_path}/habit.py:act",
        "--episodes",
        5,
        "--out",
        log,
    )
    hytq.train(tmp_path / "run", data=log, iterations=1, progress=False, **settings)
    rows = RunFolder(tmp_path / "run").read_online(0)
    assert (rows.actions[rows.steps == 0] == 1).mean() >= 0.5 and (rows.actions == 1).mean() > 0.55

import json

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces as gym
from made_policies import BOX, GRID, HORIZON, MODELS, OWN_NETWORK, ROWS, SPACES, function, greedy, sample
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from written_runs import cliff_run, table, write_run

import hytq
from hytq.exports import onnx_file
from hytq.policies.composite import MixturePolicy
from hytq.policies.discrete import GreedyPolicy, StochasticPolicy
from hytq.spaces import Spaces


def runner(path):
    session = onnxruntime.InferenceSession(path)
    kind = np.int64 if session.get_inputs()[0].type == "tensor(int64)" else np.float32
    shape = session.get_inputs()[0].shape[1:]

    def run(columns, h):
        feed = {"observation": columns.reshape(len(columns), *shape).astype(kind), "h": np.atleast_1d(h)}
        return dict(zip([one.name for one in session.get_outputs()], session.run(None, feed), strict=True))

    return run


def assert_same_actions(policy, tmp_path):
    onnx_file.write(policy, tmp_path / "policy.onnx")
    run, columns = runner(tmp_path / "policy.onnx"), sample(policy.spaces)
    seen = []
    for h in [*range(HORIZON), np.arange(ROWS) % HORIZON]:
        expected, outputs = policy.act(policy.spaces.observations(columns), h), run(columns, h)
        np.testing.assert_array_equal(outputs["action"], expected, strict=True)
        seen.append(expected)
    assert len(np.unique(seen)) > 1
    return outputs


@pytest.mark.parametrize(
    ("name", "model"),
    [(name, model) for name, one in SPACES.items() for model in MODELS if model != "tabular" or one.num_states],
)
def test_every_function_class_acts_alike_in_every_space(tmp_path, name, model):
    outputs = assert_same_actions(greedy(np.random.default_rng(0), SPACES[name], model), tmp_path)
    assert list(outputs) == ["action"]


@pytest.mark.parametrize("model", MODELS)
def test_the_guard_and_the_tiebreak_are_kept(tmp_path, model):
    rng = np.random.default_rng(1)
    plain = greedy(rng, GRID, model)
    guard = {"guard": function(rng, GRID, model), "guard_margin": 1.0}
    tiebreak = {"tiebreak": greedy(rng, GRID, model).q, "tie_margin": 1.0}
    chosen = [
        assert_same_actions(GreedyPolicy(GRID, HORIZON, plain.q, **extras), tmp_path)["action"]
        for extras in ({}, guard, tiebreak, guard | tiebreak)
    ]
    assert len(np.unique(chosen, axis=0)) == 4


@pytest.mark.parametrize("model", MODELS)
def test_prorl_adds_probabilities(tmp_path, model):
    logits = function(np.random.default_rng(2), GRID, model)
    if model == "tabular":
        logits.weights["table"][0, ::2, 1] = -np.inf
    policy = StochasticPolicy(GRID, None, logits)
    found = assert_same_actions(policy, tmp_path)["probabilities"]
    assert found == pytest.approx(policy.probabilities(GRID.observations(sample(GRID))), abs=1e-5)


@pytest.mark.parametrize("model", ["tabular", "mlp"])
def test_a_mixture_takes_its_most_likely_action(tmp_path, model):
    rng = np.random.default_rng(3)
    assert_same_actions(MixturePolicy(GRID, HORIZON, tuple(greedy(rng, GRID, model) for _ in range(4))), tmp_path)


def test_a_table_keeps_differences_too_fine_for_float32(tmp_path):
    spaces = Spaces(gym.Discrete(2), gym.Discrete(2))
    onnx_file.write(GreedyPolicy(spaces, None, table([[[1, 1 + 1e-12], [1, 1]]])), tmp_path / "policy.onnx")
    assert runner(tmp_path / "policy.onnx")(np.arange(2), 99)["action"].tolist() == [1, 0]


def test_a_users_network_exports_or_is_told_why_not(tmp_path):
    (tmp_path / "net.py").write_text(OWN_NETWORK)
    rng = np.random.default_rng(4)
    assert_same_actions(greedy(rng, BOX, f"{tmp_path}/net.py:Net"), tmp_path)
    with pytest.raises(hytq.InputError, match=r"xp\.sort"):
        onnx_file.write(greedy(rng, BOX, f"{tmp_path}/net.py:Sorted"), tmp_path / "sorted.onnx")
    assert not (tmp_path / "sorted.onnx").exists()


@pytest.mark.parametrize(
    ("spaces", "row", "h", "message"),
    [
        (GRID, [1, 0, 0], -1, "h must be from 0 to 4"),
        (GRID, [1, 0, 0], HORIZON, "h must be from 0 to 4"),
        (GRID, [1, 2, 0], 0, "not in its space"),
        (BOX, [0, np.nan, 0, 0], 0, "not in its space"),
        (SPACES["dict"], [0, 0, 0.5], 0, "not in its space"),
    ],
)
def test_the_file_refuses_what_act_refuses(tmp_path, spaces, row, h, message):
    onnx_file.write(greedy(np.random.default_rng(5), spaces, "mlp"), tmp_path / "policy.onnx")
    with pytest.raises(InvalidArgument, match=message):
        runner(tmp_path / "policy.onnx")(np.array([row]), h)


def test_the_command_exports_a_run(cli, tmp_path):
    run, out = cliff_run(tmp_path / "run", "kl", 30), tmp_path / "new" / "cliff.onnx"
    result = cli("export", run, "--out", out)
    assert result.status == 0
    assert "observation: int64 [batch]" in result.out
    states, steps = np.tile(np.arange(48), 50), np.repeat(np.arange(50), 48)
    assert runner(out)(states, steps)["action"].tolist() == hytq.load_policy(run).act(states, steps).tolist()
    about = json.loads(onnxruntime.InferenceSession(out).get_modelmeta().custom_metadata_map["hytq"])
    assert (about["horizon"], about["observation"]["n"]) == (50, 48)


def test_the_command_names_a_dicts_columns(cli, tmp_path):
    run = write_run(tmp_path / "run", greedy(np.random.default_rng(7), SPACES["dict"], "mlp"))
    assert "are level[0], level[1], mode." in cli("export", run, "--out", tmp_path / "a.onnx").out


def test_the_command_refuses_bad_input(cli, tmp_path):
    cli("export", tmp_path, "--out", tmp_path / "a.onnx").assert_refused("not a run folder")
    run = write_run(tmp_path / "run", greedy(np.random.default_rng(6), BOX, "mlp"))
    cli("export", run, "--out", run / "policy.npz").assert_refused(".onnx")

"""Every policy acts through `step`, and its callers agree."""

import numpy as np
import onnxruntime
import pytest
from made_policies import BOX, HORIZON, function, greedy, sample
from playing import play_rows

from hytq.errors import InputError
from hytq.exports import onnx_file
from hytq.policies import sensors
from hytq.policies.discrete import StochasticPolicy
from hytq.policies.guarded import Guarded
from hytq.policies.memory import Window, mixture
from hytq.policies.policy import Context
from hytq.simulators.make import Simulator


def remembering(rng, spaces=BOX):
    window = Window(spaces, 3)
    return window.policy(greedy(rng, window.wide, "mlp"))


KINDS = {
    "greedy": lambda rng: greedy(rng, BOX, "mlp"),
    "history": remembering,
    "guarded history": lambda rng: Guarded.around(remembering(rng), sensors.trusting(BOX)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_rows_at_different_steps_act_as_each_would_alone(kind, tmp_path):
    policy = KINDS[kind](np.random.default_rng(0))
    onnx_file.write(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    episode = policy.for_episode(0)
    steps = np.random.default_rng(1).integers(HORIZON, size=100)
    memory = policy.blank_memory(100)
    for columns in np.split(sample(BOX), 3):
        alone = [policy.step(memory[[row]], columns[[row]], None, Context(h)) for row, h in enumerate(steps)]
        expected = np.concatenate([step.action for step in alone])
        given = {"observation": columns, "h": steps, "memory": memory}
        exported = session.run(None, {value.name: given[value.name] for value in session.get_inputs()})
        memory = np.concatenate([step.memory for step in alone])
        assert episode.act(columns, steps).tolist() == exported[0].tolist() == expected.tolist()
        assert len(set(expected)) > 1
        if policy.memory_size:
            np.testing.assert_allclose(exported[1], memory)


def test_history_remembers_the_actions_that_explored():
    simulator = Simulator("CartPole-v1")
    spaces = simulator.describe().spaces
    policy = remembering(np.random.default_rng(0), spaces)
    rows = play_rows(simulator, 16, HORIZON, policy, exploring={"uniform": 0.5}, options={"trains": True}).recorded
    inner, wide = policy.without_history(rows)
    chosen = np.zeros(len(rows), int)
    for h in range(HORIZON):
        chosen[rows.steps == h] = inner.choose(wide.observations[rows.steps == h], h)
    explored = rows.extras["explored"]
    assert (chosen != rows.actions)[explored].any()
    assert chosen[~explored].tolist() == rows.actions[~explored].tolist()


def test_an_episode_counts_its_steps_if_it_is_not_told_them():
    policy = remembering(np.random.default_rng(0))
    told = policy.for_episode(0)
    counting = policy.for_episode(0)
    for h, columns in enumerate(np.split(sample(BOX), HORIZON)):
        assert counting.act(columns).tolist() == told.act(columns, h).tolist()
    with pytest.raises(InputError, match="has had them all"):
        counting.act(columns)
    with pytest.raises(InputError, match="only a policy with a guard"):
        told.track(columns, np.zeros(len(columns)))


def test_what_is_inside_shows_through_every_wrapper():
    rng = np.random.default_rng(0)
    iterates = [remembering(rng), remembering(rng)]
    policy = Guarded.around(mixture(iterates), sensors.trusting(BOX))
    assert policy.core.components == tuple(iterate.core for iterate in iterates)
    assert [id(q) for q in policy.functions] == [id(iterate.core.q) for iterate in iterates]
    assert policy.safeguard is policy and policy.regulator is None and policy.inner.safeguard is None
    assert policy.core.tabulates and not policy.tabulates


def test_a_random_policy_samples_only_when_it_is_given_numbers():
    policy = StochasticPolicy(BOX, None, function(np.random.default_rng(0), BOX, "mlp"))
    columns = np.repeat(sample(BOX)[:1], 1000, axis=0)
    likeliest = policy.step(policy.blank_memory(1000), columns, None, Context(0))
    drawn = policy.step(policy.blank_memory(1000), columns, None, Context(0, per_step=np.arange(1000) / 1000))
    assert set(likeliest.action) == {likeliest.probabilities[0].argmax()}
    assert np.bincount(drawn.action, minlength=3) / 1000 == pytest.approx(drawn.probabilities[0], abs=0.002)

"""What the training loop relies on: forks, checkpoints, and one compilation whatever the caution."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from learning import learner_for, plan_for, transitions

from hytq.config.settings import NO_CAUTION
from hytq.learner.backup import Backup
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.state import LearnerState
from hytq.policies.packing import pack
from hytq.spaces import Spaces

NETWORK = {"model": "mlp", "width": 8, "fit_steps": 4, "divergence": "kl", "lam": 1}
ONE_Q = {"horizon": 100, "gamma": 0.9, "backups": 10}
CASES = {
    "actor-critic": (Box(-1, 1, (1,)), NETWORK | ONE_Q),
    "histogram": (Box(-1, 1, (2,)), NETWORK | ONE_Q),
    "backward pass": (Discrete(2), NETWORK | {"horizon": 3, "dual": "fitted"}),
    "table": (Discrete(2), ONE_Q | {"divergence": "tv"}),
}


@pytest.fixture(params=CASES)
def case(request):
    """A learner after its first update, and a function that updates any learner once more."""
    action, settings = CASES[request.param]
    spaces = Spaces(Discrete(4), action)
    rng = np.random.default_rng(0)
    states, successors, actions = rng.integers(2, size=(3, 200))
    log = transitions(states, actions, rng.normal(1, 1, 200), successors, False)
    if spaces.continuous:
        log = replace(log, actions=rng.uniform(-1, 1, (200, spaces.action_size)).astype(np.float32))
    plan = plan_for(spaces, **settings)
    buffer = ReplayBuffer(log)

    def update(learner, backups=40, progress=0.0, **changes):
        learner.update(buffer, backups, replace(plan.robustness(0), **changes), progress, np.random.default_rng(1))
        return learner.start_value(buffer)

    learner = learner_for(spaces, plan, terminates=request.param == "histogram")
    update(learner)
    return learner, update


def test_a_learner_goes_on_from_its_arrays_with_the_same_bits(case):
    learner, update = case
    restored = learner.fork(LearnerState.from_arrays(learner.state.to_arrays() | {"nature/rounds": np.zeros(1)}))
    np.testing.assert_equal(pack(restored.policy()), pack(learner.policy()))
    np.testing.assert_equal(pack(restored.behaviour()), pack(learner.behaviour()))
    assert update(restored) == update(learner)
    np.testing.assert_equal(restored.state.to_arrays(), learner.state.to_arrays())


def test_a_fork_with_other_caution_goes_its_own_way_and_compiles_nothing(case, monkeypatch):
    learner, update = case
    monkeypatch.setattr(Backup, "__call__", lambda *_: pytest.fail("the backup was traced again"))
    before = learner.state.to_arrays()
    plain = update(learner.fork(), 33, 0.1, level=NO_CAUTION)
    np.testing.assert_equal(learner.state.to_arrays(), before)
    assert update(learner, 33, 0.1, level=0.3, derives=False, slip=0.1) < plain


def test_rows_drawn_during_one_update_serve_the_next_and_no_later_one():
    spaces = Spaces(Discrete(4), Discrete(2))
    plan = plan_for(spaces, **ONE_Q, divergence="none")
    learner = learner_for(spaces, plan)
    values = []
    for reward, upcoming in [(1, 1), (2, 0), (3, 0)]:
        buffer = ReplayBuffer(transitions([0, 0], [0, 1], [reward] * 2, [0, 0], True))
        learner.update(buffer, 1, plan.robustness(0), 0, np.random.default_rng(0), upcoming)
        values.append(learner.start_value(buffer))
    assert values == pytest.approx([1, 1, 3])


def test_a_table_remembers_what_the_masks_of_each_append_have_allowed():
    def row(state, action):
        mask = np.eye(2, dtype=bool)[[action]]
        return transitions([state], [action], [1], [state], False).with_extras(mask=mask, next_mask=mask)

    spaces = Spaces(Discrete(3), Discrete(2), masked=True)
    plan = plan_for(spaces, horizon=2, divergence="none")
    learner = learner_for(spaces, plan)
    buffer = ReplayBuffer(row(0, 1))
    for state, action in [(1, 0), (2, 1), (2, 0)]:
        buffer.append(row(state, action), capacity=1)
        learner.update(buffer, 1, plan.robustness(0), 0, np.random.default_rng(0))
    assert learner.state.allowed.tolist() == [[False, True], [True, False], [True, True]]

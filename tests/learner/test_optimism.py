"""Upper confidence bounds for a table, worked by hand."""

import numpy as np
from gymnasium.spaces import Discrete
from learning import transitions
from written_runs import table

from hytq.learner.buffer import ReplayBuffer
from hytq.learner.optimism import optimistic
from hytq.policies.discrete import GreedyPolicy
from hytq.spaces import Spaces


def test_a_rare_action_and_an_untried_one_get_their_standard_errors():
    actions = [0] * 16 + [1]
    log = transitions([0] * 17, actions, [0] * 17, [0] * 17, terminated=True)
    policy = GreedyPolicy(Spaces(Discrete(1), Discrete(3)), 1, table([[[1.0, 0.5, 0.0]]]))
    bounds = optimistic(policy, ReplayBuffer(log), deviation=2.0).q_values([0], 0)
    np.testing.assert_allclose(bounds, [[1 + 2 / 4, 0.5 + 2, 1 + 2 * np.sqrt(2)]])

"""Each kind of perturbation is as large as its cost allows, by a critic whose costs are known."""

import gymnasium
import numpy as np
import pytest

from hytq.perturbations import Perturbations
from hytq.policies.memory import Window
from hytq.policies.policy import Policy, Step
from hytq.spaces import Spaces
from hytq.training import perturbing
from hytq.transitions import Transitions

SPACES = Spaces(gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Box(-9, 9, (1,)))


class Follower(Policy):
    """Its action is its reading, and Q falls with the square of the distance from that."""

    def step(self, memory, columns, mask, context):
        return Step(columns, memory)

    def value_of(self, columns, h, actions):
        return -((actions - columns)[:, 0] ** 2)


@pytest.fixture(scope="module")
def costs():
    """In episodes of two steps, the reading goes from 1 to 2, and each step pays 1."""
    count = 2000
    steps = np.arange(count) % 2
    readings = np.float32(1 + steps)[:, None]
    never = np.zeros(count, bool)
    rows = Transitions.of(readings, readings, np.ones(count), readings + 1, never, steps == 1, steps, ~never)
    return perturbing.Costs(Follower(SPACES, None), Window(SPACES, 1), rows)


@pytest.mark.parametrize(
    ("sizes", "cost"),
    [
        ({"action_offset": np.array([0.6])}, 0.6**2 / 3),
        ({"observation_bias": np.array([0.6])}, 0.6**2 / 3),
        ({"observation_noise": np.array([0.5])}, 0.5**2),
        ({"action_delay": 1.0}, 1 / 3 / 2),  # only the second step of each episode can be late
    ],
)
def test_a_cost_is_the_fall_in_q(costs, sizes, cost):
    assert costs(Perturbations(**sizes)) == pytest.approx(cost, rel=0.1)


def test_a_cheap_kind_is_full_and_a_dear_one_shrinks_to_its_cost(costs):
    usual = Perturbations(action_offset=np.array([0.01]), observation_noise=np.array([2.0]))
    sized = perturbing.sized(usual, 1.0, costs)
    assert sized.action_offset == pytest.approx(0.01)
    allowed = perturbing.COSTS["observation_noise"] ** 0.5
    assert perturbing.SHRINKING * allowed * 0.95 < sized.observation_noise <= allowed * 1.05


def test_the_perturbations_grow_in_the_middle_of_a_run():
    assert [perturbing.strength(share) for share in (0.1, 0.25, 0.4, 0.55, 2)] == pytest.approx([0, 0, 0.5, 1, 1])

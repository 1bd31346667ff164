"""Adversary's answers to a policy, on returns whose tail is known."""

import numpy as np
import pytest
from learning import transitions

from hytq.config.ranges import Ranges
from hytq.learner.buffer import ReplayBuffer
from hytq.learner.storage import WEIGHT
from hytq.training.adversary import UNIFORM_FIT, Adversary, answer

SQUARE = Ranges({"mass": (1.0, 11.0), "friction": (0.0, 1.0)})


def played(nature, returns, rounds, episodes=64):
    rng, seen = np.random.default_rng(0), []
    for k in range(rounds):
        seen.append(nature.draw(rng, episodes))
        nature.observe(seen[-1], returns(seen[-1], k, rng))
    return np.concatenate(seen)


def test_an_answer_by_hand():
    # A tail of 0.4 takes all of the lowest, and 0.3 of the 0.6 that the two tied ones hold.
    found = answer(np.array([5.0, 1, 5, 9]), np.array([0.2, 0.1, 0.4, 0.3]), 0.4)
    assert found == pytest.approx([1.25, 2.5, 1.25, 0])


def test_the_tail_is_over_parameters_and_not_over_luck():
    # Heavy masses lose a little. Low friction loses nothing, but has all the worst episodes.
    def returns(points, k, rng):
        return -points[:, 0] / 4 + (points[:, 1] < 0.3) * rng.choice([-3, 3], len(points))

    nature = Adversary(SQUARE, 0.2, {})
    played(nature, returns, 30)
    points = nature.draw(np.random.default_rng(1), 4000)
    assert (points[:, 0] > 8).mean() > 0.65  # uniform draws would give 0.3
    assert (points[:, 0] < 6).mean() > 0.1  # some stay uniform
    assert (points == SQUARE.high).all(axis=1).mean() > 0.02
    assert ((points[:, 0] == 11) & (points[:, 1] % 1 > 0)).mean() > 0.02


def test_an_earlier_worst_corner_is_remembered():
    nature = Adversary(SQUARE, 0.2, {})
    played(nature, lambda points, k, rng: points[:, 0] * (1 if k < 14 else -1), 20)
    masses = nature.draw(np.random.default_rng(1), 4000)[:, 0]
    assert min((masses < 3).mean(), (masses > 9).mean()) > 0.3


def rows_at(points):
    zeros = np.zeros(len(points))
    return transitions(zeros, zeros, zeros, zeros, False).with_extras(parameters=points)


def buffer_of(points):
    buffer = ReplayBuffer(rows_at(points)[:0])
    buffer.append(rows_at(points))
    return buffer


def weights(nature, buffer):
    nature.weigh(buffer)
    return buffer.online.extras.get(WEIGHT, np.ones(len(buffer.online)))


def test_rows_are_weighed_anew_only_once_they_have_grown_and_a_resumed_run_agrees():
    nature = Adversary(SQUARE, 0.2, {})
    points = played(nature, lambda points, k, rng: points[:, 0], 20)
    buffer = buffer_of(points)
    first = weights(nature, buffer).copy()
    played(nature, lambda points, k, rng: -points[:, 0], 20)
    buffer.append(rows_at(points[:3]))
    np.testing.assert_equal(weights(nature, buffer), [*first, 1, 1, 1])
    resumed = Adversary(SQUARE, 0.2, nature.state)
    np.testing.assert_equal(weights(resumed, buffer_of(np.vstack([points, points[:3]]))), [*first, 1, 1, 1])
    buffer.append(rows_at(points[: len(points) // 16]))
    assert np.abs(weights(nature, buffer)[: len(first)] - first).max() > 0.5


def test_weights_turn_all_past_rows_into_natures_present_density():
    nature = Adversary(Ranges({"gears": (0, 3)}), 0.25, {})
    rows = np.repeat(played(nature, lambda points, k, rng: points[:, 0] * (1 if k < 4 else -1), 8, 2000), 3, axis=0)
    shares = np.bincount(rows[:, 0].astype(int), weights(nature, buffer_of(rows))) / len(rows)
    # The uniform start counts 1, and the answers 2 to 9: four for the lowest gear, then four for the highest.
    answers = (np.array([14, 0, 0, 30]) + 1 / 4) / 45
    assert shares == pytest.approx(UNIFORM_FIT / 4 + (1 - UNIFORM_FIT) * answers, abs=0.02)


def test_a_tail_of_one_is_domain_randomisation():
    nature = Adversary(SQUARE, 1, {})
    points = played(nature, lambda points, k, rng: points[:, 0], 20)
    assert weights(nature, buffer_of(points)) == pytest.approx(1)
    assert np.quantile(SQUARE.unit(points), [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.03)


def test_the_tails_return_leaves_out_luck():
    nature = Adversary(SQUARE, 0.2, {})
    points = nature.validation_points(2048)
    assert {(1, 0), (1, 1), (11, 0), (11, 1)} <= set(map(tuple, nature.validation_points(32)))
    assert nature.tail_return(points, points[:, 0]) == pytest.approx(2, abs=0.02)
    lucky = points[:, 0] + np.random.default_rng(0).normal(0, 5, len(points))
    assert nature.tail_return(points, lucky) == pytest.approx(2, abs=0.4)  # the worst fifth of episodes average −2
    assert Adversary(SQUARE, 1, {}).tail_return(points, lucky) == pytest.approx(lucky.mean())

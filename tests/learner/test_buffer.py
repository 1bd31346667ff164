"""The replay buffer: what it samples, what it drops, and that neither depends on how the rows arrived."""

import numpy as np
import pytest
from learning import transitions

from hytq.learner.buffer import ReplayBuffer, Sampling
from hytq.learner.storage import Selection

NO_LOG = transitions([0], [0], [0], [0], True)[:0]


def counting(x):
    """Returns one episode, in which each row's observation and reward are its entry of x."""
    return transitions(x, x * 0, x, x + 1, False, steps=x - x[0])


def sample(buffer, count, gamma=1.0, **sampling):
    return buffer.with_sampling(Sampling(**sampling)).sample(count, gamma, np.random.default_rng(0))


@pytest.mark.parametrize(("share", "mean"), [(None, 0.9), (0.25, 0.25), (0, 0), (1, 1)])
def test_the_log_has_its_share_of_a_batch(share, mean):
    buffer = ReplayBuffer(transitions([0] * 9, [0] * 9, [1] * 9, [0] * 9, True)).with_sampling(Sampling(share))
    buffer.append(transitions([0], [0], [0], [0], True))
    assert buffer.distinct().weights @ buffer.distinct().batch.rewards == pytest.approx(mean)
    assert sample(buffer, 100, log_share=share).rewards.mean() == pytest.approx(mean)
    assert buffer.log_share == pytest.approx(mean)


def test_a_lookahead_sums_an_online_episodes_rewards_up_to_its_end_and_leaves_the_log_alone():
    rows = transitions([0, 1, 2, 7], [0] * 4, [1, 2, 4, 8], [1, 2, 3, 8], [0, 0, 1, 0], steps=[0, 1, 2, 0])
    buffer = ReplayBuffer(rows)
    buffer.append(rows)
    online, logged = (sample(buffer, 4, 0.5, log_share=share, lookahead=2) for share in (0, 1))
    online, logged = (batch.take(batch.observations[:, 0].argsort()) for batch in (online, logged))
    assert (online.rewards.tolist(), online.spans.tolist()) == ([2, 4, 4, 8], [2, 2, 1, 1])
    assert (online.next_observations[:, 0].tolist(), online.terminated.tolist()) == ([2, 3, 3, 8], [0, 1, 1, 0])
    assert (logged.rewards.tolist(), logged.spans.tolist()) == ([1, 2, 4, 8], [1] * 4)


@pytest.mark.parametrize("weights", [None, np.ones(1000)], ids=["alike", "weighted"])
def test_recency_favours_new_online_rows_and_leaves_the_log_alone(weights):
    """At a recency of 3, the newest eighth of the rows has half of the draws."""
    buffer = ReplayBuffer(counting(np.arange(1000, 2000)))
    buffer.append(counting(np.arange(1000)))
    if weights is not None:
        buffer.set_row_weights(weights)
    drawn = sample(buffer, 4000, recency=3).observations[:, 0]
    online, logged = drawn[drawn < 1000], drawn[drawn >= 1000]
    assert (online >= 875).mean() == pytest.approx(0.5, abs=0.002) and online.min() < 3
    assert np.bincount(logged.astype(int) - 1000).tolist() == [2] * 1000


def test_rows_count_by_their_weights_and_marked_ones_can_be_left_out():
    buffer = ReplayBuffer(NO_LOG)
    buffer.append(counting(np.arange(2)))
    buffer.set_row_weights(np.array([3.0, 5.0]))
    buffer.append(counting(np.arange(2, 4)).with_extras(perturbed=np.array([True, False])))

    def counts(size, **sampling):
        return np.bincount(sample(buffer, size, **sampling).rewards.astype(int)).tolist()

    assert counts(10) == [3, 5, 1, 1]
    assert counts(9, without="perturbed") == [3, 5, 0, 1]
    assert counts(3, without="perturbed", weighted=False) == [1, 1, 0, 1]


def test_the_limits_price_lowers_rewards_and_their_range():
    # At its limit a step costs log 2, and a whole margin within it nothing.
    rows = counting(np.arange(2)).with_extras(excess=np.float32([[0], [-1]]))
    buffer = ReplayBuffer(rows, limit_margins=[1]).with_sampling(Sampling(limit_price=10))
    assert sorted(sample(buffer, 2, limit_price=10).rewards) == pytest.approx([-10 * np.log(2), 1])
    assert buffer.reward_range() == pytest.approx((-10 * np.log(2), 1))


@pytest.mark.parametrize("cuts", [[], [2, 7], [*range(1, 21)]], ids=["whole", "in three", "row by row"])
def test_a_full_buffer_drops_the_same_oldest_rows_however_they_came(cuts):
    # An eighth of 16 rows goes at a time, so 21 rows lose 6.
    buffer = ReplayBuffer(NO_LOG)
    dropped = [buffer.append(counting(part), capacity=16) for part in np.split(np.arange(21), cuts)]
    assert dropped[-1] and not any(dropped[:-5])
    assert buffer.online.observations[:, 0].tolist() == buffer.online.rewards.tolist() == [*range(6, 21)]
    assert buffer.online.next_observations[:, 0].tolist() == [*range(7, 22)]
    assert sorted(sample(buffer, 15).rewards) == [*range(6, 21)]


def test_equal_rows_are_merged_as_they_come():
    buffer = ReplayBuffer(NO_LOG)
    for part in ([0, 1], [1, 2], [1]):
        buffer.append(counting(np.array(part)))
        distinct = buffer.distinct()
    assert (distinct.batch.rewards.tolist(), distinct.counts.tolist()) == ([0, 1, 2], [1, 3, 1])
    assert distinct.weights.tolist() == [0.2, 0.6, 0.2]


def test_a_sample_after_an_append_indexes_only_the_new_rows(monkeypatch):
    buffer = ReplayBuffer(NO_LOG)
    buffer.append(counting(np.arange(1000)))
    sample(buffer, 1)
    indexed = []
    weights = Selection.weights

    def counted(selection, rows, start):
        indexed.append(len(rows) - start)
        return weights(selection, rows, start)

    monkeypatch.setattr(Selection, "weights", counted)
    buffer.append(counting(np.arange(3)))
    sample(buffer, 1)
    assert indexed == [3]

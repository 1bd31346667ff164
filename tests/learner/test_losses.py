"""Each loss and next value, on a case worked by hand."""

import math

import numpy as np
import pytest
import tensorflow as tf

from hytq.learner import losses


def tensor(values):
    return tf.constant(values, tf.float32)


def test_one_network_chooses_among_the_allowed_actions_and_the_other_values_the_choice():
    mask = tf.constant([[True, True, True], [False, True, True]])
    choosing, valuing = tensor([[3, 2, 1]] * 2), tensor([[10, 20, 60]] * 2)
    assert losses.double_q_value(choosing, valuing, mask).numpy().tolist() == [10, 20]
    assert losses.uniform_value(valuing, mask).numpy().tolist() == [30, 40]
    assert losses.at_actions(valuing, tf.constant([2, 0])).numpy().tolist() == [60, 10]


@pytest.mark.parametrize(("pessimism", "value"), [(0, 3), (0.25, 2), (0.5, 1)])
def test_pessimism_runs_from_the_mean_to_the_minimum(pessimism, value):
    assert losses.pessimistic_value(tensor([1, 5]), tensor([5, 1]), pessimism).numpy().tolist() == [value] * 2


def slope(q, y, kappa):
    with tf.GradientTape() as tape:
        tape.watch(q)
        loss = losses.kl_loss(q, y, kappa)
    return tape.gradient(loss, q).numpy()


def test_the_kl_loss_is_flat_at_the_robust_value_and_the_shift_finds_it():
    # exp(−y/2) is 1 or 1/3, with a mean of 2/3.
    y = tensor([0, 2 * math.log(3)])
    robust = -2 * math.log(2 / 3)
    assert slope(tensor([robust] * 2), y, 2.0) == pytest.approx([2, -2], abs=1e-5)
    assert float(losses.kl_shift(tensor([5, 5]), y, 2.0)) == pytest.approx(robust - 5, abs=1e-5)


def test_the_kl_loss_tends_to_least_squares_and_its_slope_is_bounded():
    assert slope(tensor([3, 0]), tensor([1, 1]), 1e6) == pytest.approx([4, -2], rel=1e-5)
    assert slope(tensor([1000]), tensor([0]), 1.0) == pytest.approx([2 * math.expm1(4)], rel=1e-5)


def test_kl_weights_make_the_mean_the_robust_value():
    y = tensor([0, 2 * math.log(3)])
    robust = -2 * math.log(2 / 3)
    weights = losses.kl_weight(tensor([robust] * 2), y, 2.0)
    assert np.average(y, weights=weights) == pytest.approx(robust)
    assert losses.kl_weight(y, y, 2.0).numpy().tolist() == [1, 1]
    assert losses.kl_weight(tensor([5]), tensor([0]), math.inf).numpy().tolist() == [1]


def test_a_normal_histogram_and_its_cross_entropy():
    (shares,) = losses.normal_histogram(tensor([1]), tensor([-99, -1, 1, 3, 99]), 2.0).numpy()
    assert shares == pytest.approx([0.1587, 0.3413, 0.3413, 0.1587], abs=1e-4)
    loss = losses.cross_entropy(tensor([[0.5, 0.5]]), tensor([[0, math.log(3)]]))
    assert float(loss[0]) == pytest.approx((math.log(4) + math.log(4 / 3)) / 2)


def test_a_tanh_of_a_normal_variable_has_its_density():
    # Before the tanh, 0.5 is one deviation of 0.25 above the mean. The slope there is 1 − tanh²(0.5).
    actions, log_probability = losses.tanh_normal(tensor([[0.25] * 2]), tensor([[0.25] * 2]), tensor([[1] * 2]))
    density = math.exp(-1 / 2) / (0.25 * math.sqrt(2 * math.pi)) / (1 - math.tanh(0.5) ** 2)
    np.testing.assert_allclose(actions, [[math.tanh(0.5)] * 2], rtol=1e-6)
    np.testing.assert_allclose(log_probability, [2 * math.log(density)], rtol=1e-5)


def test_only_saturated_outputs_cost():
    assert losses.saturation_loss(tensor([[2, -2.5], [3.5, -4.5]])).numpy().tolist() == [0, 5]


def test_the_losses_of_cloning():
    errors = losses.clipped_errors(tensor([3, -3, 0.5, 1.5]), tensor([1, 1, 1, 0.5]))
    assert errors.numpy().tolist() == [0, -4, -0.5, 1]
    np.testing.assert_allclose(losses.smooth_absolute_loss(errors[:2], 3), [3, 5], rtol=1e-6)
    np.testing.assert_allclose(losses.normal_loss(tensor([4]), tensor([math.log(2)])), [math.log(2) + 2], rtol=1e-6)

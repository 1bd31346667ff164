"""A PID for each action, with filters on its reading and its derivative, and an integral that cannot wind up."""

from typing import NamedTuple

import numpy as np

from hytq.policies.arrays import Array, ArrayModule, clipped

# The rows of a table of gains, a column for each action. I and D are for one step, and BIAS is the action at the start.
# SMOOTHING and FILTER are how far the derivative's and the reading's filters move in a step. Setpoints are held between
# FLOOR and CEILING, to keep a limit.
P, I, D, BIAS, SMOOTHING, FLOOR, CEILING, FILTER = range(8)  # noqa: E741


class State(NamedTuple):
    """Each part is [B, actions]."""

    integral: Array
    filtered: Array  # the reading after its filter
    smoothed: Array  # that after the derivative's filter too


def step(
    gains: Array, bounds: np.ndarray, reading: Array, setpoint: Array, state: State, xp: ArrayModule
) -> tuple[Array, State]:
    """Returns the action and the next state. The integral grows only as far as the action has room."""
    low, high = bounds
    error, feedback, state = _feedback(gains, reading, setpoint, state, xp)
    wanted = state.integral + feedback
    room_below = xp.minimum(low - wanted, 0.0)
    room_above = xp.maximum(high - wanted, 0.0)
    growth = clipped(error * gains[I], room_below, room_above, xp)
    return clipped(wanted, low, high, xp), state._replace(integral=state.integral + growth)


def track(gains: Array, reading: Array, setpoint: Array, action: Array, state: State, xp: ArrayModule) -> State:
    """Returns the state in which the PID would have chosen `action` itself, for a bumpless transfer."""
    _, feedback, state = _feedback(gains, reading, setpoint, state, xp)
    return state._replace(integral=action - feedback)


def _feedback(
    gains: Array, reading: Array, setpoint: Array, state: State, xp: ArrayModule
) -> tuple[Array, Array, State]:
    """Returns the error, every term but the integral, and the state whose filters have taken in the reading."""
    filtered = reading - (reading - state.filtered) * (1 - gains[FILTER])
    error = clipped(setpoint, gains[FLOOR], gains[CEILING], xp) - filtered
    slope = (filtered - state.smoothed) * gains[SMOOTHING]
    feedback = error * gains[P] - slope * gains[D] + gains[BIAS]
    return error, feedback, State(state.integral, filtered, state.smoothed + slope)

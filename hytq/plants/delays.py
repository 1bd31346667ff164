"""Dead times: the lines that hold past values, and the steady inputs that fill them at the start."""

from collections.abc import Callable

import numpy as np

NEWTON_STEPS = 12
_LONGEST = 2.0**40  # steps. No episode outlasts it, and it fits an integer.


class DelayLines:
    """The past of some signals, for each slot. A dead time is `whole` steps and a `fraction` of one more."""

    def __init__(self, capacity: int, width: int, steps: int) -> None:
        self.whole = np.zeros((capacity, width), int)
        self.fraction = np.zeros((capacity, width))
        self._past = np.zeros((capacity, 1 + steps, width))  # the first entry stands for all time before step 0

    def set_delays(self, slots: np.ndarray, steps: np.ndarray) -> None:
        rounded = np.minimum(steps, _LONGEST).round(9)  # so that 0.3 s is three whole steps of 0.1 s
        self.whole[slots], self.fraction[slots] = np.divmod(rounded, 1)

    def delayed(self, slots: np.ndarray | slice) -> np.ndarray:
        """Returns which signals have a dead time, [slots, width]."""
        return self.whole[slots] + self.fraction[slots] > 0

    def fill(self, slots: np.ndarray, values: np.ndarray) -> None:
        """Sets what the lines give until the value of step 0 has passed through them."""
        self._past[slots, 0] = values

    def write(self, slots: np.ndarray, h: np.ndarray, values: np.ndarray) -> None:
        if h.max() + 1 >= self._past.shape[1]:
            self._past = np.hstack([self._past, np.zeros_like(self._past)])
        self._past[slots, h + 1] = values

    def read(self, slots: np.ndarray, h: np.ndarray) -> np.ndarray:
        """Returns what was written `whole` steps before step `h`."""
        entries = np.maximum(h[:, None] + 1 - self.whole[slots], 0)
        return self._past[slots[:, None], entries, np.arange(self.whole.shape[1])]


def steady_actions(
    drift: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray, idle: np.ndarray
) -> np.ndarray:
    """Returns the actions within their bounds that bring the drift nearest to 0, by Gauss-Newton steps.

    `drift` maps actions [copies, actions] to rates [copies, rates]. An action with no effect takes its `idle` value.
    Each copy stops by itself, so that its result does not depend on the others.
    """
    span = high - low
    shares = np.full(idle.shape, 0.5)  # of each action's range
    acts = np.zeros(idle.shape, bool)
    moving = np.ones((len(idle), 1), bool)
    for _ in range(NEWTON_STEPS):
        rates = drift(low + span * shares)
        nudges = np.where(shares > 0.5, -1e-3, 1e-3)
        nudged = [drift(low + span * (shares + nudges * unit)) for unit in np.eye(len(span))]
        jacobian = (np.stack(nudged, axis=-1) - rates[..., None]) / nudges[:, None]
        jacobian[~np.isfinite(jacobian)] = 0
        acts |= moving & jacobian.any(axis=1)
        # Each rate is measured against what the actions can do to it, so that its unit does not matter.
        reach = np.linalg.norm(jacobian, axis=-1, keepdims=True)
        reach[reach == 0] = np.inf
        step = np.linalg.pinv(jacobian / reach, 1e-6) @ (np.nan_to_num(rates)[..., None] / reach)
        change = moving * (np.clip(shares - step[..., 0], 0, 1) - shares)
        shares += change
        moving &= np.abs(change).max(axis=1, keepdims=True) > 1e-7
        if not moving.any():
            break
    return np.where(acts, low + span * shares, idle)

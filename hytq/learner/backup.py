"""One robust backup: the next value, dual ERM, then robust least squares.

HyTQ, RPQ and fitted Q-evaluation all repeat it. They differ in the next value that they give it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import tensorflow as tf

from hytq.config.settings import Robustness
from hytq.errors import RunError
from hytq.files import Arrays, nested, under
from hytq.learner.divergences import BY_NAME, Outcomes
from hytq.learner.fitting.adam import State
from hytq.learner.fitting.cache import Drawn, Pool
from hytq.learner.fitting.compiling import compiled
from hytq.learner.fitting.function_class import FunctionClass, Sample, chosen
from hytq.learner.fitting.neural import HEAD, Neural
from hytq.learner.fitting.tabular import Tabular
from hytq.policies.functions import Function
from hytq.policies.policy import GreedyPolicy, Policy
from hytq.spaces import Spaces
from hytq.values import ValueRange

Fit = State  # the states of Q under `q/`, of the dual under `dual/`, and of whatever else a backup fits
TARGET_RATE = 0.15  # how far a target network, under `target/`, moves towards its Q after each backup


class NextValue(NamedTuple):
    """V' in two parts: what NumPy prepares for the rows, given the next step, and the value from that and the fit."""

    choices: Callable[[Drawn, int, np.random.Generator], Any]
    value: Callable[[Fit, Sample], tf.Tensor]


def greedy(functions: FunctionClass, slip: float, allowed: Callable[..., Any] = lambda _, mask: mask) -> NextValue:
    """The best allowed action's Q; or with probability `slip`, that of a uniform allowed one."""

    def value(fit: Fit, sample: Sample) -> tf.Tensor:
        if isinstance(functions, Tabular) and sample.choices is None:  # once a state, rather than once a row
            states = sample._replace(next_inputs=tf.range(fit["q/table"].shape[0])[:, None])
            return tf.gather(of_each(fit, states), sample.next_inputs[:, 0])
        return of_each(fit, sample)

    def of_each(fit: Fit, sample: Sample) -> tf.Tensor:
        q = functions.every(under("q", fit), sample.next_inputs)
        mask = tf.ones_like(q, bool) if sample.choices is None else sample.choices
        allowed = tf.where(mask, q, q.dtype.min)
        if target := under("target/q", fit):  # double Q-learning: Q chooses, and its target network values
            q = functions.every(target, sample.next_inputs)
            best = chosen(q, tf.argmax(allowed, axis=1))
        else:
            best = tf.reduce_max(allowed, axis=1)
        if not slip:
            return best
        probabilities = tf.cast(mask, q.dtype)
        return best + slip * (tf.reduce_sum(probabilities * q, axis=1) / tf.reduce_sum(probabilities, axis=1) - best)

    return NextValue(lambda rows, h, rng: allowed(rows.next_columns, rows.next_mask), value)


def under_policy(functions: FunctionClass, policy: Policy) -> NextValue:
    """The mean Q of a given policy's actions."""

    def choices(rows: Drawn, h: int, rng: np.random.Generator) -> np.ndarray:
        h %= policy.horizon or 1  # at h = H the value is 0 whatever the action
        if policy.spaces.continuous:
            return policy.spaces.to_unit(policy.choose(rows.next_columns, h))
        return policy.distribution(rows.next_columns, h, rows.next_mask).astype(functions.dtype)

    def value(fit: Fit, sample: Sample) -> tf.Tensor:
        if policy.spaces.continuous:
            return functions.q(under("q", fit), sample.next_inputs, sample.choices)
        return tf.reduce_sum(sample.choices * functions.every(under("q", fit), sample.next_inputs), axis=1)

    return NextValue(choices, value)


class Fitted(NamedTuple):
    """What one backup gives."""

    fit: Fit
    vectors: Arrays  # the functions that a policy is made of, in the form that can be averaged
    scalars: dict[str, float]  # by TensorBoard tag
    margins: np.ndarray  # V' − f of a spread of the rows
    outcomes: np.ndarray  # y of each row


class Backup:
    def __init__(self, functions: FunctionClass, robustness: Robustness, next_value: NextValue) -> None:
        self.functions, self.robustness, self._next_value = functions, robustness, next_value
        self._has_dual = robustness.divergence != "none" and robustness.dual == "fitted"
        self._is_own_dual = (robustness.divergence, robustness.dual) == ("kl", "closed-form")  # g = Q at the optimum
        self.roles: dict[str, Any] = dict.fromkeys(["q", "dual"] if self._has_dual else ["q"], functions)
        self.fit = compiled(self._backup, functions.xla)

    def __call__(
        self, after: Fit, pool: Pool, values: ValueRange, h: int, level: float, rng: np.random.Generator
    ) -> Fitted:
        """The fit of step h, given that of h+1."""
        rows, sample = self.functions.draw(pool, rng)
        sample = sample._replace(choices=self._next_value.choices(rows, h + 1, rng))
        limits = np.array([values.low(h + 1), values.high(h + 1), values.fail(h + 1), level], self.functions.dtype)
        fit, vectors, losses, next_values = self.fit(after, sample, limits)
        scalars, next_values = (
            dict(zip(("loss/dual", "loss/q"), losses.numpy().tolist(), strict=True)),
            next_values.numpy(),
        )
        if not np.isfinite(scalars["loss/q"]):
            raise RunError(f"the fit diverged at step {h}: lower --learning-rate, or scale the rewards down")
        margins, outcomes = next_values - limits[2], sample.rewards + self._discounts(sample) * next_values
        if self.robustness.divergence == "tv":
            scalars["tv/capped_share"] = float(sample.weights @ (margins > limits[3]))
        vectors = {role: vector.numpy() for role, vector in vectors.items()}
        return Fitted(fit, vectors, scalars, margins[:: 1 + len(margins) // 1025], outcomes)

    def _backup(self, after: Fit, sample: Sample, limits: tf.Tensor) -> tuple[Any, ...]:
        low, high, fail, level = tf.unstack(limits, 4)
        next_values = tf.clip_by_value(self._next_value.value(after, sample), low, high) * sample.continues
        sample = sample._replace(next_values=next_values)
        dual, targets = self._targets(under("dual", after), sample, fail, high, level)

        def regress(state: State, rows: slice) -> tuple[State, tf.Tensor]:
            if self._is_own_dual:
                own = cast(Neural, self.functions)
                return own.soft_regress(state, sample.part(rows), targets[rows], self.robustness.gamma * level)
            return self.functions.regress(state, sample.part(rows), targets[rows])

        q, fitted = regress(under("q", after), slice(None))
        fit = self._completed(after | nested("dual", dual) | nested("q", q), sample, regress)
        for role in [role for role in self.roles if under(f"target/{role}", fit)]:
            new, old = _unscaled(under(role, fit)), under(f"target/{role}", fit)
            fit |= nested(f"target/{role}", {name: x + TARGET_RATE * (new[name] - x) for name, x in old.items()})
        losses = [tf.reduce_sum(sample.weights * loss) for loss in (-targets, tf.square(fitted - targets))]
        return fit, self.vectors(fit), tf.stack(losses), next_values

    def _targets(self, dual: State, sample: Sample, fail: Any, top: Any, level: Any) -> tuple[State, tf.Tensor]:
        """Dual ERM, and each row's target at its g. TV's g is always best at the top of its range."""

        def outcomes(rows: Sample) -> Outcomes:
            return Outcomes(rows.rewards, rows.next_values, self._discounts(rows), fail, top)

        if self.robustness.divergence == "none" or self._is_own_dual:
            return dual, outcomes(sample).y
        divergence = BY_NAME[self.robustness.divergence](level)
        low, g = divergence.dual_range(outcomes(sample))
        if self.robustness.divergence == "kl" and isinstance(self.functions, Tabular):
            g = self.functions.soft_minimum(sample, outcomes(sample).y, self.robustness.gamma * level)
        elif self._has_dual:
            dual, g = self.functions.maximise(
                dual, sample, lambda g, rows: divergence.target(g, outcomes(rows)), low, g
            )
        return dual, divergence.target(g, outcomes(sample))

    def _discounts(self, sample: Sample) -> Any:
        return self.robustness.gamma if sample.spans is None else self.robustness.gamma**sample.spans

    def _completed(self, fit: Fit, sample: Sample, regress: Callable[..., Any]) -> Fit:
        """With all else that follows from the new Q: nothing, where the policy is its maximum."""
        return fit

    def zero(self, rng: np.random.Generator, like: Fit | None = None) -> Fit:
        """Q = 0, keeping the features of `like`."""
        return self._joined(lambda role, own: own.zero(rng, under(role, like or {})))

    def restored(self, stored: Arrays, rng: np.random.Generator) -> Fit:
        """The fit in a checkpoint, with 0 for each function that it lacks."""
        return self._joined(lambda role, own: under(role, stored) or own.zero(rng))

    def continuing(self, stored: Arrays, rng: np.random.Generator) -> Fit:
        """As `restored`, for many short fits of a network: with target networks, and a `pace` for Adam."""
        fit = self.restored(stored, rng)
        for role in self.roles.keys() & {"q", "twin"}:
            fit |= nested(f"target/{role}", under(f"target/{role}", stored) or _unscaled(under(role, fit)))
        return dict(sorted(fit.items())) | {f"{role}/pace": np.float32(1) for role in self.roles}

    def _joined(self, state: Callable[[str, Any], State]) -> Fit:
        return {f"{role}/{name}": x for role, own in self.roles.items() for name, x in state(role, own).items()}

    def vectors(self, fit: Fit) -> dict[str, Any]:
        return {role: own.vector(under(role, fit)) for role, own in self.roles.items() if role != "dual"}

    def functions_of(self, vectors: Arrays, slots: np.ndarray) -> dict[str, Any]:
        """`vectors` holds, for each role, a stack of them with a first axis over slots."""
        stacks = {role: np.atleast_2d(np.asarray(stack)) for role, stack in vectors.items()}
        return {role: self.roles[role].function(stack, slots) for role, stack in stacks.items()}

    def policy(self, spaces: Spaces, values: ValueRange, functions: dict[str, Function]) -> Any:
        return GreedyPolicy(spaces, values.horizon, functions["q"], values.bounds())

    def behaviour(self, spaces: Spaces, values: ValueRange, functions: dict[str, Function]) -> Any:
        """What actors follow while they explore."""
        return self.policy(spaces, values, functions)


def _unscaled(state: State) -> State:
    """A network's function alone, with its scale taken into the head, so that two can be blended."""
    weights = {name: x * state["scale"] if name in HEAD else x for name, x in under("weights", state).items()}
    return nested("weights", weights) | {"shift": state["shift"], "scale": np.float32(1)}

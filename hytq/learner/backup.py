"""One robust backup: dual ERM, then robust least squares. HyTQ, RPQ and fitted Q-evaluation all repeat it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from hytq.config.request import Config
from hytq.errors import RunError
from hytq.files import Arrays, nested, under
from hytq.learner.divergences import Divergence, Outcomes
from hytq.learner.fitting.cache import Pool
from hytq.learner.fitting.function_class import FunctionClass, Rows, State, compiled
from hytq.learner.fitting.latent import Latent
from hytq.learner.fitting.linear import Linear
from hytq.learner.fitting.neural import Fitting, Neural
from hytq.learner.fitting.tabular import Tabular
from hytq.policies.functions import Standardiser
from hytq.spaces import Spaces
from hytq.values import ValueRange


class Fit(NamedTuple):
    q: State
    dual: State

    def arrays(self) -> Arrays:
        return {name: np.asarray(value) for name, value in (nested("q", self.q) | nested("dual", self.dual)).items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Fit":
        return cls(under("q", arrays), under("dual", arrays))


class Report(NamedTuple):
    dual_loss: float  # minus the mean target
    q_loss: float  # mean squared error
    margins: np.ndarray  # V' − f of each row
    outcomes: np.ndarray  # y of each row
    weights: np.ndarray

    def capped_share(self, lam: float) -> float:
        return float(self.weights @ (self.margins > lam))


def make_function_class(config: Config, spaces: Spaces, standardiser: Standardiser) -> FunctionClass:
    if config.model == "tabular":
        return Tabular(spaces)
    settings: Any = (config.model, config.width, config.fit_steps, config.batch_size, config.learning_rate)
    return {"linear": Linear, "latent": Latent}.get(str(config.model), Neural)(spaces, standardiser, Fitting(*settings))


class Backup:
    """`divergence` is None for the non-robust backup. With `closed_form`, g is the top of its range, as is right for
    TV. With `evaluating`, V' is a mean under the given policy and not a maximum over the allowed actions.
    `slip` is a chance that the next action is a uniform one."""

    def __init__(
        self,
        functions: FunctionClass,
        divergence: Divergence | None,
        gamma: float,
        *,
        closed_form: bool = False,
        evaluating: bool = False,
        slip: float = 0.0,
    ) -> None:
        self.functions, self._divergence, self._gamma = functions, divergence, gamma
        self._closed_form, self._evaluating, self._slip = closed_form, evaluating, slip
        self.fit = compiled(self._backup, functions.xla)

    def zero(self, rng: np.random.Generator, like: Fit | None = None) -> Fit:
        return Fit(self.functions.zero(rng, like and like.q), self.functions.zero(rng, like and like.dual))

    def __call__(
        self,
        after: Fit,
        pool: Pool,
        values: ValueRange,
        h: int,
        rng: np.random.Generator,
        next_actions: Callable[[np.ndarray, int], np.ndarray] | None = None,
    ) -> tuple[Fit, Report]:
        """The fit of step h, given that of h+1.

        `next_actions(columns, h + 1)` gives, as [B, actions], which are allowed or the chance of each.
        """
        data, rows = self.functions.draw(pool, rng)
        dtype = self.functions.dtype
        limits = np.array([values.low(h + 1), values.high(h + 1), values.fail(h + 1)], dtype)
        choices = None if next_actions is None else next_actions(data.next_columns, h + 1).astype(dtype)
        fit, losses, next_values = self.fit(after, rows, limits, choices)
        (dual_loss, q_loss), next_values = losses.numpy().tolist(), next_values.numpy()
        if not np.isfinite(q_loss):
            raise RunError(f"the fit diverged at step {h}: lower --learning-rate, or scale the rewards down")
        return fit, Report(
            dual_loss, q_loss, next_values - limits[2], rows.rewards + self._gamma * next_values, rows.weights
        )

    def _backup(self, after: Fit, rows: Rows, limits: tf.Tensor, choices: tf.Tensor | None) -> tuple[Any, ...]:
        low, high, fail = tf.unstack(limits, 3)
        next_q = self.functions.predict(after.q, rows.next_inputs)
        next_value = tf.clip_by_value(self._value(next_q, choices), low, high) * rows.continues
        dual, targets = self._robust_targets(
            after.dual, rows, Outcomes(rows.rewards, next_value, self._gamma, fail, high)
        )
        q, fitted = self.functions.regress(after.q, rows, targets)
        losses = [tf.reduce_sum(rows.weights * loss) for loss in (-targets, tf.square(fitted - targets))]
        return Fit(q, dual), tf.stack(losses), next_value

    def _value(self, q: tf.Tensor, choices: tf.Tensor | None) -> tf.Tensor:
        if self._evaluating:
            return tf.reduce_sum(choices * q, axis=1)
        best = tf.reduce_max(q if choices is None else tf.where(choices > 0, q, q.dtype.min), axis=1)
        return best + self._slip * (tf.reduce_mean(q, axis=1) - best)

    def _robust_targets(self, dual: State, rows: Rows, outcomes: Outcomes) -> tuple[State, tf.Tensor]:
        divergence = self._divergence
        if divergence is None:
            return dual, outcomes.y

        def objective(g: tf.Tensor, which: Any) -> tf.Tensor:
            pick = (lambda x: x[which]) if isinstance(which, slice) else (lambda x: tf.gather(x, which))
            part = outcomes._replace(reward=pick(outcomes.reward), next_value=pick(outcomes.next_value))
            return divergence.target(g, part)

        low, high = divergence.dual_range(outcomes)
        if self._closed_form:
            return dual, divergence.target(high, outcomes)
        dual, g = self.functions.maximise(dual, rows, objective, low, high)
        return dual, divergence.target(g, outcomes)

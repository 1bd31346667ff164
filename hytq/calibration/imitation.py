"""Predictions from any simulator: it is driven as the log was, and a regression on its rows stands in for it."""

from collections.abc import Callable, Mapping
from contextlib import closing

import numpy as np
from scipy.spatial import KDTree

from hytq.calibration.evidence import Evidence, Prediction
from hytq.calibration.ridge import Ridge
from hytq.runs.correction import Features
from hytq.simulators.shifts.parameters import Parameters
from hytq.simulators.stepping.batches import open_batch
from hytq.simulators.stepping.faults import Faulty
from hytq.simulators.stepping.rollout import Moment, rollout
from hytq.transitions import Transitions

FITS = 4  # on separate episodes, so that their errors are independent
EXPLORATION = 0.3
NEIGHBOURS = 4
NOISY = 0.05  # of the spread: a regression that leaves more than this is taken to leave noise


class Imitation:
    sets_state, spacing = False, 0.05

    def __init__(
        self, parameters: Parameters, horizon: int, log: Evidence, typical: Mapping[str, float], rows: int
    ) -> None:
        self._parameters, self._spaces, self._lags, self._rows = parameters, log.spaces, log.actions.shape[1], rows
        self._horizon = min(horizon, max(int(log.lengths.max()), rows // 16))
        points = log.points(slice(None))
        self._features = Features.around(points, np.random.default_rng(0))
        self._logged = KDTree(self._features.standardised(points)[:, : log.spaces.num_inputs])
        self._actions = log.spaces.stored_actions(log.actions[:, 0])
        self._episodes = -(-rows // (FITS * self._horizon)) * FITS
        if (collected := len(self._collect(typical))) < 0.8 * rows:  # episodes end early
            self._episodes = -(-self._episodes * rows // (FITS * collected)) * FITS
        self._fitted: tuple[Mapping[str, float], list[_Fit]] | None = None
        left = log.by_column(self.at(typical)(log).variances.mean(axis=(0, 1)))
        self.noisy = bool((np.sqrt(left) > NOISY * log.spread).any())
        self.spacing = 0.15 if self.noisy else self.spacing

    def at(self, settings: Mapping[str, float]) -> Callable[[Evidence], Prediction]:
        if self._fitted is None or self._fitted[0] != settings:
            rows = Evidence.of(self._collect(settings), self._spaces, self._lags)
            parts = (rows[rows.segments % FITS == part].thinned(self._rows) for part in range(FITS))
            self._fitted = settings, [_Fit(part, self._features, self._logged) for part in parts]
        fits = self._fitted[1]

        def predict(evidence: Evidence) -> Prediction:
            points = evidence.points(slice(None))
            means, variances, leverages = map(np.array, zip(*(fit(points) for fit in fits), strict=True))
            return Prediction(means, variances, 1 / (1 + leverages.mean(axis=0) ** 2))

        return predict

    def close(self) -> None:
        """Nothing stays open between predictions."""

    def _collect(self, settings: Mapping[str, float]) -> Transitions:
        simulator, horizon = self._parameters.shifted(settings), self._horizon
        with closing(Faulty(open_batch(simulator, self._spaces, horizon), simulator, horizon, 0.0)) as batch:
            return rollout(
                batch,
                self._as_logged,
                episodes=self._episodes,
                horizon=horizon,
                seed=1,
                noise=simulator.noise,
                exploration=EXPLORATION,
            ).recorded

    def _as_logged(self, now: Moment) -> np.ndarray:
        """The action at the log's nearest observation, or any allowed one if that is forbidden."""
        width = self._spaces.num_inputs
        inputs = (self._spaces.inputs(now.columns) - self._features.middle[:width]) / self._features.scale[:width]
        actions = self._actions[self._logged.query(inputs, eps=1)[1]]
        if now.mask is None:
            return actions
        allowed = now.mask[np.arange(len(actions)), actions]
        return np.where(allowed, actions, self._spaces.uniform_actions(now.per_step, now.mask))


class _Fit:
    """A smooth regression, mended by its errors on the nearest simulated rows as far as those are alike.

    Simulated rows count for less the further they lie from any logged one.
    """

    def __init__(self, rows: Evidence, features: Features, logged: KDTree) -> None:
        points = rows.points(slice(None))
        standardised, design = features.standardised(points), features(points)
        distances = logged.query(standardised[:, : logged.m], eps=1)[0] / np.sqrt(logged.m)
        weights = 1 / (1 + (distances / max(0.5, np.quantile(distances, 0.2))) ** 4)
        self._features, self._simulated = features, KDTree(standardised)
        self._ridge = Ridge(design, rows.outcomes, weights)
        errors = rows.outcomes - design @ self._ridge.coefficients
        others = errors[self._nearest(points, NEIGHBOURS + 1)[:, 1:]].mean(axis=1)
        likeness = (weights @ (errors * others) / (weights @ others**2 + 1e-300)).clip(0, 1)
        self._mends = errors * likeness * (likeness > 0.3)
        used = (weights[:, None] * self._ridge.leverage(design)).clip(max=0.9)
        self._squares = (errors - others * likeness * (likeness > 0.3)) ** 2 / (1 - used)

    def _nearest(self, points: np.ndarray, count: int) -> np.ndarray:
        return self._simulated.query(self._features.standardised(points), count, eps=1)[1] % self._simulated.n

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean outcomes, the squared errors of the nearest simulated row, and the leverage."""
        design, nearest = self._features(points), self._nearest(points, NEIGHBOURS)
        means = design @ self._ridge.coefficients + self._mends[nearest].mean(axis=1)
        return means, self._squares[nearest[:, 0]], self._ridge.leverage(design).mean(axis=1)

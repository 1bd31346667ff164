"""What an engineer reads off episodes: how each limit fared, errors and settling, travel, and the numbers in `info`."""

from dataclasses import replace

import numpy as np

from hytq.config.limits import Limits, upper_bound
from hytq.evaluation.scoring import Score
from hytq.files import Arrays
from hytq.plants.plant import Plant
from hytq.records import joined
from hytq.simulators.batches import Batch, BatchWrapper, Outcome
from hytq.simulators.separate import SUCCESS

BAND = 0.05  # of a setpoint's change, within which a signal has settled; and no less than twice its sensor's noise
SETTLED = 0.25  # the last part of each setpoint's time, over which the settled error is taken
MOST_ACTIONS = 32  # of a Gymnasium simulator, that get indicators
DRAWN = 4  # observations of a Gymnasium simulator, that are kept for the picture


class Watched(BatchWrapper):
    """A batch whose episodes start together, and are summed up when the next ones start.

    Each point of a test has `episodes` of them in a row. The signals of its first one are kept, for a picture.
    """

    def __init__(self, batch: Batch, limits: Limits, plant: Plant | None, episodes: int) -> None:
        super().__init__(batch)
        self._limits = limits
        self._plant = plant
        self._episodes = episodes
        self._steps: list[tuple[np.ndarray, Arrays]] = []  # the live slots and their signals
        self._counts: list[int] = []  # of the episodes that started together
        self._kpis: list[Arrays] = []
        self._breaches: list[np.ndarray] = []
        self._paths: dict[int, Arrays] = {}  # by episode

    def reset(self, seeds: np.ndarray, slots: np.ndarray | None = None) -> np.ndarray:
        self._sum_up()
        columns = self.batch.reset(seeds, slots)
        self._start = self.batch.signals(np.arange(len(seeds))) if self._plant else {}
        return columns

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        outcome = self.batch.step(live, actions)
        self._last = self.batch.signals(live), outcome[0]
        signals, columns = self._last
        if self._plant:
            kept = {name: signals[name] for name in self._plant.signals}
            self._actions = list(self._plant.file.actions)
        else:
            taken = self.spaces.simulator_actions(actions).reshape(len(live), -1).T[:MOST_ACTIONS]
            self._actions = [f"action_{index}" for index in range(len(taken))]
            kept = dict(zip(self._actions, taken, strict=True)) | signals
        kept["_columns"] = columns[:, :DRAWN].copy()
        if self._limits:
            kept["_limited"] = self._limits.values(signals, columns)
            kept["_furthest"] = self._limits.furthest(signals, columns)
        self._steps.append((live, kept))
        return outcome

    def _sum_up(self) -> None:
        if not self._steps:
            return
        paths = _by_episode(self._steps)
        count = len(self._steps[0][0])
        self._steps = []
        drawn = {f"observation_{index}": path.T for index, path in enumerate(paths.pop("_columns").T)}
        if self._limits:
            limited = paths.pop("_limited")
            self._breaches.append(_breaches(self._limits, limited, paths.pop("_furthest")))
            drawn |= zip(self._limits.ends, np.moveaxis(limited, -1, 0), strict=True)
        before = sum(self._counts)
        for slot in range(-before % self._episodes, count, self._episodes):
            self._paths[before + slot] = {name: path[slot].copy() for name, path in (paths | drawn).items()}

        kpis = _plant_kpis(self._plant, self._start, paths) if self._plant else {}
        kpis |= {f"{name}.travel": np.nansum(np.abs(np.diff(paths[name])), axis=1) for name in self._actions}
        for name, path in paths.items():
            if not (self._plant and name in self._plant.setpoints):
                kpis[name] = np.ma.masked_invalid(path).mean(axis=1)
        self._kpis.append({name: np.ma.filled(values, np.nan) for name, values in kpis.items()})
        self._counts.append(count)

    def with_indicators(self, score: Score, episodes: np.ndarray) -> Score:
        """Returns the score of these episodes with their limits' figures, their indicators and their first path."""
        self._sum_up()
        kpis = {}
        for name, values in joined(self._kpis, self._counts).items():
            known = values[episodes][np.isfinite(values[episodes])]
            if name in SUCCESS:  # which is a share of episodes, and not of steps
                kpis[name] = score.success or 0.0
            elif len(known):
                kpis[name] = float(known.mean())
        limits = {}
        for index, name in enumerate(self._limits.ends):
            steps, excess, furthest = np.concatenate(self._breaches, axis=1)[:, episodes, index]
            if np.isnan(furthest).all():
                Limits({name: self._limits.ends[name]}).check(*self._last)
            broken = np.count_nonzero(steps)
            limits[name] = {
                "broken": broken / len(steps),
                "upper": upper_bound(broken, len(steps)),
                "steps": float(steps.mean()),
                "worst": float(furthest[excess.argmax()]),
            }
        return replace(score, limits=limits, kpis=kpis, path=self._paths[episodes[0]])


def _by_episode(steps: list[tuple[np.ndarray, Arrays]]) -> Arrays:
    """Returns each signal as [episodes, steps, ...], with NaN where an episode has ended or lacks it."""
    paths = {}
    for h, (live, signals) in enumerate(steps):
        for name, values in signals.items():
            if name not in paths:
                paths[name] = np.full((len(steps[0][0]), len(steps), *values.shape[1:]), np.nan)
            paths[name][live, h] = values
    return paths


def _breaches(limits: Limits, values: np.ndarray, furthest: np.ndarray) -> np.ndarray:
    """Returns the steps past each limit, the peak excess, and the signal at that peak, as [3, episodes, limits].

    `values` holds the signals at the end of each step, and `furthest` where they came nearest to their limits within
    it. Both are [episodes, steps, limits]. A step that only starts past a limit, and recovers, is not counted again.
    """
    excess = limits.past(furthest)
    ends_past = limits.past(values) > 0
    recovers = (furthest == np.roll(values, 1, axis=1)) & np.roll(ends_past, 1, axis=1) & ~ends_past
    at_peak = np.take_along_axis(furthest, excess.argmax(axis=1, keepdims=True), axis=1)[:, 0]
    return np.array([((excess > 0) & ~recovers).sum(axis=1), excess.max(axis=1), at_peak])


def _plant_kpis(plant: Plant, start: Arrays, paths: Arrays) -> Arrays:
    """Returns for each episode how well each signal tracks its setpoint, and what the actions cost."""
    kpis = {}
    for name, sensor in plant.tracked.items():
        setpoint = paths[f"{name}_setpoint"]
        errors = np.ma.masked_invalid(paths[name] - setpoint)
        changes = setpoint - np.column_stack([start[name], paths[name][:, :-1]])
        hold = sensor.hold or errors.shape[1]
        responses = [
            _step_response(errors[:, h : h + hold], changes[:, h, None], sensor.noise)
            for h in range(0, errors.shape[1], hold)
        ]
        settled_error, overshoot, settling_steps = np.ma.array(responses).mean(axis=0)
        kpis[f"{name}.absolute_error"] = np.abs(errors).mean(axis=1)
        kpis[f"{name}.settled_error"] = settled_error
        kpis[f"{name}.overshoot"] = overshoot
        kpis[f"{name}.settling_time"] = settling_steps * plant.file.step
    actions = plant.file.actions
    if any(action.price for action in actions.values()):
        kpis["price"] = sum(action.price * np.nansum(paths[name], axis=1) for name, action in actions.items())
    return kpis


def _step_response(errors: np.ndarray, change: np.ndarray, noise: float) -> np.ndarray:
    """Returns the settled error, the overshoot and the steps to settle, [3, episodes], while one setpoint is held."""
    steps = errors.shape[1]
    settled_error = np.abs(errors[:, -max(1, round(SETTLED * steps)) :]).mean(axis=1)
    overshoot = np.ma.maximum((errors * np.sign(change)).max(axis=1), 0)
    outside = np.abs(errors) > np.maximum(BAND * np.abs(change), 2 * noise)
    return np.ma.array([settled_error, overshoot, (outside * np.arange(1, steps + 1)).max(axis=1)])

"""What an engineer reads off episodes: how each limit fared, errors and settling, travel, and the numbers in `info`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from hytq.config.limits import Limits, upper_bound
from hytq.files import Arrays
from hytq.plants.plant import Plant
from hytq.simulators.batches import Batch, BatchWrapper, Outcome

BAND = 0.05  # of a setpoint's change, within which a signal has settled; and no less than twice its sensor's noise
SETTLED = 0.25  # the last part of each setpoint's time, over which the settled error is taken
DRAWN = 4  # observations and actions of a Gymnasium simulator, for the picture
_FURTHEST = ".furthest"  # after a limited signal's name: where it came nearest to its limit in a step


class Watched(BatchWrapper):
    """A batch whose episodes start together. `path` is its first episode, each signal by step."""

    def __init__(self, batch: Batch, limits: Limits, plant: Plant | None) -> None:
        super().__init__(batch)
        self._batch = batch
        self._limits = limits
        self._plant = plant
        self._steps: list[tuple[np.ndarray, Arrays]] = []
        self._found: dict[tuple[str, ...], list[np.ndarray]] = defaultdict(list)
        self.path: Arrays = {}

    def reset(self, seeds: np.ndarray, seats: np.ndarray | None = None) -> np.ndarray:
        self._sum_up()
        self._batch.simulators = self.simulators
        columns = self._batch.reset(seeds, seats)
        self._first = self._batch.signals(np.arange(len(seeds))) if self._plant else {}
        return columns

    def step(self, live: np.ndarray, actions: np.ndarray) -> Outcome:
        outcome = self._batch.step(live, actions)
        signals, columns = dict(self._batch.signals(live)), outcome[0]
        if not self._plant:
            taken = self.spaces.simulator_actions(actions).reshape(len(live), -1).T
            signals = {f"action_{at}": x for at, x in enumerate(taken[:32])} | signals
            signals |= (
                {f"observation_{at}": x for at, x in enumerate(columns.T[:DRAWN].copy())} if not self.path else {}
            )
        if self._limits:
            self._columns = columns[:1]
            furthest = self._limits.furthest(signals, columns)
            signals |= zip(self._limits.ends, self._limits.values(signals, columns).T, strict=True)
            signals |= zip((name + _FURTHEST for name in self._limits.ends), furthest.T, strict=True)
        self._steps.append((live, signals))
        return outcome

    def _sum_up(self) -> None:
        steps, self._steps = self._steps, []
        if not steps:
            return
        paths: Arrays = defaultdict(lambda: np.full((len(steps[0][0]), len(steps)), np.nan))
        for h, (live, signals) in enumerate(steps):
            for name, values in signals.items():
                paths[name][live, h] = values
        self.path = self.path or {name: x[0].copy() for name, x in paths.items()}
        for key, values in (*self._of_limits(paths), *self._of_signals(paths)):
            self._found[key].append(np.ma.filled(values.astype(float), np.nan))

    def _of_limits(self, paths: Arrays) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
        for name, ends in self._limits.ends.items():
            x = paths.pop(name + _FURTHEST)
            excess = Limits({name: ends}).past(x)
            ends_past = Limits({name: ends}).past(paths[name]) > 0
            only_starts_past = (x == np.roll(paths[name], 1, axis=1)) & np.roll(ends_past, 1, axis=1) & ~ends_past
            yield (name, "steps"), ((excess > 0) & ~only_starts_past).sum(axis=1)
            yield (name, "excess"), excess.max(axis=1)
            yield (name, "worst"), x[np.arange(len(x)), excess.argmax(axis=1)]

    def _of_signals(self, paths: Arrays) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
        plant = self._plant
        actions = (
            [*plant.file.actions]
            if plant
            else [name for name in paths if name[:7] == "action_" and name[7:].isdecimal()]
        )
        for name, one in plant.tracked.items() if plant else ():
            found = _tracking(self._first[name], paths[name], paths[f"{name}_setpoint"], one.hold, one.noise)
            found["settling_time"] *= plant.file.step  # type: ignore[union-attr]
            yield from (((f"{name}.{kind}",), x) for kind, x in found.items())
        for name in actions:
            yield (f"{name}.travel",), np.nansum(np.abs(np.diff(paths[name], axis=1)), axis=1)
        if plant and any(prices := [one.price for one in plant.file.actions.values()]):
            yield ("price",), np.nansum([paths[name] for name in actions], axis=2).T @ prices
        for name, x in paths.items():
            if not (name.startswith("observation_") or (plant and name not in {*plant.signals} - {*plant.setpoints})):
                yield (name,), np.ma.masked_invalid(x).mean(axis=1)

    def figures(self) -> dict[str, Any]:
        """`limits` and `kpis`, as a point of eval's JSON has them."""
        self._sum_up()
        found, limits = {key: np.concatenate(parts) for key, parts in self._found.items()}, {}
        for name in self._limits.ends:
            steps, excess, worst = (found[name, kind] for kind in ("steps", "excess", "worst"))
            if np.isnan(worst).all():
                self._limits.check(
                    {key: x[:1] for key, x in self.path.items() if key not in (name, name + _FURTHEST)}, self._columns
                )
            broken = int(np.count_nonzero(steps))
            limits[name] = {"broken": broken / len(steps), "upper": upper_bound(broken, len(steps))}
            limits[name] |= {"steps": float(steps.mean()), "worst": float(worst[excess.argmax()])}
        known = {key[0]: x[np.isfinite(x)] for key, x in found.items() if len(key) == 1}
        return {"limits": limits, "kpis": {name: float(x.mean()) for name, x in known.items() if len(x)}}


def _tracking(first: np.ndarray, signal: np.ndarray, setpoint: np.ndarray, hold: int | None, noise: float) -> Arrays:
    """Of each episode, as means over the times for which a setpoint is held. The settling time is in steps."""
    errors, parts = np.ma.masked_invalid(signal - setpoint), []
    for start in range(0, signal.shape[1], hold := hold or signal.shape[1]):
        own, change = errors[:, start : start + hold], setpoint[:, start] - (signal[:, start - 1] if start else first)
        outside = np.abs(own) > np.maximum(BAND * np.abs(change), 2 * noise)[:, None]
        settled = np.abs(own[:, -max(1, round(SETTLED * own.shape[1])) :]).mean(axis=1)
        overshoot = np.ma.maximum((own * np.sign(change)[:, None]).max(axis=1), 0)
        parts.append(np.ma.array([settled, overshoot, (outside * np.arange(1, own.shape[1] + 1)).max(axis=1)]))
    means = zip(("settled_error", "overshoot", "settling_time"), np.ma.array(parts).mean(axis=0), strict=True)
    return {"absolute_error": np.abs(errors).mean(axis=1), **dict(means)}

"""A stress test: the points, nominal and shifted, at which any number of policies play the same episodes."""

import itertools
import math
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hytq.config.limits import NO_LIMITS, Limits
from hytq.config.ranges import share_of
from hytq.errors import InputError
from hytq.evaluation import known, search, suites
from hytq.evaluation.axes import MAX_POINTS, Settings, Value, Vary, combinations, expand_spans, is_span, parse_axes
from hytq.evaluation.wording import label
from hytq.exact.model import Model
from hytq.policies.scripted import idle
from hytq.processes import Result, call_in_worker
from hytq.rollout.engine import play_on
from hytq.rollout.tickets import Exploration, Options
from hytq.scenarios import Scenarios
from hytq.simulators.batches import open_batch
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.channels import channels_of
from hytq.simulators.shifts.parameters import Parameters
from hytq.simulators.shifts.perturb import Shifted
from hytq.spaces import Spaces

_SCALED = ("action_offset", "observation_bias", "observation_noise")  # which stand at 0, so a percentage needs a scale
_SPREAD_STEPS = 100  # of each episode in which the readings' spread is measured
_MARGIN_STEPS = 10_000  # for each trial of a margin, if its episodes last to their horizon
_MOST_MARGIN_EPISODES = 200


@dataclass(frozen=True)
class Point:
    settings: Settings  # empty for the nominal simulator
    simulator: Shifted
    model: Model | None = None  # where it is known
    searched: bool = False  # whether the search for the worst found it, so that it is no part of the average


class StressTest:
    """Making one checks every shift, so that a wrong name or value is refused before any work.

    With no `vary` it covers `family`, or else the simulator's suite, and asks for margins too. `centre` holds settings
    that every point shares. `fail_reward` is what a breakdown pays for each step left.
    """

    def __init__(
        self,
        simulator: Simulator,
        horizon: int | None,
        *,
        vary: Vary | None = None,
        grid: bool = False,
        episodes: int | None = None,
        seed: int = 0,
        family: Mapping[str, tuple[float, float]] | None = None,
        centre: Settings | None = None,
        action_names: tuple[str, ...] | None = None,
        limits: Limits = NO_LIMITS,
        fail_reward: float = 0.0,
    ) -> None:
        description = simulator.describe()
        self.simulator = simulator
        self.spaces = replace(description.spaces, action_names=action_names or description.spaces.action_names)
        self.horizon = description.horizon(horizon)
        self.seed = seed
        self.centre = centre or {}
        self.limits = limits
        self.fail_reward = fail_reward
        self.notes: list[str] = []
        self._parameters = Parameters(simulator)
        self._channels = channels_of(simulator, self.spaces)

        self.is_default = vary is None and not family
        if vary is not None:
            suite = suites.registered_suite(simulator)._replace(axes=parse_axes(vary), grid=grid)
        elif family:
            suite = suites.family_suite(simulator, family)
        else:
            suite = suites.default_suite(self._parameters, self.perturbations, self.horizon)._replace(grid=grid)
        self.margin_episodes = 0
        if vary is None:
            self.margin_episodes = episodes or min(
                _MOST_MARGIN_EPISODES, suites.episodes_within(_MARGIN_STEPS, self.horizon)
            )
        self.episodes = suite.episodes if episodes is None else episodes
        if self.episodes < 2:
            raise InputError("a confidence interval needs at least 2 episodes")

        self.nominal = self.point({})
        self.nominal_values = {name: self.centre.get(name, self._parameters.nominal(name)) for name in suite.axes}
        self.axes = {name: self._values(name, values) for name, values in suite.axes.items()}
        self.sizes = [len(values) for values in self.axes.values()]
        all_spans = all(any(map(is_span, values)) for values in suite.axes.values())
        whole_grid = suite.grid and math.prod(self.sizes) <= MAX_POINTS
        self.searches = all_spans and len(self.axes) > suites.MOST_GRIDDED and not whole_grid
        if self.searches:
            for name, values in self.axes.items():
                self.point({name: values[0]})
                self.point({name: values[-1]})
            shifts = [self.settings_at(place) for place in search.spread(self.sizes)]
        else:
            shifts = combinations(self.axes, suite.grid)
        self.points = [self.nominal, *map(self.point, shifts)]

    def _values(self, name: str, given: list[Value]) -> list[Value]:
        """Expands the spans, and turns each percentage of the nominal value into a number."""
        if isinstance(self.nominal_values[name], str):
            return given
        values = expand_spans(name, given, self._parameters.whole(name))
        if self._has_scale(name):
            return values
        return [self._parameters.absolute(name, value) for value in values]

    @cached_property
    def perturbations(self) -> list[str]:
        """The kinds of error that this simulator's actuators and sensors can have."""
        has_readings = self._channels.readings.any()
        possible = {
            "action_gain": self.spaces.continuous,
            "action_offset": self.spaces.continuous,
            "action_delay": self.spaces.continuous or has_readings,
            "observation_bias": has_readings,
            "observation_noise": has_readings,
        }
        return [name for name in possible if possible[name] and self._parameters.is_general(name)]

    def _has_scale(self, name: str) -> bool:
        return name in _SCALED and name in self.perturbations

    def amounts(self, name: str, share: float) -> dict[str, float]:
        """Returns a share of each action's half range, or of each reading's spread, in the simulator's units."""
        if name == "action_offset":
            low, high = self.spaces.from_unit(np.array([[-1.0], [1.0]])).astype(float)
            return dict(zip(self._channels.actions, (share * (high - low) / 2).tolist(), strict=True))
        return {reading: share * spread for reading, spread in self._spreads.items()}

    @cached_property
    def _spreads(self) -> dict[str, float]:
        """How far each reading varies under random actions. That is the same for every policy."""

        def readings() -> np.ndarray:
            scenarios = Scenarios.nominal(suites.FEW_EPISODES, np.random.default_rng(0))
            options = Options(steps=_SPREAD_STEPS, rows=True, tolerant=True)
            at_random = Exploration.of(len(scenarios), uniform=1)
            with closing(open_batch(self.nominal.simulator, self.spaces, self.horizon)) as batch:
                return play_on(
                    batch, idle(self.spaces), scenarios, self.horizon, options, at_random
                ).recorded.observations

        low, high = np.nanpercentile(self.contained(readings), [16, 84], axis=0)  # a deviation that ignores outliers
        spreads = zip(self._channels.columns, ((high - low) / 2).tolist(), strict=True)
        return dict(itertools.compress(spreads, self._channels.readings))

    def settings_at(self, place: search.Place) -> Settings:
        return {name: values[index] for (name, values), index in zip(self.axes.items(), place, strict=True)}

    def point(self, settings: Settings) -> Point:
        """Returns the point with these settings, which are tried once so that a wrong value shows."""
        simulator = self._shifted(settings, self._parameters.checked)
        return Point(settings, simulator, known.known_model(simulator, self.spaces, self.horizon))

    def untried_point(self, settings: Settings) -> Point:
        """Returns a point for a search, which builds no simulator unless the model is known."""
        if self.nominal.model:
            return self.point(settings)
        return Point(settings, self._shifted(settings, self._parameters.shifted))

    def _shifted(self, settings: Settings, shift: Callable[[Settings], Shifted]) -> Shifted:
        absolute = dict(self.centre)
        for name, value in settings.items():
            if self._has_scale(name) and (share := share_of(value)) is not None:
                absolute |= {f"{name}.{channel}": amount for channel, amount in self.amounts(name, share).items()}
            else:
                absolute[name] = value
        return replace(shift(absolute), label=label(settings) if settings else "")

    def add_worst(self, settings: Settings) -> None:
        if all(point.settings != settings for point in self.points):
            self.points.append(replace(self.point(settings), searched=True))

    def check(self, who: object, spaces: Spaces | None, horizon: int | None) -> None:
        """Refuses a policy that was made for other spaces, or for fewer steps."""
        if spaces and spaces.acts_within(self.spaces):  # as when its bounds were read off a log
            spaces = replace(spaces, action=self.spaces.action)
        if spaces and not replace(spaces, action_bins=None, masked=False).fits(self.spaces):
            raise InputError(
                f"{who}: the policy is for {spaces.observation} and {spaces.action}, "
                f"but {self.simulator.name} has {self.spaces.observation} and {self.spaces.action}; "
                "a policy trained with this --env would fit"
            )
        if horizon and horizon < self.horizon:
            raise InputError(f"{who}: the policy has {horizon} steps, fewer than the horizon of {self.horizon}")

    def contained(self, function: Callable[[], Result]) -> Result:
        """Calls the function. An FMU is native code, so it runs in a worker, where a crash is only an error."""
        plant = self.simulator.plant
        with np.errstate(all="ignore"):
            return call_in_worker(function, self.simulator.timeout) if plant and plant.native else function()

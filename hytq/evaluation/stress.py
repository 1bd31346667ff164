"""A stress test: the same episodes on the nominal simulator and on shifted ones, for any number of policies."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from hytq.config.limits import Limits
from hytq.errors import InputError
from hytq.evaluation import known, search, suites
from hytq.evaluation.cores import Cores
from hytq.evaluation.scoring import Player, Point, Score, Scorer, Trial, contained, made_for
from hytq.policies.controllers.controller import Controller
from hytq.simulators.make import Simulator
from hytq.simulators.probes import copies_of
from hytq.simulators.shifts.parameters import Parameters

Progress = Callable[[str, int, int], None]  # told what is going on, how many parts are done, and how many there are

MOST_GRIDDED = 3  # ranges; with more, the worst point is searched for
FAMILY_VALUES = {1: 10, 2: 10, 3: 5}  # by the number of parameters; 10 in a search
PLANT_VALUES = 3  # of each of several parameters of a plant file
FEW_EPISODES = 10  # a point, where there are a hundred points
# Training's seeds have at most 64 bits. Higher bits put the scores, and the search, on random streams of their own.
_EVALUATION, _SEARCH = 1 << 160, 1 << 161


class StressTest:
    """Making one checks every shift, so that a wrong name or value is refused before any work.

    With no `vary` it covers `family`, or else the simulator's suite. `centre` holds settings of every point.
    """

    def __init__(
        self,
        simulator: Simulator,
        horizon: int | None,
        *,
        vary: Any = None,
        grid: bool = False,
        episodes: int | None = None,
        seed: int = 0,
        family: Mapping[str, tuple[float, float]] | None = None,
        centre: Mapping[str, Any] | None = None,
        action_names: tuple[str, ...] | None = None,
        limits: Limits | None = None,
    ) -> None:
        suite, description = suites.default_suite(simulator.env), simulator.describe()
        if vary is None and family:
            count = PLANT_VALUES if simulator.plant and len(family) > 1 else FAMILY_VALUES.get(len(family), 10)
            spans = {name: [f"{low}:{high}:{count}"] for name, (low, high) in family.items()}
            cheap = len(family) == 1 or (simulator.plant and simulator.plant.model.takes_arrays)
            suite, grid = suites.Suite(spans, suite.episodes if cheap else FEW_EPISODES), len(family) <= MOST_GRIDDED
        self.simulator, self.horizon, self.centre = simulator, description.horizon(horizon), dict(centre or {})
        self.spaces = replace(description.spaces, action_names=action_names or description.spaces.action_names)
        self.episodes, self.seed = suite.episodes if episodes is None else episodes, seed
        if self.episodes < 2:
            raise InputError("a confidence interval needs at least 2 episodes")
        self._parameters, given = Parameters(simulator), suite.axes if vary is None else suites.parse_axes(vary)
        self.nominal_values = {name: self.centre.get(name, self._parameters.nominal(name)) for name in given}
        texts = {name for name, value in self.nominal_values.items() if isinstance(value, str)}
        self.axes = {
            name: values if name in texts else suites.spanned(name, values, self._parameters.whole(name))
            for name, values in given.items()
        }
        ranges = len(given) > MOST_GRIDDED and all(given[name] != self.axes[name] for name in given)
        self.searches = ranges and not (grid and math.prod(self._sizes) <= suites.MAX_POINTS)
        if self.searches:
            for name, values in self.axes.items():
                for end in (values[0], values[-1]):
                    self._point({name: end})
        shifts = map(self._at, search.spread(self._sizes)) if self.searches else suites.points(self.axes, grid)
        self.points = [self._point({}), *map(self._point, shifts)]
        self.notes: list[str] = []
        self.limits = limits or Limits({})
        self._singly: list[Controller] = []

    @property
    def _sizes(self) -> list[int]:
        return [len(values) for values in self.axes.values()]

    def _at(self, place: search.Place) -> dict[str, Any]:
        return {name: values[index] for (name, values), index in zip(self.axes.items(), place, strict=True)}

    def _point(self, settings: dict[str, Any]) -> Point:
        simulator = self._parameters.checked(self.centre | settings)
        return Point(settings, simulator, known.known_model(simulator, self.horizon))

    def check(self, player: Player) -> None:
        spaces, horizon = made_for(player)
        if spaces and spaces.acts_within(self.spaces):  # as when its bounds were read off a log
            spaces = replace(spaces, action=self.spaces.action)
        if spaces and not replace(spaces, action_bins=None, masked=False).fits(self.spaces):
            raise InputError(
                f"the policy is for {spaces.observation} and {spaces.action}, "
                f"but {self.simulator.name} has {self.spaces.observation} and {self.spaces.action}; "
                "a policy trained with this --env would fit"
            )
        if horizon is not None and horizon < self.horizon:
            raise InputError(f"the policy has {horizon} steps, fewer than the horizon of {self.horizon}")
        if not isinstance(player, Controller):
            return
        if not self._scorer([player], 0.0).steady(player, Trial(0, self.points[0], 4, _SEARCH)):
            self._singly.append(player)
            self.notes.append(
                f"{player.name} is random or keeps a memory, so its episodes run one after another, and it must clear "
                "any memory at h = 0. A class with __call__ is quicker, and gets an instance for each episode"
            )

    def _scorer(self, players: Sequence[Player], fail_reward: float) -> Scorer:
        registered = gymnasium.registry.get(self.simulator.name)
        return Scorer(players, self.spaces, self.horizon, fail_reward, registered, self._singly, self.limits)

    def run(
        self, groups: Sequence[Sequence[Player]], fail_reward: float, progress: Progress
    ) -> list[list[list[Score]]]:
        """Scores by group, player and point. A search first adds to the points the worst of each group's mean."""
        players = [player for group in groups for player in group]
        numbers = np.split(np.arange(len(players)), np.cumsum([len(group) for group in groups])[:-1])
        with closing(Cores(self._scorer(players, fail_reward), spread=not self._singly)) as cores:
            for done, group in enumerate(numbers if self.searches else [], 1):
                self._search(cores, group.tolist())
                progress("searching", done, len(groups))
            pairs = itertools.product(range(len(players)), self.points)
            scores, rows = cores.map([Trial(*pair, self.episodes, _EVALUATION + self.seed) for pair in pairs]), []
            progress("evaluating", 0, len(players))
            for done in range(len(players)):
                rows.append([next(scores) for _ in self.points])
                progress("evaluating", done + 1, len(players))
        if not self.points[0].model:
            nominal = self.points[0].simulator
            self.notes += contained(nominal, lambda: copies_of(nominal, self.spaces, self.horizon).notes)
        return [[rows[at] for at in group] for group in numbers]

    def load_steps(self, player: Player) -> list[dict[str, Any]]:
        """On the nominal simulator."""
        return self._scorer([player], 0.0).load_steps(player, self.points[0])

    def _search(self, cores: Cores[Trial, Score], players: list[int]) -> None:
        """The search has episodes of its own, so the bad luck that it selects is not in the point's score."""

        def means(places: list[search.Place]) -> list[float]:
            shifts = [(one, self._parameters.shifted(self.centre | one)) for one in map(self._at, places)]
            points = [
                Point(*shift, self.points[0].model and known.known_model(shift[1], self.horizon)) for shift in shifts
            ]
            episodes, seed = min(self.episodes, FEW_EPISODES), _SEARCH + self.seed
            scores = cores.map([Trial(at, point, episodes, seed) for point in points for at in players])
            return np.reshape([score.mean for score in scores], (-1, len(players))).mean(axis=1).tolist()

        settings = self._at(search.worst(self._sizes, means))
        if all(point.settings != settings for point in self.points):
            self.points.append(replace(self._point(settings), found=True))

    @property
    def averaged(self) -> list[int]:
        """The points of the average under shift. With no shifts, that is the nominal one."""
        return [at for at, point in enumerate(self.points) if at and not point.found] or [0]

    def summary(self, scores: list[Score]) -> dict[str, Any]:
        """The scores as `eval --json` prints them. With no shifts, `worst` and `average` are the nominal return."""
        rows = [
            suites.named(point.settings) | score.to_json() for point, score in zip(self.points, scores, strict=True)
        ]
        worst = min(rows[1:] or rows, key=lambda row: row["mean"])
        return {
            "points": rows[1:],
            "nominal": rows[0]["mean"],
            "worst": worst["mean"],
            "average": float(np.mean([scores[at].mean for at in self.averaged])),
            "worst_point": worst["settings"],
            "nominal_point": rows[0],
            "limit_ends": {name: [*ends] for name, ends in self.limits.ends.items()},
            "episodes": self.episodes,
            "horizon": self.horizon,
            "searched": self.searches,
            "notes": self._flat(scores),
        }

    def _flat(self, scores: list[Score]) -> list[str]:
        """A name can exist and still go unread, as `wind_power` does without `enable_wind`."""
        notes = []
        for name, values in self.axes.items():
            lines: dict[str, list[Score]] = {}  # points that differ in this name alone
            for point, score in zip(self.points, scores, strict=True):
                if name in point.settings or not point.settings:
                    others = {key: value for key, value in point.settings.items() if key != name}
                    lines.setdefault(repr(others), []).append(score)
            same = all(score == line[0] for line in lines.values() for score in line)
            moved = not all(np.array_equal(value, self.nominal_values[name]) for value in values)
            if same and moved and not self.searches and any(len(line) > 1 for line in lines.values()):
                notes.append(
                    f"{name} changed no episode's return: the policy is unaffected, or the simulator ignores it"
                )
        return notes

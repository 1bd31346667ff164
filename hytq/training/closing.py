"""The closing evaluation: what the policy that is handed over earns, nominally and at its family's worst point."""

import itertools
from collections.abc import Mapping

import numpy as np

from hytq.config.modes import ReturnSearch
from hytq.config.plan import HytqPlan
from hytq.config.ranges import Ranges
from hytq.errors import InputError, RunError, describe
from hytq.evaluation import known
from hytq.evaluation.scoring import score
from hytq.evaluation.statistics import Estimate
from hytq.files import Json
from hytq.policies.policy import Policy
from hytq.processes import try_in_worker
from hytq.rollout.runner import Runner
from hytq.rollout.tickets import Options
from hytq.scenarios import Scenarios
from hytq.simulators.shifts.parameters import Parameters
from hytq.training.log_returns import LogReturns
from hytq.training.session import STEPS, Candidates, Session

SHARE = 0.02  # of the run's steps. With a family it is shared among the two figures and the survey
LEAST_STEPS = 2000  # that it may take all the same, so that short episodes give a close figure
EPISODES = (5, 200)  # of a figure: the fewest and the most
SURVEY_EPISODES = (12, 1024)
OFFLINE_EPISODES = 20  # of a figure, where the run itself took no step
MOST_REPEATS = 16  # of a point in the survey
MODEL_SECONDS = 60.0  # for an exact return
_STREAM = 16  # of random numbers

Settings = Mapping[str, float]


def close(session: Session, runner: Runner, candidates: Candidates) -> Candidates:
    """Writes the figures with which the run ends. The policy is already handed over, so a failure is only noted."""
    session.announce_policy()
    session.advance("measuring the policy's return", 0, 1)
    figures: Json = {}
    try:
        closing = _Closing(session, runner, session.folder.read_policy())
        figures["nominal"] = closing.nominal()
        if session.run.config.data and not session.run.base:
            figures["log"] = LogReturns.of(session.folder.read_offline(), session.task.horizon).measured
        if any(low < high for low, high in session.run.config.uncertain.values()):
            figures["worst"] = closing.worst()
    except (InputError, RunError) as error:
        figures["problem"] = describe(error)
    session.folder.write_closing(figures)
    return candidates


class _Closing:
    """It plays the simulator without the noise and the perturbations of training."""

    def __init__(self, session: Session, runner: Runner, policy: Policy) -> None:
        self._session = session
        self._runner = runner
        self._policy = policy
        run = session.run
        self._rng = np.random.default_rng([run.plan.seed, _STREAM])
        self._ranges = Ranges(run.config.uncertain)
        self._quiet = {"noise": 0.0} if run.config.noise else {}
        self._affordable = _affordable_episodes(session)

    def nominal(self) -> Json:
        """Returns the figure of the simulator as it was given, or as a real log has calibrated it."""
        calibration = self._session.run.calibration
        fixed = {name: low for name, (low, high) in self._ranges.ends.items() if low == high}
        return self._figure(fixed | (calibration.values if calibration else {}))

    def worst(self) -> Json:
        """Surveys the family on shared seeds, and measures its worst point on fresh ones."""
        ranges = self._ranges
        episodes = int(np.clip(self._affordable, *SURVEY_EPISODES))
        points = self._grid(most=episodes // 2)
        seeds = self._rng.integers(2**31, size=min(MOST_REPEATS, episodes // len(points)))
        means = self._means(points, seeds)
        if len(points) < self._grid_size:
            design = np.column_stack([ranges.unit(points), np.ones(len(points))])
            slopes = np.linalg.lstsq(design, means - means.mean(), rcond=None)[0][:-1]
            corner = ranges.points((slopes < 0)[None] * 1.0)  # where a plane through the survey is lowest
            points = np.vstack([points, corner])
            means = np.append(means, self._means(corner, seeds))
        settings = ranges.settings(points[means.argmin()])
        varied = {name: settings[name] for name, (low, high) in ranges.ends.items() if low < high}
        return self._figure(settings) | {"point": varied, "points": len(np.unique(points, axis=0))}

    @property
    def _values(self) -> list[np.ndarray]:
        """The ends and the middle of each range."""
        places = np.outer([0, 0.5, 1], np.ones(len(self._ranges.names)))
        return [np.unique(values) for values in self._ranges.points(places).T]

    @property
    def _grid_size(self) -> float:
        return float(np.prod([*map(len, self._values)], dtype=float))

    def _grid(self, most: int) -> np.ndarray:
        """Returns every point of the grid, or if there are more than `most`, that many drawn at random."""
        if self._grid_size <= most:
            return np.array([*itertools.product(*self._values)])
        return np.column_stack([self._rng.choice(values, most) for values in self._values])

    def _means(self, points: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        scenarios = Scenarios(np.repeat(points, len(seeds), axis=0), np.tile(seeds, len(points)))
        quiet = {} if "noise" in self._ranges.ends else self._quiet
        returns = self._runner.play(self._policy, scenarios, Options(quiet)).returns
        return returns.reshape(len(points), -1).mean(axis=1)

    def _figure(self, settings: Settings) -> Json:
        settings = {**self._quiet, **settings}
        if self._policy.tabulates:
            exact = try_in_worker(lambda: self._exact(settings), MODEL_SECONDS)
            if exact is not None:
                return Estimate(exact, 0.0).to_json() | {"episodes": None}
        scenarios = Scenarios.nominal(int(np.clip(self._affordable, *EPISODES)), self._rng)
        estimate = score(self._runner, self._policy, scenarios, Options(settings)).estimate
        return estimate.to_json() | {"episodes": len(scenarios)}

    def _exact(self, settings: Settings) -> float | None:
        task = self._session.task
        simulator = Parameters(task.simulator, "--uncertain").shifted(settings)
        return known.exact_return(simulator, self._policy, task.horizon, task.fail_reward)


def _affordable_episodes(session: Session) -> float:
    plan = session.run.plan
    if not isinstance(plan, HytqPlan):
        return OFFLINE_EPISODES
    steps = session.last.get(STEPS, 0)
    if isinstance(plan.search, ReturnSearch):
        steps += plan.search.search_steps
    return max(LEAST_STEPS, SHARE * steps) / plan.horizon / (3 if plan.uncertain else 1)

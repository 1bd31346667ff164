"""A trained run, read for judging: its policy, its data, how it was trained and how far it got."""

import os
from collections.abc import Iterator
from functools import cached_property

from hytq import user_code
from hytq.config.modes import BuiltInPid, UsersController
from hytq.config.plan import HytqPlan
from hytq.config.request import Config
from hytq.runs import stopping
from hytq.runs.folder import RunFolder
from hytq.runs.selection import robust_value
from hytq.simulators.make import Simulator
from hytq.transitions import Transitions
from hytq.values import default_fail_reward


class TrainedRun:
    """Its `config` and `plan` describe the policy that it hands over, so they hold what the run has derived."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.folder = RunFolder(path)
        checkpoint = self.folder.read_progress()
        run = self.folder.read_run().as_trained(checkpoint.learned)
        self.config = run.config
        self.plan = run.plan
        self.family = run.config.uncertain
        self.calibration = run.calibration
        self.base = run.base
        self.policy = self.folder.read_policy()
        self.outcome = self.folder.read_outcome()
        self.iterations = checkpoint.iteration
        self.history = checkpoint.history
        self.robust_value = robust_value(run.config.select, checkpoint)
        self._has_finished = bool(stopping.reason(run.plan, checkpoint.iteration, checkpoint.learned.progress))
        progress = checkpoint.learned.progress
        was_perturbed = run.base or (progress.fully_perturbed and isinstance(progress.chosen.name, int))
        self.perturb = run.plan.perturb if was_perturbed and isinstance(run.plan, HytqPlan) else 0.0  # of this policy
        self._digests = run.digests

    def offline(self) -> Transitions:
        return self.folder.read_offline()

    def online(self) -> Iterator[Transitions]:
        return map(self.folder.read_online, range(self.iterations if isinstance(self.plan, HytqPlan) else 0))

    @cached_property
    def fail_reward(self) -> float:
        if isinstance(self.plan.fail_reward, int | float):
            return self.plan.fail_reward
        return default_fail_reward(min(float(rows.rewards.min(initial=0)) for rows in [self.offline(), *self.online()]))

    @property
    def improved(self) -> str | None:
        """The controller under its policy, as --against names one."""
        match self.plan:
            case HytqPlan(controller=BuiltInPid()):
                return "pid"
            case HytqPlan(controller=UsersController(reference)):
                return self.folder.locate_controller(reference)
        return None

    def trained_on(self, env: str | None) -> bool:
        """Whether a simulator of the run's own name is surely the run's: in its place, or moved with no change."""
        if env is None or user_code.FACTORY in (env, self.config.env):
            return env is None
        return env == self.config.env or not user_code.changed(self._digests, "env", env)

    def notes(self, simulator: Simulator | None = None) -> list[str]:
        """Returns why the figures on `simulator` may not be those that the user expects of this run."""
        notes = []
        if self.history and not self._has_finished:
            notes.append(
                f"{self.folder.path} has not run all its iterations ({self.iterations} so far): "
                "this is its policy so far, and train --resume goes on"
            )
        env = str(self.config.env)
        if simulator and simulator.env == env and (changed := user_code.changed(self._digests, "env", env)):
            notes.append(f"{changed} has changed since this run was trained")
        return notes


def caution_in_words(config: Config) -> str:
    """Returns the divergence and its level, as in `kl lam=30`."""
    divergence = config.chosen_divergence.rpartition(":")[2]
    return divergence if config.level is None else f"{divergence} {config.level_name}={config.level:g}"

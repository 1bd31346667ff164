"""An actor's simulator: found on this machine, checked against the run, and rolled out for tickets."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np

from hytq import user_code
from hytq.errors import InputError
from hytq.policies.policy import GreedyPolicy, Policy, near_best, within
from hytq.replay.messages import Ticket
from hytq.runs.folder import Run
from hytq.simulators.batches import SeparateBatch, open_batch
from hytq.simulators.make import Simulator
from hytq.simulators.rollout import Chooser, Episodes, following, rollout
from hytq.spaces import sample


class Worker:
    """`folder` is searched for a user's file that is not at the learner's path. `factory` replaces the simulator."""

    def __init__(
        self, run: Run, pulse: Callable[[], None], folder: Path, factory: Callable[..., gymnasium.Env] | None = None
    ) -> None:
        self._run, self._pulse, self._folder = run, pulse, folder
        if "env" in run.digests:
            factory = user_code.load(self._locate("env"))  # once, so that a later edit of the file changes nothing
        self._simulator, self._horizon = Simulator.of(run.config, factory), run.config.horizon or 0
        if not self._simulator.describe().spaces.fits(run.spaces):
            raise InputError(f"{self._simulator.name} has other spaces here than on the learner's machine")
        self._batch = open_batch(self._simulator, run.spaces, self._horizon, pulse)

    def serve(self, ticket: Ticket, policy: Policy) -> tuple[Episodes, dict[str, Any]]:
        """The ticket's episodes, and anything else that the learner should know."""
        config = self._run.config
        # π_0 knows nothing, and what it collects sets the run's scales, so if it may explore it does nothing else.
        exploration = config.exploration if ticket.iteration else 1.0
        exploring = config.exploration > 0 and not ticket.validation
        episodes = rollout(
            self._batch,
            _trying_ties(policy) if exploring and config.model == "tabular" else following(policy),
            episodes=ticket.episodes,
            horizon=self._horizon,
            seed=ticket.seed,
            noise=config.noise,
            exploration=exploration if exploring else 0.0,
            persistence=config.persistence,
            record=not ticket.validation,
        )
        first = (ticket.iteration, ticket.number) == (0, 0)
        needs_chance = config.divergence in ("chi2", "kl", "cvar") and not config.noise
        return episodes, {"deterministic": self._deterministic()} if first and needs_chance else {}

    def _deterministic(self, steps: int = 100) -> bool:
        """Whether two instances with one start, the same actions and different random numbers stay together."""
        envs = [self._simulator.make(self._horizon) for _ in range(2)]
        rng, ended, spaces, both = np.random.default_rng(0), True, self._run.spaces, np.arange(2)
        with closing(SeparateBatch(iter(envs).__next__, self._run.spaces, self._pulse)) as pair:
            for _ in range(steps):
                if ended:
                    pair.reset(np.full(2, rng.integers(2**31)))
                    envs[0].unwrapped.np_random = np.random.default_rng(rng.integers(2**31))
                draws = np.repeat(rng.random((1, spaces.action_size) if spaces.continuous else 1), 2, axis=0)
                outcome = pair.step(both, spaces.uniform_actions(draws, pair.masks(both) if spaces.masked else None))
                if not all(np.array_equal(*field) for field in outcome):
                    return False
                ended = outcome[2][0] or outcome[3][0]
        return True

    def locate_model(self, model: str) -> str:
        return self._locate("model") if user_code.is_reference(model) else model

    def _locate(self, role: str) -> str:
        """The user's file on this machine. Only one with the learner's hash is ever imported."""
        path, name = user_code.split(getattr(self._run.config, role))
        places = [place for place in (path, self._folder / path.name, self._folder / f"{role}.py") if place.is_file()]
        for place in places:
            if user_code.digest(f"{place}:{name}") == self._run.digests[role]:
                return f"{place}:{name}"
        if places:
            raise InputError(
                f"{places[0]} differs from the learner's file: its SHA-256 must be {self._run.digests[role]}"
            )
        raise InputError(f"the run needs {path.name}: copy it to {path} or into {self._folder}")

    def close(self) -> None:
        self._batch.close()


def _trying_ties(policy: Policy) -> Chooser:
    """Takes any of the best actions. Until a reward is found a table ties everywhere, and the lowest goes nowhere."""
    q = cast(GreedyPolicy, policy).q
    return lambda now: sample(near_best(within(now.mask, q(policy.spaces, now.columns, now.h)), 0), now.per_step)

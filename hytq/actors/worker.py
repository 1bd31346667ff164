"""An actor's simulator: found on this machine, checked against the run, and rolled out for tickets."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import gymnasium
import numpy as np

from hytq import user_code
from hytq.actors.lanes import Lanes
from hytq.config.models import traits
from hytq.config.settings import Collecting, part
from hytq.errors import InputError
from hytq.policies.memory import Window
from hytq.policies.policy import GreedyPolicy, Policy, near_best, within
from hytq.replay.messages import Ticket
from hytq.runs.folder import Run
from hytq.simulators.correction import corrected, corrected_rows
from hytq.simulators.make import Simulator
from hytq.simulators.probes import Copies, copies_of, deterministic
from hytq.simulators.shifts.family import Family, FamilyBatch
from hytq.simulators.stepping.batches import Batch, open_batch, open_seats
from hytq.simulators.stepping.rollout import Chooser, Episodes, following, rollout
from hytq.spaces import sample

MOST_SIGNALS = 100  # of the numbers in `info`, for TensorBoard


class Worker:
    """`folder` is searched for a user's file that is not at the learner's path. `factory` replaces the simulator,
    and `python` its interpreter."""

    # Workers on the threads of one process take turns with a simulator that must be alone, and until they know.
    _turn = threading.RLock()
    _last: "Worker | None" = None

    def __init__(
        self,
        run: Run,
        pulse: Callable[[], None],
        folder: Path,
        factory: Callable[..., gymnasium.Env] | None = None,
        python: str | None = None,
    ) -> None:
        self._run, self._pulse, self._folder = run, pulse, folder
        here = run.config.updated(env_python=python or run.config.env_python)
        if "env" in run.digests:
            here = here.updated(env=self._locate("env"))
            if user_code.is_reference(here.env) and not here.env_python:
                factory = user_code.load(str(here.env))  # once, so that a later edit of the file changes nothing
        elif changed := user_code.changed(run.digests, "env", str(run.config.env)):
            raise InputError(f"{changed} differs from the learner's: copy that here")
        self._collecting = part(Collecting, run.config)
        self._simulator = corrected(Simulator.of(here, factory), run.calibration)
        self._horizon = self._collecting.horizon
        self._batch: Batch | FamilyBatch | None = None
        self._lanes: Lanes | None = None
        self._copies = Copies(1, True, [])
        with self._alone():
            if not self._simulator.describe().spaces.fits(run.spaces):
                raise InputError(f"{self._simulator.name} has other spaces here than on the learner's machine")

    def serve(self, ticket: Ticket, policy: Policy) -> tuple[Episodes, dict[str, Any]]:
        """The ticket's episodes, and anything else that the learner should know."""
        if self._batch is None:
            with self._alone():
                self._open()
        with self._alone() if self._copies.alone else nullcontext():
            if self._copies.alone and self._lanes:  # its one instance serves either lanes or whole episodes
                (self._batch if ticket.places else self._lanes).close()  # type: ignore[union-attr]
            findings = self._findings(ticket)
            if self._lanes and ticket.places:
                episodes, found = self._lanes.serve(ticket, policy)
            else:
                episodes, found = self._episodes(ticket, policy)
        rows = episodes.transitions and corrected_rows(episodes.transitions, self._run.calibration, self._run.spaces)
        return replace(episodes, transitions=rows), findings | found

    def _open(self) -> None:
        """Left until the first ticket, so that a simulator that fails in its trial is reported as in any episode."""
        config = self._run.config
        if config.uncertain:
            self._family = Family(self._simulator, config.uncertain)
        self._batch, self._copies = self._opened(whole_episodes=True)
        if config.lanes:
            batch, window = self._opened(whole_episodes=False)[0], Window(self._run.spaces, config.history)
            own = batch.batch if isinstance(batch, FamilyBatch) else batch
            self._lanes = Lanes(own, window, self._collecting, self._at, len(config.uncertain), lambda *_: None)

    def _opened(self, whole_episodes: bool) -> tuple[Batch | FamilyBatch, Copies]:
        config, setting = self._run.config, (self._run.spaces, self._horizon)
        if config.uncertain:
            batch = FamilyBatch(self._family, *setting, config.fail_reward or 0.0, self._pulse)
            return batch, batch.copies
        copies = copies_of(self._simulator, *setting, self._pulse)
        if whole_episodes:
            return open_batch(self._simulator, *setting, self._pulse), copies
        return open_seats(self._simulator, *setting, self._pulse, copies.count), copies

    def _at(self, point: tuple[float, ...]) -> tuple[Simulator | None, float]:
        shifted = self._family.at(np.array(point)) if point else None
        return shifted, shifted.noise if shifted else self._collecting.noise

    def _episodes(self, ticket: Ticket, policy: Policy) -> tuple[Episodes, dict[str, Any]]:
        """A validation's rows stay here, and only give each episode's discounted return and the sums of `info`."""
        own, batch, config = self._collecting, cast(Batch | FamilyBatch, self._batch), self._run.config
        options: dict[str, Any] = {"seed": ticket.seed, "persistence": own.persistence, "watch": ticket.validation}
        choose = following(policy)
        if own.exploration and not ticket.validation:
            kind = "dither" if self._run.spaces.continuous else "exploration"
            options |= {"exploration": 1.0} if ticket.uniform else {kind: own.exploration}
            choose = _trying_ties(policy) if traits(config.model).exact else choose
        if isinstance(batch, FamilyBatch):
            done = batch.rollout(choose, np.reshape(ticket.parameters, (ticket.episodes, -1)), ticket.shift, **options)
        else:
            done = rollout(
                batch,
                choose,
                episodes=ticket.episodes,
                horizon=self._horizon,
                noise=min(1, own.noise + ticket.shift),
                **options,
            )
        if not ticket.validation:
            return done, {}
        rows = done.recorded
        discounted = np.bincount(np.cumsum(rows.steps == 0) - 1, rows.rewards * (config.gamma or 1.0) ** rows.steps)
        known = {name: x[np.isfinite(x)] for name, x in itertools.islice(done.signals.items(), MOST_SIGNALS)}
        info = {name: [float(values.sum()), len(values)] for name, values in known.items() if len(values)}
        return replace(done, transitions=None), {"discounted": discounted.tolist(), "info": info}

    def _findings(self, ticket: Ticket) -> dict[str, Any]:
        config, findings = self._run.config, dict[str, Any](notes=[*self._copies.notes])
        if self._copies.alone and config.launch == "threads" and config.actors != 1:
            findings["notes"].append(
                "actors on threads take turns with one copy: --launch processes gives each its own"
            )
        needs_noise = config.divergence in ("chi2", "kl", "cvar") and not config.noise and not config.uncertain
        if (needs_noise or ("divergence" in self._run.derived and not config.noise)) and ticket.first:
            self.close()  # the trial makes a copy of its own
            findings["deterministic"] = deterministic(self._simulator, self._run.spaces, self._horizon, self._pulse)
        return findings

    @contextmanager
    def _alone(self) -> Iterator[None]:
        while not self._turn.acquire(timeout=0.2):
            self._pulse()
        try:
            if (last := Worker._last) and last is not self and last._copies.alone:
                last.close()
            Worker._last = self
            yield
        finally:
            self._turn.release()

    def locate_model(self, model: str) -> str:
        return self._locate("model") if user_code.is_reference(model) else model

    def _locate(self, role: str) -> str:
        """The user's file on this machine. Only one with the learner's hash is ever imported."""
        path, name = user_code.split(getattr(self._run.config, role))
        places = [place for place in (path, self._folder / path.name, self._folder / f"{role}.py") if place.is_file()]
        own = {key: value for key, value in self._run.digests.items() if role == "env" or key == role}
        problems = [user_code.changed(own, role, f"{place}:{name}") for place in places]
        if None in problems:
            return f"{places[problems.index(None)]}:{name}"
        if places:
            raise InputError(f"{problems[0]} differs from the learner's: copy that here")
        raise InputError(f"the run needs {path.name}: copy it to {path} or into {self._folder}")

    def close(self) -> None:
        for held in filter(None, (self._batch, self._lanes)):
            held.close()


def _trying_ties(policy: Policy) -> Chooser:
    """Takes any of the best actions. Until a reward is found a table ties everywhere, and the lowest goes nowhere."""
    q = cast(GreedyPolicy, policy).q
    return lambda now: sample(near_best(within(now.mask, q(policy.spaces, now.columns, now.h)), 0), now.per_step)

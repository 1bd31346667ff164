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
from hytq.config.modes import Derived, InLanes, PricedCaution
from hytq.errors import InputError
from hytq.policies import networks
from hytq.policies.arrays import NUMPY
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Standardiser
from hytq.policies.memory import Window
from hytq.policies.policy import GreedyPolicy, Policy, near_best, within
from hytq.replay.messages import Ticket
from hytq.rollout.regulated import Regulated
from hytq.runs.run import Run
from hytq.simulators.batches import Batch, open_batch, open_seats
from hytq.simulators.correction import corrected
from hytq.simulators.make import Simulator
from hytq.simulators.probes import Copies, copies_of, deterministic
from hytq.simulators.shifts.family import Family, FamilyBatch
from hytq.simulators.shifts.perturb import Shifted
from hytq.simulators.stepping import trials
from hytq.simulators.stepping.population import played
from hytq.simulators.stepping.rollout import Chooser, Episodes, Following, rollout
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
        self._run = run
        self._plan = run.hytq
        self._pulse = pulse
        self._folder = folder
        here = run.config.updated(env_python=python or run.config.env_python)
        if "env" in run.digests:
            here = here.updated(env=self._locate("env"))
            if user_code.is_reference(here.env) and not here.env_python:
                factory = user_code.load(str(here.env))  # once, so that a later edit of the file changes nothing
        elif changed := user_code.changed(run.digests, "env", str(run.config.env)):
            raise InputError(f"{changed} differs from the learner's: copy that here")
        self._simulator = corrected(Simulator.of(here, factory), run.calibration)
        self._base = run.base
        self._limits = self._plan.limits
        if run.base and run.base.controller:
            self._base = replace(run.base, controller=self._locate("improve"))
        self._spaces = run.base.spaces if run.base else run.spaces  # the simulator's own
        self._horizon = self._plan.horizon
        self._batch: Batch | FamilyBatch | None = None
        self._lanes: Lanes | None = None
        self._copies = Copies(1, True, [])
        with self._alone():
            if not self._simulator.describe().spaces.fits(self._spaces):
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
            elif ticket.members:
                episodes, found = self._population(ticket, cast(ActorPolicy, policy))
            elif ticket.starts:
                episodes, found = self._trials(ticket, policy)
            else:
                episodes, found = self._episodes(ticket, policy)
        return episodes, findings | found

    def _open(self) -> None:
        """Left until the first ticket, so that a simulator that fails in its trial is reported as in any episode."""
        plan = self._plan
        if plan.uncertain:
            self._family = Family(self._simulator, plan.uncertain)
        self._batch, self._copies = self._opened(whole_episodes=True)
        if isinstance(plan.collection, InLanes):
            batch = self._opened(whole_episodes=False)[0]
            slots = batch.batch if isinstance(batch, FamilyBatch) else batch

            def excess(seats: np.ndarray, columns: np.ndarray) -> np.ndarray | None:
                return self._limits.excess(slots.signals(seats), columns) if self._limits else None

            self._lanes = Lanes(slots, Window(self._run.spaces, plan.history), plan, self._at, excess)

    def _opened(self, whole_episodes: bool) -> tuple[Batch | FamilyBatch, Copies]:
        setting = self._spaces, self._horizon

        def regulated(batch: Batch) -> Batch:
            return Regulated(batch, self._base, self._horizon) if self._base else batch

        if self._plan.uncertain:
            batch = FamilyBatch(self._family, *setting, self._plan.breakdown_reward, self._pulse)
            batch.batch = regulated(batch.batch)
            return batch, batch.copies
        copies = copies_of(self._simulator, *setting, self._pulse)
        if whole_episodes:
            return regulated(open_batch(self._simulator, *setting, self._pulse)), copies
        return regulated(open_seats(self._simulator, *setting, self._pulse, copies.count)), copies

    def _at(self, point: tuple[float, ...]) -> tuple[Simulator | None, float]:
        shifted = self._family.at(np.array(point)) if point else None
        return shifted, shifted.noise if shifted else self._plan.noise

    def _episodes(self, ticket: Ticket, policy: Policy) -> tuple[Episodes, dict[str, Any]]:
        """A validation's rows stay here, and only give each episode's discounted return and the sums of `info`."""
        plan = self._plan
        batch = cast(Batch | FamilyBatch, self._batch)
        options: dict[str, Any] = {
            "seed": ticket.seed,
            "persistence": plan.persistence,
            "watch": ticket.validation or bool(self._limits),
        }
        choose: Chooser = Following(policy)
        if plan.exploration and not ticket.validation:
            kind = "dither" if self._run.spaces.continuous else "exploration"
            options |= {"exploration": 1.0} if ticket.uniform else {kind: plan.exploration}
            choose = _trying_ties(policy) if traits(plan.model).exact else choose
        if isinstance(batch, FamilyBatch):
            done = batch.rollout(choose, np.reshape(ticket.parameters, (ticket.episodes, -1)), ticket.shift, **options)
        else:
            done = rollout(
                batch,
                choose,
                episodes=ticket.episodes,
                horizon=self._horizon,
                noise=min(1, plan.noise + ticket.shift),
                **options,
            )
        rows = done.recorded
        excess = self._limits.excess(done.signals, rows.next_observations) if self._limits else None
        if not ticket.validation:
            return replace(done, transitions=rows.with_extras(excess=excess)), {}
        peaks = [] if excess is None else np.maximum.reduceat(excess, np.flatnonzero(rows.steps == 0)).tolist()
        discounted = np.bincount(np.cumsum(rows.steps == 0) - 1, rows.rewards * ticket.gamma**rows.steps)
        known = {name: x[np.isfinite(x)] for name, x in itertools.islice(done.signals.items(), MOST_SIGNALS)}
        info = {name: [float(values.sum()), len(values)] for name, values in known.items() if len(values)}
        return replace(done, transitions=None), {"discounted": discounted.tolist(), "info": info, "peaks": peaks}

    def _population(self, ticket: Ticket, policy: ActorPolicy) -> tuple[Episodes, dict[str, Any]]:
        """Each row has a product of its own, so that its bits do not depend on the others."""
        first, end = ticket.members
        actor = policy.actor
        network = networks.network(actor.model, policy.spaces)
        standardised = cast(Standardiser, actor.standardiser)

        def seating(members: np.ndarray) -> Any:
            weights = {
                name: x[first + members, None] if x.ndim == 2 else x[first + members]
                for name, x in actor.weights.items()
            }

            def act(live: np.ndarray, columns: np.ndarray) -> np.ndarray:
                own = weights if len(live) == len(members) else {name: x[live] for name, x in weights.items()}
                return np.tanh(
                    networks.forward(NUMPY, network, own, standardised(policy.spaces, columns)[:, None])[:, 0]
                )

            return act

        seeds = np.array(ticket.starts)
        simulators = self._simulators(ticket)
        returns, peaks = played(self._seats, seating, end - first, seeds, simulators, self._horizon, self._limits)
        found = {"peaks": peaks.reshape(returns.size, -1).tolist() if self._limits else []}
        return Episodes(returns.ravel(), None, returns.size * self._horizon), found

    def _trials(self, ticket: Ticket, policy: Policy) -> tuple[Episodes, dict[str, Any]]:
        """A whole policy, as it would be handed over, brings its own controller and guard."""
        batch = self._seats.batch if isinstance(self._seats, Regulated) else self._seats
        simulators = self._simulators(ticket)
        noise = np.array([simulator.noise for simulator in simulators] or self._plan.noise)
        done = trials.play(batch, policy, np.array(ticket.starts), simulators, noise, self._horizon, self._limits)
        findings = {name: array.tolist() for name, array in done._asdict().items() if name != "returns"}
        return Episodes(done.returns, None, ticket.episodes * self._horizon), findings

    @property
    def _seats(self) -> Batch:
        return self._batch.batch if isinstance(self._batch, FamilyBatch) else cast(Batch, self._batch)

    def _simulators(self, ticket: Ticket) -> list[Shifted]:
        """Each episode's simulator, or none if the run has no family."""
        points = np.reshape(ticket.parameters, (ticket.episodes, -1))
        return self._family.each(points) if points.size else []

    def _findings(self, ticket: Ticket) -> dict[str, Any]:
        plan = self._plan
        findings: dict[str, Any] = {"notes": [*self._copies.notes]}
        if self._copies.alone and self._run.config.launch == "threads" and self._run.config.actors != 1:
            findings["notes"].append(
                "actors on threads take turns with one copy: --launch processes gives each its own"
            )
        chooses = isinstance(plan.caution, PricedCaution) or plan.recency is Derived.FROM_DATA
        if ticket.first and (plan.needs_noise or (chooses and not plan.noise)):
            self.close()  # the trial makes a copy of its own
            findings["deterministic"] = deterministic(self._simulator, self._spaces, self._horizon, self._pulse)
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

    def locate_controller(self, controller: str) -> str:
        return self._locate("improve")

    def _locate(self, role: str) -> str:
        """The user's file on this machine. Only one with the learner's hash is ever imported."""
        path, name = user_code.split(getattr(self._run.config, role))
        places = [
            place
            for place in (
                path,
                self._folder / path.name,
                self._folder / f"{role.replace('improve', 'controller')}{path.suffix}",
            )
            if place.is_file()
        ]
        own = {key: value for key, value in self._run.digests.items() if role != "model" or key == role}
        problems = [user_code.changed(own, role, user_code.joined(place, name)) for place in places]
        if None in problems:
            return user_code.joined(places[problems.index(None)], name)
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

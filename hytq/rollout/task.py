"""What episodes are played on, and the player that opens its simulators and serves its tickets."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from hytq.config.limits import NO_LIMITS, Limits
from hytq.perturbations import Channels
from hytq.policies.policy import Policy
from hytq.policies.regulator import Regulator
from hytq.policies.scripted import idle
from hytq.rollout.engine import Engine, Rules
from hytq.rollout.tickets import Result, Ticket
from hytq.runs.run import Run
from hytq.simulators.batches import Batch, VectorBatch, open_slots
from hytq.simulators.make import Simulator
from hytq.simulators.probes import Copies, copies_of
from hytq.simulators.separate import SignOfLife
from hytq.simulators.shifts.channels import channels_of
from hytq.simulators.shifts.family import Family
from hytq.simulators.shifts.parameters import Settings
from hytq.spaces import Spaces


@dataclass(frozen=True)
class Task:
    simulator: Simulator
    spaces: Spaces  # the simulator's own
    horizon: int
    uncertain: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    limits: Limits = NO_LIMITS
    history: int = 1
    fail_reward: float = 0.0  # what a breakdown pays for each step left

    @classmethod
    def of(cls, run: Run, simulator: Simulator) -> "Task":
        plan = run.hytq
        spaces = run.base.spaces if run.base else run.spaces
        return cls(simulator, spaces, plan.horizon, plan.uncertain, plan.limits, plan.history, plan.breakdown_reward)

    @cached_property
    def channels(self) -> Channels:
        return channels_of(self.simulator, self.spaces)

    @cached_property
    def in_arrays(self) -> bool:
        """Whether the simulator steps many episodes at about the cost of one."""
        if plant := self.simulator.plant:
            return plant.model.takes_arrays
        return not (self.spaces.masked or self.uncertain) and self.simulator.vectorised


class Player:
    """Serves any ticket of a task in this process. It opens the simulators when they are first needed."""

    def __init__(self, task: Task, pulse: SignOfLife = lambda: None) -> None:
        self._task = task
        self._pulse = pulse
        self._rules = Rules(task.horizon, task.limits, task.fail_reward, task.history)
        self._batches: dict[bool, Batch] = {}  # by whether its slots restart, and so stay under way between tickets
        self._continuing: Engine | None = None

    @cached_property
    def copies(self) -> Copies:
        """How many instances of the simulator this process may run."""
        task = self._task
        if not task.uncertain:
            return copies_of(task.simulator, task.spaces, task.horizon, self._pulse)
        low, high = (self._family.at(end) for end in (self._family.ranges.low, self._family.ranges.high))
        return copies_of(low, task.spaces, task.horizon, self._pulse, other=high)

    @cached_property
    def _family(self) -> Family:
        self.close()  # its survey makes an instance, which may have to be alone
        return Family(self._task.simulator, self._task.uncertain)

    def serve(self, ticket: Ticket, policy: Policy) -> Result:
        task = self._task
        options = ticket.options
        base = None
        if options.wide:
            base = cast(Regulator, policy)
            policy = base.inner if base.members else idle(base.wide)
        notes = self.copies.notes
        nominal = self._family.parameters.shifted(options.settings) if options.settings else task.simulator
        simulators_of = partial(self._simulators, nominal, options.settings)
        engine_on = partial(Engine, rules=self._rules, options=options, simulators_of=simulators_of, base=base)

        if ticket.upcoming:
            batch = self._batch(restarts=True)
            self._continuing = self._continuing or engine_on(batch)
            result = self._continuing.serve(ticket, policy)
        elif not (ticket.width or ticket.positions.scenarios.points.size) and nominal.vectorised:
            with closing(VectorBatch(nominal, task.spaces, task.horizon, self._pulse)) as batch:
                result = engine_on(batch).serve(ticket, policy)
        else:
            result = engine_on(self._batch(restarts=False)).serve(ticket, policy)
        return replace(result, notes=notes)

    def _simulators(
        self, nominal: Simulator, settings: Settings, slots: np.ndarray, points: np.ndarray
    ) -> Sequence[Simulator]:
        return self._family.each(points, settings) if points.size else [nominal] * len(slots)

    def _batch(self, restarts: bool) -> Batch:
        if restarts not in self._batches:
            if self.copies.alone:
                self.close()
            task = self._task
            count = self.copies.count
            self._batches[restarts] = open_slots(task.simulator, task.spaces, task.horizon, self._pulse, count)
        return self._batches[restarts]

    def close(self) -> None:
        """Closes its simulators. It can still serve tickets, for which it opens them again."""
        self._continuing = None
        while self._batches:
            self._batches.popitem()[1].close()

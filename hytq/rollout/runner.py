"""What every stage plays its episodes through, whether in this process or by the actors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hytq.policies.policy import Policy
from hytq.rollout.task import Player, Task
from hytq.rollout.tickets import PLAIN, Exploration, Options, Positions, Result, Ticket
from hytq.scenarios import Scenarios, Trials
from hytq.simulators.probes import cohort
from hytq.spaces import Spaces

ARRAY_EPISODES = 4096  # the most in one ticket, of a simulator that steps them as arrays

Order = Callable[[], Result]  # waits for the result of what was asked, once


class Runner(ABC):
    """Any number of orders may be out at once. A result does not depend on who served it, or in how many tickets."""

    def __init__(self, spaces: Spaces, in_arrays: bool) -> None:
        """`spaces` and `in_arrays` are as `Task` has them."""
        self._cohort = cohort(spaces)
        self._in_arrays = in_arrays

    def play(self, policy: Policy, scenarios: Scenarios, options: Options = PLAIN) -> Trials:
        """Plays whole episodes with no exploration, and returns them in the order of the scenarios."""
        return self.gather(self.start(policy, scenarios, options)).trials

    def start(
        self, policy: Policy, scenarios: Scenarios, options: Options = PLAIN, exploration: Exploration | None = None
    ) -> Order:
        """Orders whole episodes, and does not wait for them."""
        exploration = exploration or Exploration.of(len(scenarios))
        return self._order(policy, Ticket(Positions.at_start(scenarios), exploration, options))

    def issue(
        self,
        policy: Policy,
        positions: Positions,
        steps: int,
        exploration: Exploration,
        upcoming: Scenarios | None = None,
        gamma: float = 1.0,
    ) -> Order:
        """Orders rows to train on: up to `steps` steps of each slot. A regulator's are those of its wide problem.

        When its episode ends, a slot stops, or else restarts with its scenario of `upcoming`. Slots that restart need
        a stationary policy, and one regulator, if any, for as long as they are under way.
        """
        if (np.diff(positions.slots) <= 0).any():
            raise ValueError("the slots of an order must ascend")
        if upcoming and policy.horizon is not None:
            raise ValueError("slots that restart need a stationary policy")
        options = Options(steps=steps, gamma=gamma, rows=True, wide=policy.regulator is policy, trains=True)
        return self._order(policy, Ticket(positions, exploration, options, upcoming))

    def gather(self, order: Order) -> Result:
        return order()

    def _order(self, policy: Policy, whole: Ticket) -> Order:
        if whole.upcoming or not self._in_arrays:
            whole = replace(whole, width=min(self._cohort, int(np.ptp(whole.positions.slots)) + 1))
        return self._submit(policy, whole)

    def _fixed_groups(self, whole: Ticket) -> np.ndarray:
        """Returns the number of each slot's ticket, where the result depends on that: for a ticket with no width."""
        return np.arange(len(whole)) * math.ceil(len(whole) / ARRAY_EPISODES) // len(whole)

    @abstractmethod
    def _submit(self, policy: Policy, whole: Ticket) -> Order:
        """Has the ticket served, in one part or in several."""


class LocalRunner(Runner):
    """Plays in this process, at once. As a context manager, it closes its simulators at the end."""

    def __init__(self, task: Task) -> None:
        super().__init__(task.spaces, task.in_arrays)
        self.task = task
        self._player = Player(task)

    def _submit(self, policy: Policy, whole: Ticket) -> Order:
        tickets = [whole] if whole.width else whole.split(self._fixed_groups(whole))
        result = Result.concatenate([self._player.serve(ticket, policy) for ticket in tickets])
        return lambda: result

    def close(self) -> None:
        self._player.close()

    def __enter__(self) -> "LocalRunner":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

"""Playing whole policies through the actors."""

import itertools

import numpy as np

from hytq.policies.policy import Policy
from hytq.replay.dispatcher import Dispatcher, Result
from hytq.replay.messages import Ticket
from hytq.scenarios import Scenarios, Trials


class Runner:
    def __init__(self, dispatcher: Dispatcher, takes_arrays: bool) -> None:
        self.dispatcher = dispatcher
        self.orders = itertools.count()  # every order has a number of its own for its policy
        self._size = 1024 if takes_arrays else 16  # of a ticket, in episodes

    def play(self, policy: Policy, scenarios: Scenarios) -> Trials:
        """Plays a whole policy, with any controller and guard."""
        order = next(self.orders)
        firsts = range(0, len(scenarios.seeds), self._size)
        parts = [scenarios.take(slice(first, first + self._size)) for first in firsts]
        result = self._served([_ticket(order, number, part) for number, part in enumerate(parts)], policy)
        trials = Trials.begun(np.arange(len(scenarios)), scenarios, 0)
        trials.returns = result.returns
        for name in ("peaks", "steps_kept", "extremes"):
            setattr(trials, name, np.concatenate([commit[name] for commit in result.findings]))
        return trials

    def population(self, policy: Policy, members: int, share: int, scenarios: Scenarios) -> Result:
        """The same episodes for each of a policy's slots, of which a ticket has `share`."""
        order = next(self.orders)
        tickets = [
            _ticket(order, number, scenarios)._replace(members=(first, min(members, first + share)))
            for number, first in enumerate(range(0, members, share))
        ]
        return self._served(tickets, policy)

    def _served(self, tickets: list[Ticket], policy: Policy) -> Result:
        self.dispatcher.open()
        return self.dispatcher.gather(self.dispatcher.issue(tickets, policy))


def _ticket(order: int, number: int, scenarios: Scenarios) -> Ticket:
    points = tuple(scenarios.points.ravel().tolist())
    return Ticket(order, True, number, 0, len(scenarios.seeds), points, starts=tuple(scenarios.seeds.tolist()))

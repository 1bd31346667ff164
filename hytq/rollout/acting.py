"""A policy's actions in several slots at once, with their exploration."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hytq.policies.arrays import Mask, rows_of
from hytq.policies.moment import Moment
from hytq.policies.policy import Context, Policy
from hytq.randomness import Stream, normals, uniforms
from hytq.records import Index
from hytq.rollout.perturbed import with_uniform_actions
from hytq.rollout.tickets import Ticket
from hytq.scenarios import Trials

_DRAWN_AHEAD = 256  # steps of all the live slots together, since for few slots NumPy's calls are the whole cost


class Choice(NamedTuple):
    """Each array has a row for each live slot."""

    columns: np.ndarray  # on which it was made
    actions: np.ndarray
    uniform: np.ndarray  # whether exploration took a uniform action
    memory: np.ndarray
    status: np.ndarray | None  # of the policy's guard


class Acting:
    """Chooses the actions of one ticket's live slots. `trials` are the episodes of all its slots, as they go."""

    def __init__(self, policy: Policy, ticket: Ticket, trials: Trials) -> None:
        self._policy = policy
        self._ticket = ticket
        self._trials = trials
        self._propose = policy.proposer()
        self._explores = ticket.exploration.explores.any()
        self.follow(np.arange(len(ticket)))

    def follow(self, live: np.ndarray) -> None:
        """Called whenever an episode has ended, with the rows of the ticket that go on or have restarted."""
        positions = self._ticket.positions
        width = self._ticket.width
        self._live = live
        self._draws = self._drawn()
        self._filling: Index = slice(None)  # the live slot in each row of the policy's call
        self._places: Index = slice(None)  # the row of each live slot
        if width and (len(live) < width or positions.slots[0] % width):
            self._places = positions.slots[live] % width
            self._filling = np.zeros(width, int)
            self._filling[self._places] = np.arange(len(live))
        self._members = self._policy.for_members(positions.scenarios.members[live][self._filling])

    def choose(self, memory: np.ndarray, columns: np.ndarray, mask: Mask) -> Choice:
        """A policy with a horizon is played only in slots that do not restart, and which are thus all at one step."""
        policy = self._policy
        spaces = policy.spaces
        rows = self._filling
        h = int(self._trials.lengths[self._live[0]])
        draws = next(self._draws)
        uniform = draws.pop("uniform")
        uniform_actions = draws.pop("uniform_actions", None)
        dither = draws.pop("dither", None)
        if (proposal := self._propose(Moment(columns, h, mask, self._live))) is not None:
            draws["proposal"] = proposal

        given: dict = {name: values[rows] for name, values in draws.items()}
        context = Context(min(h, policy.horizon - 1) if policy.horizon else 0, **given)
        step = self._members.step(memory[rows], columns[rows], rows_of(mask, rows), context)
        actions = step.action[self._places]
        memory = step.memory[self._places]

        if dither is not None:
            actions = np.where(dither == 0, actions, spaces.from_unit(spaces.to_unit(actions) + dither))
        if uniform_actions is not None:
            actions = with_uniform_actions(spaces, actions, uniform, uniform_actions, mask)
        if self._explores:
            memory = policy.amended(memory, actions)
        return Choice(columns, actions, uniform, memory, rows_of(step.status, self._places))

    def _drawn(self) -> Iterator[dict[str, np.ndarray]]:
        """Yields the live slots' random numbers for each step: those for `Context`, and those of exploration."""
        live = self._live
        spaces = self._policy.spaces
        exploration = self._ticket.exploration
        exploration = exploration.take(live if self._explores else slice(0))
        seeds = self._trials.scenarios.seeds[live]
        ahead = np.arange(max(1, _DRAWN_AHEAD // len(live)))[:, None]
        while True:
            h = self._trials.lengths[live] + ahead
            draws = {"uniform": np.zeros(h.shape, bool)}
            if self._policy.samples:
                draws["per_episode"] = uniforms(Stream.MEMBER, seeds, 0 * h)[..., 0]
                draws["per_step"] = uniforms(Stream.SAMPLING, seeds, h)[..., 0]
            if np.count_nonzero(exploration.policy_noise) and spaces.continuous:
                normal = normals(Stream.POLICY_NOISE, seeds, h, spaces.action_size)
                draws["normal"] = normal * exploration.policy_noise[:, None]
            elif np.count_nonzero(exploration.policy_noise):
                draws["among_ties"] = uniforms(Stream.POLICY_NOISE, seeds, h)[..., 0] * exploration.policy_noise
            if np.count_nonzero(exploration.dither) and spaces.continuous:
                draws["dither"] = normals(Stream.DITHER, seeds, h, spaces.action_size) * exploration.dither[:, None]
            if np.count_nonzero(exploration.uniform):
                numbers = uniforms(Stream.EXPLORING, seeds, h // exploration.hold, 1 + spaces.action_size)
                draws["uniform"] = numbers[..., 0] < exploration.uniform
                draws["uniform_actions"] = numbers[..., 1:]
            for step in range(len(ahead)):
                yield {name: values[step] for name, values in draws.items()}

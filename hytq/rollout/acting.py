"""A policy's actions in several slots at once, with their exploration."""

from typing import NamedTuple

import numpy as np

from hytq.policies.arrays import Mask, rows_of
from hytq.policies.moment import moment
from hytq.policies.policy import Context, Policy
from hytq.randomness import Stream, normals, uniforms
from hytq.records import Index
from hytq.rollout.perturbed import with_uniform_actions
from hytq.rollout.tickets import Ticket
from hytq.scenarios import Trials


class Choice(NamedTuple):
    """Each array has a row for each live slot."""

    actions: np.ndarray
    uniform: np.ndarray  # whether exploration took a uniform action
    memory: np.ndarray
    status: np.ndarray | None  # of the policy's guard


class Acting:
    """Chooses the actions of one ticket's slots. Until `narrow` is called, all of them are live."""

    def __init__(self, policy: Policy, ticket: Ticket) -> None:
        self._policy = policy
        self._ticket = ticket
        self._spaces = policy.spaces
        self._propose = policy.proposer()
        self._samples = policy.samples
        exploration = ticket.exploration
        self._has_uniform = exploration.uniform.any()
        self._has_policy_noise = exploration.policy_noise.any()
        self._has_dither = exploration.dither.any() and self._spaces.continuous
        self.narrow(np.arange(len(ticket)))

    def narrow(self, live: np.ndarray) -> None:
        """From now on, acts in only these of the ticket's slots."""
        positions = self._ticket.positions
        self._live = live
        self._exploration = self._ticket.exploration.take(live) if self._explores else self._ticket.exploration
        self._filling: Index = slice(None)  # the live slot in each row of the policy's call
        self._places: Index = slice(None)  # the row of each live slot
        if width := self._ticket.width:
            self._places = positions.slots[live] % width
            self._filling = np.zeros(width, int)
            self._filling[self._places] = np.arange(len(live))
        self._members = self._policy.for_members(positions.scenarios.members[live][self._filling])

    @property
    def _explores(self) -> bool:
        return bool(self._has_uniform or self._has_policy_noise or self._has_dither)

    def choose(self, trials: Trials, memory: np.ndarray, columns: np.ndarray, mask: Mask) -> Choice:
        """`trials` are those of all the ticket's slots so far, and the other arguments those of the live ones."""
        spaces = self._spaces
        exploration = self._exploration
        seeds = trials.scenarios.seeds[self._live]
        h = trials.lengths[self._live]
        normal = None
        if spaces.continuous and (self._has_policy_noise or self._has_dither):
            normal = normals(Stream.POLICY_NOISE, seeds, h, spaces.action_size)

        context = self._context(seeds, h, normal, self._propose(moment(columns, int(h[0]), mask, self._live)))
        rows = self._filling
        step = self._members.step(memory[rows], columns[rows], rows_of(mask, rows), context)
        actions = step.action[self._places]
        memory = step.memory[self._places]

        uniform = np.zeros(len(seeds), bool)
        if self._has_dither and normal is not None:
            dithered = spaces.from_unit(spaces.to_unit(actions) + exploration.dither[:, None] * normal)
            actions = np.where(exploration.dither[:, None] > 0, dithered, actions)
        if self._has_uniform:
            draws = uniforms(Stream.EXPLORING, seeds, h // exploration.hold, 1 + spaces.action_size)
            uniform = draws[:, 0] < exploration.uniform
            actions = with_uniform_actions(spaces, actions, uniform, draws[:, 1:], mask)
        if self._explores:
            memory = self._policy.amended(memory, actions)
        return Choice(actions, uniform, memory, rows_of(step.status, self._places))

    def _context(self, seeds: np.ndarray, h: np.ndarray, normal: np.ndarray | None, proposal: Mask) -> Context:
        """Returns what the policy is given beside its observations. Slots that do not restart are all at one step."""
        horizon = self._policy.horizon
        arrays = {"proposal": proposal}
        if self._samples:
            arrays["per_episode"] = uniforms(Stream.MEMBER, seeds)[:, 0]
            arrays["per_step"] = uniforms(Stream.SAMPLING, seeds, h)[:, 0]
        if self._has_policy_noise and normal is not None:
            arrays["normal"] = normal * self._exploration.policy_noise[:, None]
        elif self._has_policy_noise:
            arrays["among_ties"] = uniforms(Stream.TIES, seeds, h)[:, 0] * self._exploration.policy_noise
        filled: dict = {name: rows_of(array, self._filling) for name, array in arrays.items()}
        return Context(min(int(h[0]), horizon - 1) if horizon else 0, **filled)

"""The one loop that plays episodes: it advances the slots of a ticket by up to n steps.

A whole episode is n = H with no restart. Slots that restart stay under way between tickets, so that each next few
steps can follow a newer policy. An engine that does not hold such a slot plays its episode again from the seed.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hytq.config.limits import NO_LIMITS, Limits
from hytq.policies.arrays import Mask, rows_of
from hytq.policies.policy import Policy
from hytq.policies.regulator import Regulator
from hytq.policies.scripted import no_actions
from hytq.randomness import next_seeds
from hytq.records import Index, Records, widened
from hytq.rollout.acting import Acting, Choice
from hytq.rollout.perturbed import Perturbed
from hytq.rollout.regulated import Regulated
from hytq.rollout.steps import Log, Means, Steps, check_step, masks_of, tally
from hytq.rollout.tickets import NEVER, PLAIN, Exploration, Options, Positions, Result, Ticket
from hytq.scenarios import RUINED, Scenarios, Trials
from hytq.simulators.batches import Batch
from hytq.simulators.make import Simulator, no_exit
from hytq.simulators.probes import cohort

# Given the numbers of some slots and their points: the simulator of each, or none to leave the batch's as they are.
SimulatorsOf = Callable[[np.ndarray, np.ndarray], Sequence[Simulator]]


@dataclass(frozen=True)
class Rules:
    """What is the same for every episode."""

    horizon: int
    limits: Limits = NO_LIMITS
    fail_reward: float = 0.0  # what a breakdown pays for each step left
    history: int = 1  # how many observations a row's learner remembers


@dataclass(eq=False)
class _Running(Records):
    """Episodes under way."""

    copies: np.ndarray  # the slot of the batch that plays each
    trials: Trials
    episodes: np.ndarray
    actions: np.ndarray  # as `Positions` has them
    perturbed: np.ndarray
    columns: np.ndarray
    mask: Mask
    memory: np.ndarray

    def positions(self) -> Positions:
        trials = self.trials
        actions = self.actions[:, : trials.lengths.max()]
        return Positions(trials.slots, trials.scenarios, trials.lengths, self.episodes, trials.explored, actions)

    def rows_at(self, positions: Positions) -> np.ndarray:
        """Returns the row of the episode that stands at each position, or −1."""
        trials = self.trials
        rows = np.full(len(positions), -1)
        alike = (
            (positions.slots[:, None] == trials.slots)
            & (positions.scenarios.seeds[:, None] == trials.scenarios.seeds)
            & (positions.lengths[:, None] == trials.lengths)
        )
        for place, row in np.argwhere(alike):
            length = trials.lengths[row]
            if not length or np.array_equal(positions.actions[place, :length], self.actions[row, :length]):
                rows[place] = row
        return rows


class Engine:
    """Serves tickets with the same options on one batch. With a `base`, policies play its wide problem."""

    def __init__(
        self, batch: Batch, rules: Rules, options: Options, simulators_of: SimulatorsOf, base: Regulator | None = None
    ) -> None:
        self._rules = rules
        self._simulators_of = simulators_of
        self._perturbed = Perturbed(batch, rules.horizon, rules.fail_reward, stored=options.rows)
        self._batch: Batch = Regulated(self._perturbed, base, rules.horizon) if base else self._perturbed
        self._held: _Running | None = None  # the most recently used come last
        self._log = Log(self._batch.spaces, rules.history)

    def serve(self, ticket: Ticket, policy: Policy) -> Result:
        """Plays as many slots at a time as the batch has, and as have rows of their own in the policy's call."""
        tiles = ticket.positions.slots // (ticket.width or NEVER)
        places = np.arange(len(ticket)) - tiles.searchsorted(tiles)  # within each tile of the ticket's width
        parts = ticket.split(np.cumsum(places % self._batch.capacity == 0))
        with no_exit(), np.errstate(all="ignore" if ticket.options.tolerant else None):
            return Result.concatenate([self._advance(part, policy) for part in parts])

    def _advance(self, ticket: Ticket, policy: Policy) -> Result:
        options = ticket.options
        upcoming = ticket.upcoming
        running, replay = self._resume(ticket, policy)
        running.trials.explored |= ticket.exploration.explores
        steps = options.steps or self._rules.horizon
        if upcoming:
            running.actions = widened(running.actions, running.trials.lengths.max() + steps)
        acting = Acting(policy, ticket, running.trials)
        means = Means(len(ticket))
        live = np.arange(len(ticket))
        rows: Index = slice(None)  # the same, in a form that is quicker while all are live
        log = []
        finished = []
        count = 0
        for _ in range(steps):
            columns = running.columns.take(live, axis=0)
            choice = acting.choose(running.memory[rows], columns, rows_of(running.mask, rows))
            step = self._step(running, rows, choice, ticket)
            count += len(live)
            means.add(rows, step.signals)
            if options.rows:
                log.append(step)
            if not np.count_nonzero(step.ended):
                continue
            if upcoming:
                over = live[step.ended]
                finished.append(running.trials.take(over))
                self._restart(running, over, ticket, upcoming, policy)
            else:
                live = rows = live[~step.ended]
                if not len(live):
                    break
            acting.follow(live)

        trials = replace(running.trials, info=means.by_name())
        if upcoming:
            self._held = _Running.concatenate([self._held, running]) if self._held else running
            trials = Trials.concatenate([trials.take(slice(0)), *finished])
            trials = trials.take(np.argsort(trials.slots, kind="stable"))
        transitions, signals = self._log.rows(replay, log, running.trials) if log else (None, {})
        return Result(trials, running.positions(), transitions, signals, count, sum(map(len, replay)))

    def _restart(
        self, running: _Running, over: np.ndarray, ticket: Ticket, upcoming: Scenarios, policy: Policy
    ) -> None:
        """Starts the upcoming episode in these rows. One after that would differ only in its seed."""
        positions = Positions.at_start(upcoming.take(over), running.trials.slots[over])
        positions.episodes = running.episodes[over] + 1
        positions.explored = ticket.exploration.explores[over]
        running.put(over, self._start(positions, running.copies[over], ticket.options, policy))
        upcoming.seeds[over] = next_seeds(upcoming.seeds[over])

    def _resume(self, ticket: Ticket, policy: Policy) -> tuple[_Running, list[Steps]]:
        """Returns the ticket's episodes at their positions, and the steps that were replayed to bring them there."""
        positions = ticket.positions
        if not (held := self._held):
            return self._replay(ticket, np.arange(len(ticket)), policy)
        rows = held.rows_at(positions)
        kept = held.take(rows[rows >= 0])
        others = held.take(~np.isin(held.trials.slots, positions.slots))
        if len(kept) == len(ticket):
            self._held = others
            return kept, []
        behind = ticket.take(rows < 0)
        free = np.setdiff1d(np.arange(self._batch.capacity), [*kept.copies, *others.copies])
        self._held = others.take(slice(max(0, len(behind) - len(free)), None))
        caught_up, replay = self._replay(behind, np.concatenate([free, others.copies])[: len(behind)], policy)
        running = _Running.concatenate([kept, caught_up])
        return running.take(np.argsort(running.trials.slots)), replay

    def _replay(self, ticket: Ticket, copies: np.ndarray, policy: Policy) -> tuple[_Running, list[Steps]]:
        """Starts each episode, and takes its actions so far. One that then ends, as it did not before, starts anew."""
        positions = ticket.positions
        ticket = replace(ticket, exploration=Exploration.of(len(ticket)))
        running = self._start(positions, copies, ticket.options, policy)
        lengths = positions.lengths.copy()
        running.actions = widened(running.actions, lengths.max())
        replay: list[Steps] = []
        while len(live := np.flatnonzero(lengths > len(replay))):
            actions = positions.actions[live, len(replay)]
            columns = running.columns[live]
            memory = policy.track(running.memory[live], columns, actions)
            choice = Choice(columns, actions, uniform=np.zeros(len(live), bool), memory=memory, status=None)
            replay.append(self._step(running, live, choice, ticket))
            if len(over := live[replay[-1].ended]):
                running.put(over, self._start(positions.take(over), copies[over], ticket.options, policy))
                lengths[over] = 0
        return running, replay

    def _start(self, positions: Positions, copies: np.ndarray, options: Options, policy: Policy) -> _Running:
        """Starts the episode of each position, in these slots of the batch."""
        scenarios = positions.scenarios
        simulators = self._simulators_of(positions.slots, scenarios.points)
        for copy, simulator in zip(copies.tolist(), simulators, strict=False):
            self._batch.simulators[copy] = simulator
        perturbed = scenarios.errors.perturbed
        if np.count_nonzero(perturbed):
            self._perturbed.prepare(scenarios.errors)
        columns = self._batch.reset(scenarios.seeds, copies)
        trials = Trials.begun(positions.slots, scenarios, len(self._rules.limits.ends))
        trials.explored |= positions.explored
        if options.extremes:
            trials.extremes = np.stack([columns, columns], axis=1).astype(float)
        if not options.tolerant:
            check_step(self._batch, copies, columns, trials.returns, trials.lengths)
        return _Running(
            copies,
            trials,
            positions.episodes,
            no_actions(self._batch.spaces, len(copies), 0),
            perturbed,
            columns,
            masks_of(self._batch, copies, trials.cut, trials.lengths),
            policy.blank_memory(len(copies)).astype(np.promote_types(columns.dtype, np.float32)),
        )

    def _step(self, running: _Running, live: Index, choice: Choice, ticket: Ticket) -> Steps:
        """Takes one step in each live slot, and brings `running` up to date."""
        batch = self._batch
        options = ticket.options
        limits = self._rules.limits
        trials = running.trials
        copies = running.copies[live]
        h = trials.lengths[live].copy()
        columns, rewards, terminated, truncated = batch.step(copies, choice.actions)
        if options.tolerant:
            ruined = ~np.isfinite(rewards + columns.sum(axis=1))
            rewards = np.where(ruined, RUINED, rewards)
            truncated = truncated | ruined
        else:
            check_step(batch, copies, columns, rewards, h)

        lengths = h + 1
        last = lengths == self._rules.horizon
        if ticket.upcoming:
            running.actions[np.arange(len(running))[live], h] = choice.actions
            terminated = terminated & ~last  # for a Q that serves every step, a time limit is no termination
        elif options.steps:
            last |= lengths == options.steps
        whole = terminated | truncated | last
        ended = whole | (lengths >= ticket.exploration.cut[live])
        trials.cut[live] = ended != whole

        signals = batch.signals(copies) if options.info or limits else {}
        extras = {}
        if limits:
            extras["excess"] = limits.excess(signals, self._perturbed.true_columns)
        if running.mask is not None:
            extras["mask"] = running.mask[live].copy()
            running.mask[live] = masks_of(batch, copies, ended, lengths)
            extras["next_mask"] = running.mask[live].copy()
        if options.rows and trials.scenarios.points.size:
            extras["parameters"] = trials.scenarios.points[live].copy()
        if options.trains:
            extras |= {"explored": choice.uniform, "perturbed": running.perturbed[live].copy()}
        outcome = rewards, columns, terminated, ended
        step = Steps(trials.slots[live], h, choice.columns, choice.actions, *outcome, extras, {})
        if options.info:
            step.signals = signals

        tally(trials, live, step, options.gamma, batch.successes(copies), choice.status)
        running.columns[live] = columns
        running.memory[live] = choice.memory
        return step


def play_on(
    batch: Batch,
    policy: Policy,
    scenarios: Scenarios,
    horizon: int,
    options: Options = PLAIN,
    exploration: Exploration | None = None,
    simulators: Sequence[Simulator] = (),
    limits: Limits = NO_LIMITS,
    fail_reward: float = 0.0,
) -> Result:
    """Plays whole episodes on a batch that the caller holds, as many at a time as it has slots.

    `simulators` has one for each episode, or is empty where all are the batch's own.
    """
    count = len(scenarios)
    width = min(count, cohort(batch.spaces)) if batch.capacity <= cohort(batch.spaces) else None
    ticket = Ticket(Positions.at_start(scenarios), exploration or Exploration.of(count), options, None, width)

    def simulators_of(slots: np.ndarray, points: np.ndarray) -> Sequence[Simulator]:
        return simulators[slots[0] : slots[-1] + 1]

    return Engine(batch, Rules(horizon, limits, fail_reward), options, simulators_of).serve(ticket, policy)

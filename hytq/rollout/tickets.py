"""What the engine is asked to do, and what it gives back. Both are plain values, which can cross the network."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from hytq.files import Arrays, Json, nested, under
from hytq.records import Index, Records, joined
from hytq.scenarios import Scenarios, Trials
from hytq.transitions import Transitions

NEVER = 2**31  # as the length at which an episode is cut


@dataclass(frozen=True)
class Options:
    """How episodes are played, and what is kept of them beside their `Trials`."""

    settings: Mapping[str, object] = field(default_factory=dict)  # as --vary names them; they override a family's point
    steps: int | None = None  # the most that a slot takes, which is by default the horizon
    gamma: float = 1.0  # of the discounted returns
    rows: bool = False
    info: bool = False
    extremes: bool = False
    tolerant: bool = False  # whether an episode that stops being finite is only `RUINED`, and no error
    wide: bool = False  # whether a regulator's exploration and rows are those of its wide problem
    trains: bool = False  # whether the rows are for the online tables


PLAIN = Options()


@dataclass(eq=False)
class Exploration(Records):
    """How each slot departs from the policy. Its rows record the action that results."""

    uniform: np.ndarray  # the chance of a uniform action
    hold: np.ndarray  # the steps for which that choice, and the uniform action, are held
    policy_noise: np.ndarray  # 1 for a soft actor's own noise, or for a greedy policy's draw among its best actions
    dither: np.ndarray  # the deviation of normal noise that is added to continuous actions, in half ranges
    cut: np.ndarray  # the length at which an episode is truncated

    @classmethod
    def of(
        cls,
        count: int,
        uniform: ArrayLike = 0,
        hold: ArrayLike = 1,
        policy_noise: ArrayLike = 0,
        dither: ArrayLike = 0,
        cut: ArrayLike = NEVER,
    ) -> "Exploration":
        """Each value is one number, or one for each of `count` slots. By default no slot explores."""
        return cls(
            np.full(count, uniform, float),
            np.full(count, hold, int),
            np.full(count, policy_noise, np.float32),
            np.full(count, dither, np.float32),
            np.full(count, cut, int),
        )

    @property
    def explores(self) -> np.ndarray:
        return self.uniform + self.policy_noise + self.dither > 0


@dataclass(eq=False)
class Positions(Records):
    """How far each slot has come, which is all that any actor needs to play its episode up to there again."""

    slots: np.ndarray  # their numbers, which ascend
    scenarios: Scenarios
    lengths: np.ndarray  # of the episodes so far
    episodes: np.ndarray  # how many each slot has ended
    explored: np.ndarray  # as `Trials` has it
    actions: np.ndarray  # stored actions, [slots, steps, ...], with zeros past each length

    @classmethod
    def at_start(cls, scenarios: Scenarios, slots: np.ndarray | None = None) -> "Positions":
        count = len(scenarios)
        slots = np.arange(count) if slots is None else slots
        zeros = np.zeros(count, int)
        return cls(slots, scenarios, zeros, zeros.copy(), zeros > 0, np.zeros((count, 0)))


@dataclass(frozen=True)
class Ticket:
    """Asks to advance some slots by up to `options.steps` steps. Whoever serves it gets the same result."""

    positions: Positions
    exploration: Exploration
    options: Options
    upcoming: Scenarios | None = None  # with which each slot restarts when its episode ends; or none, and it stops
    # The last bits of a matrix product depend on its shape and on the row. So that they do not depend on how slots are
    # shared out, the policy is always called on this many rows, with slot i in row i % width. A ticket whose slots
    # are never shared out in another way needs no width.
    width: int | None = None

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: Index) -> "Ticket":
        upcoming = self.upcoming and self.upcoming.take(rows)
        return Ticket(self.positions.take(rows), self.exploration.take(rows), self.options, upcoming, self.width)

    def split(self, groups: np.ndarray) -> list["Ticket"]:
        """Returns a ticket for each number in `groups`, which has one for each slot."""
        return [self.take(groups == group) for group in np.unique(groups)]

    def packed(self) -> tuple[Json, Arrays]:
        arrays = nested("positions", self.positions.arrays()) | nested("exploration", self.exploration.arrays())
        if self.upcoming:
            arrays |= nested("upcoming", self.upcoming.arrays())
        return {"options": asdict(self.options), "width": self.width}, arrays

    @classmethod
    def unpacked(cls, content: Json, arrays: Arrays) -> "Ticket":
        upcoming = under("upcoming", arrays)
        return cls(
            Positions.from_arrays(under("positions", arrays)),
            Exploration.from_arrays(under("exploration", arrays)),
            Options(**content["options"]),
            Scenarios.from_arrays(upcoming) if upcoming else None,
            content["width"],
        )


@dataclass(frozen=True)
class Result:
    """What some tickets gave, slot after slot."""

    trials: Trials  # the episodes that ended
    positions: Positions  # from which slots that restart can go on
    rows: Transitions | None  # if they were asked for
    signals: Arrays  # the numbers in `info` for each row, if both were asked for
    steps: int
    replayed: int = 0  # steps that only brought a slot back to its position
    notes: Sequence[str] = ()  # for the user
    seconds: float = 0.0  # from the order to its last result
    simulator_seconds: float = 0.0  # of the busiest actor

    @property
    def recorded(self) -> Transitions:
        if self.rows is None:
            raise ValueError("these episodes were not recorded")
        return self.rows

    @classmethod
    def concatenate(cls, parts: Sequence["Result"]) -> "Result":
        rows = [part.rows for part in parts if part.rows is not None]
        return cls(
            Trials.concatenate([part.trials for part in parts]),
            Positions.concatenate([part.positions for part in parts]),
            Transitions.concatenate(rows) if rows else None,
            joined([part.signals for part in parts], [*map(len, rows)]) if rows else {},
            sum(part.steps for part in parts),
            sum(part.replayed for part in parts),
            [*dict.fromkeys(note for part in parts for note in part.notes)],
            max(part.seconds for part in parts),
            max(part.simulator_seconds for part in parts),
        )

    def packed(self) -> tuple[Json, Arrays]:
        arrays = nested("trials", self.trials.arrays()) | nested("positions", self.positions.arrays())
        arrays |= nested("signals", self.signals)
        if self.rows is not None:
            arrays |= nested("rows", self.rows.arrays())
        return {"steps": self.steps, "replayed": self.replayed, "notes": self.notes}, arrays

    @classmethod
    def unpacked(cls, content: Json, arrays: Arrays) -> "Result":
        rows = under("rows", arrays)
        return cls(
            Trials.from_arrays(under("trials", arrays)),
            Positions.from_arrays(under("positions", arrays)),
            Transitions.from_arrays(rows) if rows else None,
            under("signals", arrays),
            content["steps"],
            content["replayed"],
            content["notes"],
        )

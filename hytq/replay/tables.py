"""The tables of a run's Reverb server."""

import reverb

from hytq.config.plan import HytqPlan

RUN = "run"  # one message: what an actor needs to join, and whether the run has ended
TICKETS = "tickets"  # a queue from the learner to any actor
COMMITS = "commits"  # a queue from the actors to the learner: commits, heartbeats and failures
SEATS = "seats"  # a queue of numbers. The actor that takes one serves that seat's own queue, and so keeps its slots

POLICIES = 8  # tables, so that tickets of this many policies can be served at once
FEW_STEPS = 32  # an item costs about 0.2 ms whatever it holds, so an item a step suits only short episodes
_UNLIMITED = 2**31 - 1  # a full table evicts without a word


def policy_table(number: int) -> str:
    return f"policy-{number % POLICIES}"


def seat_table(seat: int) -> str:
    return f"seat/{seat}"


def step_tables(plan: HytqPlan) -> int:
    """Returns the number of offline tables, and of online ones. Many steps that share their data share a table."""
    return 1 if plan.share_steps and plan.horizon > FEW_STEPS else plan.horizon


def step_table(source: str, h: int) -> str:
    """`source` is "offline" or "online"."""
    return f"{source}/{h}"


def make_tables(count: int, seats: int) -> list[reverb.Table]:
    def table(name: str, size: int) -> reverb.Table:
        # Sampling takes the lowest priority, so raising each item's as it is read goes through a whole table.
        return reverb.Table(
            name, reverb.selectors.MinHeap(), reverb.selectors.Fifo(), size, reverb.rate_limiters.MinSize(1)
        )

    steps = [table(step_table(source, h), _UNLIMITED) for source in ("offline", "online") for h in range(count)]
    queues = [
        reverb.Table.queue(name, _UNLIMITED) for name in (TICKETS, COMMITS, SEATS, *map(seat_table, range(seats)))
    ]
    return [table(RUN, 1), *(table(policy_table(slot), 1) for slot in range(POLICIES)), *queues, *steps]


def serve(count: int, port: int, seats: int = 0) -> reverb.Server:
    return reverb.Server(make_tables(count, seats), port)

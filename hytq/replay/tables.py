"""The tables of a run's Reverb server."""

import reverb

RUN = "run"  # one slot: what an actor needs to join, and whether the run has ended
POLICY = "policy"  # one slot: the current iterate
TICKETS = "tickets"  # a queue from the learner to any actor
COMMITS = "commits"  # a queue from the actors to the learner: commits, heartbeats and failures

_UNLIMITED = 2**31 - 1  # a full table evicts without a word


def step_table(source: str, h: int) -> str:
    """`source` is "offline" or "online"."""
    return f"{source}/{h}"


def make_tables(horizon: int) -> list[reverb.Table]:
    def table(name: str, size: int) -> reverb.Table:
        # Sampling takes the lowest priority, so raising each item's as it is read goes through a whole table.
        return reverb.Table(
            name, reverb.selectors.MinHeap(), reverb.selectors.Fifo(), size, reverb.rate_limiters.MinSize(1)
        )

    steps = [table(step_table(source, h), _UNLIMITED) for source in ("offline", "online") for h in range(horizon)]
    queues = [reverb.Table.queue(name, _UNLIMITED) for name in (TICKETS, COMMITS)]
    return [table(RUN, 1), table(POLICY, 1), *queues, *steps]


def serve(horizon: int, port: int) -> reverb.Server:
    return reverb.Server(make_tables(horizon), port)

"""Exploring a noisy table by upper confidence bounds. A greedy actor never retries an action that began unluckily."""

from dataclasses import replace

import numpy as np

from hytq.learner.buffer import ReplayBuffer
from hytq.policies.discrete import GreedyPolicy


def optimistic(policy: GreedyPolicy, buffer: ReplayBuffer, deviation: float) -> GreedyPolicy:
    """Returns the policy that is greedy in Q plus its standard error, σ/√n, where σ is the `deviation` of one target.

    An action that was never tried counts as its state's best.
    """
    spaces = policy.spaces
    table = policy.q.weights["table"]
    counts = np.zeros(table.shape[1:])
    for rows in filter(len, (buffer.log, buffer.online)):
        np.add.at(counts, (spaces.states(rows.observations), rows.actions), 1)
    values = np.where(counts > 0, table, table.max(axis=2, keepdims=True))
    return replace(
        policy, q=replace(policy.q, weights={"table": values + deviation / np.sqrt(np.maximum(counts, 0.5))})
    )

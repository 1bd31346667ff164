"""What an iteration of HyTQ gives, in either form; and the policy from which the first one starts."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hytq.config.settings import Robustness
from hytq.files import Arrays
from hytq.learner.building import improving
from hytq.learner.fitting.cache import Cache
from hytq.learner.fitting.function_class import FunctionClass
from hytq.policies.policy import Policy
from hytq.spaces import Spaces
from hytq.values import ValueRange


@dataclass(frozen=True)
class Improvement:
    policy: Policy
    state: Arrays
    scalars: dict[str, float]
    by_step: dict[str, dict[int, float]]


def zero_policy(spaces: Spaces, functions: FunctionClass, horizon: int | None) -> Policy:
    """π_0, which is greedy for Q = 0."""
    backup = improving(functions, Robustness("none", 0, 1 / 2))
    zero = backup.functions_of(backup.vectors(backup.zero(np.random.default_rng(0))), np.zeros(1, np.int64))
    return backup.policy(spaces, ValueRange(1 / 2, horizon, 0, 0, 0), zero)


def start_value(policy: Any, cache: Cache) -> dict[str, float]:
    columns, mask = cache.starts()
    return {"value/robust": float(policy.value(columns, 0, mask).mean())} if len(columns) else {}

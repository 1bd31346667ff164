"""A policy as JSON and arrays, which is how it is stored and sent."""

from collections.abc import Callable
from dataclasses import fields

import numpy as np

from hytq.files import Arrays, Json, nested, under
from hytq.policies.composite import Composite, MixturePolicy
from hytq.policies.continuous import ActorPolicy
from hytq.policies.discrete import GreedyPolicy, StochasticPolicy
from hytq.policies.functions import Function
from hytq.policies.guarded import Guarded
from hytq.policies.memory import Remembering
from hytq.policies.policy import Policy
from hytq.policies.regulator import Regulator
from hytq.policies.scripted import OpenLoop, Population
from hytq.spaces import Spaces

_KINDS: dict[str, type[Policy]] = {
    "greedy": GreedyPolicy,
    "stochastic": StochasticPolicy,
    "mixture": MixturePolicy,
    "actor": ActorPolicy,
    "remembering": Remembering,
    "regulator": Regulator,
    "guarded": Guarded,
    "population": Population,
    "open loop": OpenLoop,
}


def pack(policy: Policy) -> tuple[Json, Arrays]:
    kind = next(name for name, cls in _KINDS.items() if isinstance(policy, cls))
    metadata: Json = {"kind": kind, "spaces": policy.spaces.to_json(), "horizon": policy.horizon}
    arrays: Arrays = {}
    for field in fields(policy):
        name = field.name
        value = getattr(policy, name)
        if isinstance(value, Function):
            metadata.setdefault("models", {})[name] = value.model
            arrays |= nested(name, value.arrays())
        elif isinstance(value, np.ndarray):
            arrays[name] = value
        elif isinstance(value, int | float | str | list):
            metadata[name] = value
    members = policy.members if isinstance(policy, Composite) else ()
    for index, member in enumerate(members):
        member_metadata, member_arrays = pack(member)
        metadata.setdefault("members", []).append(member_metadata)
        arrays |= nested(str(index), member_arrays)
    return metadata, arrays


def unpack(
    metadata: Json, arrays: Arrays, locate: Callable[[str], str], controller: Callable[[str], str] = str
) -> Policy:
    """Undoes `pack`. `locate` and `controller` turn a model's and a controller's stored name into this machine's."""
    parts: Json = metadata | {name: array for name, array in arrays.items() if "/" not in name}
    for role, model in parts.pop("models", {}).items():
        parts[role] = Function.from_arrays(locate(model), under(role, arrays))
    if parts.get("controller"):
        parts["controller"] = controller(parts["controller"])
    if "members" in parts:
        parts["members"] = tuple(
            unpack(member, under(str(index), arrays), locate, controller)
            for index, member in enumerate(parts["members"])
        )
    parts["spaces"] = Spaces.from_json(parts["spaces"])
    return _KINDS[parts.pop("kind")](**parts)

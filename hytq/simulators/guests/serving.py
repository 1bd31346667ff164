"""The guest's side: it holds simulators by number, and answers each list of calls with a list of results."""

import os
import sys
import traceback
from typing import Any

from hytq.errors import InputError, RunError, describe
from hytq.processes import die_with_parent
from hytq.simulators.guests import wire
from hytq.simulators.make import offered_mask

_held: dict[int, Any] = {}


def main(parent: int, requests: int, answers: int) -> None:
    die_with_parent(parent)
    sys.path.append(os.getcwd())  # for --env module:Id
    with open(requests, "rb") as asked, open(answers, "wb") as answered:
        while asked.peek(1):
            try:
                wire.send(answered, [None, [_call(*call) for call in wire.receive(asked)]])
            except (Exception, SystemExit) as error:
                if not (ours := isinstance(error, InputError | RunError)):
                    traceback.print_exc()
                wire.send(answered, [wire.named(type(error) if ours else RunError), describe(error)])


def _call(name: str, number: int | None, *arguments: Any) -> Any:
    if name == "make":
        env = _held[number or 0] = wire.found(arguments[0])(*arguments[1:])
        return env.observation_space, env.action_space, env.metadata
    if name == "close":
        return _held.pop(number or 0).close()
    if number is None:
        return wire.found(name)(*arguments)
    env = _held[number]
    if name not in ("reset", "step", "render"):
        return wire.found(name)(env, *arguments)
    if name == "render":
        return env.render()
    *result, info = env.step(*arguments) if name == "step" else env.reset(seed=arguments[0])
    mask = None if hasattr(env, "num_envs") else offered_mask(env, info)
    return *result, info if mask is None else {**info, "action_mask": mask}

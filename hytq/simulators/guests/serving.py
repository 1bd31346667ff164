"""The guest's side: it holds simulators by number, and answers each list of calls with a list of results."""

import os
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection

import gymnasium
from gymnasium.vector import VectorEnv

from hytq.errors import InputError, RunError, describe
from hytq.processes import serve
from hytq.simulators.guests import wire
from hytq.simulators.masks import offered_mask

Call = tuple  # one of hytq's functions, followed by its arguments

DESCRIPTOR = 3  # of the guest's connection to its host
_held: dict[int, gymnasium.Env] = {}


@dataclass(frozen=True)
class Handle:
    """Among the arguments of a call, it stands for a simulator that the guest holds."""

    number: int


def main(parent: int) -> None:
    sys.path.append(os.getcwd())  # for --env module:Id
    os.set_inheritable(DESCRIPTOR, False)
    serve(run_calls, Connection(DESCRIPTOR), wire, parent)


def run_calls(calls: Sequence[Call]) -> list:
    try:
        return [_call(*call) for call in calls]
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        raise RunError(describe(error)) from error


def _call(function: Callable, *arguments: object) -> object:
    return function(*(_held[value.number] if isinstance(value, Handle) else value for value in arguments))


def hold(number: int, maker: Callable[..., gymnasium.Env], *arguments: object) -> tuple:
    env = _held[number] = maker(*arguments)
    return env.observation_space, env.action_space, env.metadata


def release(number: int) -> None:
    if number in _held:
        _held.pop(number).close()


def reset(env: gymnasium.Env, seed: int | None) -> tuple:
    return _with_mask(env, env.reset(seed=seed))


def step(env: gymnasium.Env, action: object) -> tuple:
    return _with_mask(env, env.step(action))


def render(env: gymnasium.Env) -> object:
    return env.render()


def _with_mask(env: gymnasium.Env, result: tuple) -> tuple:
    """The result with any mask in its info, which saves the host an exchange."""
    *values, info = result
    mask = None if isinstance(env, VectorEnv) else offered_mask(env, info)
    return result if mask is None else (*values, {**info, "action_mask": mask})

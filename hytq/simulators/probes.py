"""Short trials of a simulator under random actions: how many copies to run, and whether it is random."""

import itertools
import random
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from hytq import user_code
from hytq.errors import describe
from hytq.simulators.make import Simulator, no_exit, reseed
from hytq.simulators.separate import SeparateBatch, SignOfLife
from hytq.spaces import Spaces

MEMORY = 512 << 20  # bytes for the copies of one actor
CALLS, SECONDS = 40, 0.25  # of one trial, whichever ends first
_ONE_COPY = "so a process runs one copy at a time"


@dataclass(frozen=True)
class Copies:
    count: int
    alone: bool  # whether a process must never have two instances
    notes: list[str]


_MEASURED: dict[tuple, tuple[Any, Copies]] = {}  # with the simulator's maker, so that its id is not reused


def cohort(spaces: Spaces) -> int:
    """How many episodes share their random numbers and each call of the policy, however many copies run them."""
    return min(64, max(4, 2**15 // spaces.num_inputs))


def copies_of(
    simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife = lambda: None, other: Simulator | None = None
) -> Copies:
    """Measured once in a process. `other` is a variant that will run beside it."""
    maker: Any = simulator.env
    if isinstance(maker, str) and not simulator.python:
        maker = user_code.load(maker) if user_code.is_reference(maker) else gymnasium.registry.get(maker, maker)
    key = (
        maker if isinstance(maker, str) else id(maker),
        simulator.python,
        repr(simulator.args),
        simulator.copies,
        other is None,
    )
    if key not in _MEASURED:
        if (plant := simulator.plant) and not plant.native:
            copies = Copies(cohort(spaces), False, [])
        elif other is None and simulator.vectorised:
            notes = [f"--copies does nothing: {simulator.name} has a vector form, which runs all of a ticket at once"]
            copies = Copies(cohort(spaces), False, notes if simulator.copies else [])
        else:
            first, second = (SeparateBatch(one, spaces, horizon, pulse) for one in (simulator, other or simulator))
            with no_exit(), _global_generators_kept(), closing(first), closing(second):
                copies = _measure(simulator, first, second, pulse)
        _MEASURED[key] = maker, copies
    return _MEASURED[key][1]


def _measure(simulator: Simulator, first: SeparateBatch, second: SeparateBatch, pulse: SignOfLife) -> Copies:
    """Copies are independent if one repeats itself exactly while another plays between its steps."""
    name, given, most = simulator.name, simulator.copies, cohort(first.spaces)
    if given == 1:
        return Copies(1, True, [])
    for prepare in (lambda call: None, _seed_global_generators):
        alone = _timed(_playing(first, 0, prepare))
        if repeats := alone == list(itertools.islice(_playing(first, 0, prepare), len(alone))):
            break
    if not repeats:
        note = f"{name} does not repeat an episode from its seed, which hides whether its copies share state"
        if given:
            return Copies(min(given, most), False, [f"{note}: --copies {given} is taken on trust"])
        return Copies(1, True, [f"{note}, {_ONE_COPY}; if they share none, give --copies N"])
    before = _resident()
    try:
        pairs = zip(alone, _playing(first, 0, prepare), _playing(second, 1, lambda call: None), strict=False)
        shared = not all(expected == found for expected, found, _ in pairs)
        reason = "share state (a module's globals, or a library's)"
    except Exception as error:
        pulse()  # which raises again, if the error was its own
        shared, reason = True, f"cannot run side by side ({describe(error)})"
    if shared:
        return Copies(1, True, [f"copies of {name} {reason}, {_ONE_COPY}"])
    if given:
        return Copies(min(given, most), False, [f"--copies {given} is cut to the most, {most}"] if given > most else [])
    size = max(_resident() - before, 1)
    count = min(max(MEMORY // size, 1), most)
    note = f"a copy of {name} takes {size / 2**20:,.0f} MB, so a process runs at most {count}; --copies sets that"
    return Copies(count, False, [note] if size > MEMORY // 16 else [])


def deterministic(simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife) -> bool:
    """Whether the same starts and actions give the same steps, under other random numbers."""
    if plant := simulator.plant:
        load_steps = any(disturbance.hold for disturbance in plant.file.disturbances.values())
        return not (load_steps or any(sensor.noise or sensor.hold for sensor in plant.file.measured.values()))
    with closing(SeparateBatch(simulator, spaces, horizon, pulse)) as batch:

        def reseeding(call: int) -> None:
            if batch.envs:  # a reset seeds it again, so the starts stay
                reseed(batch.envs[0], call)

        plain = list(itertools.islice(_playing(batch, 0, lambda call: None), 100))
        return all(expected == found for expected, found in zip(plain, _playing(batch, 0, reseeding), strict=False))


def _playing(batch: SeparateBatch, seed: int, prepare: Callable[[int], None]) -> Iterator[bytes]:
    """What each call to one instance gives, episode after episode. `prepare` is called before each."""
    rng, spaces, only, left = np.random.default_rng(seed), batch.spaces, np.zeros(1, int), 0
    for call in itertools.count():
        prepare(call)
        if not left:
            left = batch.horizon
            yield batch.reset(rng.integers(2**31, size=1)).tobytes()
            continue
        draws = rng.random((1, spaces.action_size) if spaces.continuous else 1)
        outcome = batch.step(
            only, spaces.uniform_actions(draws, _allowed(batch.masks(only)) if spaces.masked else None)
        )
        left = 0 if outcome[2][0] or outcome[3][0] else left - 1
        yield b"".join(field.tobytes() for field in outcome)


def _allowed(mask: np.ndarray) -> np.ndarray:
    """A mask that allows nothing is for the rollout loop to report."""
    return mask | ~mask.any()


def _timed(calls: Iterator[bytes]) -> list[bytes]:
    found = [next(calls)]  # this one builds the simulator
    deadline = time.monotonic() + SECONDS
    while len(found) < 4 or (len(found) < CALLS and time.monotonic() < deadline):
        found.append(next(calls))
    return found


def _seed_global_generators(call: int) -> None:
    """Copies that take their random numbers from these share nothing that matters."""
    np.random.seed(call)
    random.seed(call)


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    states = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(states[0])
        random.setstate(states[1])


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

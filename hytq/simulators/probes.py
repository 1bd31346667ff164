"""Short trials of a simulator under random actions: how many copies to run, and whether it is random."""

import itertools
import random
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium
import numpy as np

from hytq import user_code
from hytq.errors import describe
from hytq.simulators.make import Simulator, no_exit, reseed
from hytq.simulators.separate import SeparateBatch, SignOfLife
from hytq.spaces import Spaces

MEMORY = 512 << 20  # bytes for the copies of one actor
CALLS = 40  # of one trial, unless its time is up first
SECONDS = 0.25
_ONE_COPY = "so a process runs one copy at a time"


@dataclass(frozen=True)
class Copies:
    count: int
    alone: bool = False  # whether a process must never have two instances
    notes: list[str] = field(default_factory=list)


_Prepare = Callable[[int], None]  # called with the number of each call to a simulator, before it
_measured: dict[tuple, tuple[object, Copies]] = {}  # each with its simulator's maker, so that its id is not reused


def cohort(spaces: Spaces) -> int:
    """Returns how many episodes share their random numbers and each call of the policy, whatever the copies."""
    return min(64, max(4, 2**15 // spaces.num_inputs))


def copies_of(
    simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife = lambda: None, other: Simulator | None = None
) -> Copies:
    """Returns how many copies a process may run, measured once. `other` is a variant that will run beside it."""
    maker: object = simulator.env
    if isinstance(maker, str) and not simulator.python:
        maker = user_code.load(maker) if user_code.is_reference(maker) else gymnasium.registry.get(maker, maker)
    identity = maker if isinstance(maker, str) else id(maker)
    key = identity, simulator.python, repr(simulator.args), simulator.copies, other is None
    if key not in _measured:
        if simulator.plant and not simulator.plant.native:
            copies = Copies(cohort(spaces))
        elif other is None and simulator.vectorised:
            note = f"--copies does nothing: {simulator.name} has a vector form, which runs all of a ticket at once"
            copies = Copies(cohort(spaces), notes=[note] if simulator.copies else [])
        else:
            first = SeparateBatch(simulator, spaces, horizon, pulse)
            second = SeparateBatch(other or simulator, spaces, horizon, pulse)
            with no_exit(), _global_generators_kept(), closing(first), closing(second):
                copies = _measure(simulator, first, second, pulse)
        _measured[key] = maker, copies
    return _measured[key][1]


def _measure(simulator: Simulator, first: SeparateBatch, second: SeparateBatch, pulse: SignOfLife) -> Copies:
    """Tests that copies are independent: one must repeat itself exactly while another plays between its steps."""
    name = simulator.name
    given = simulator.copies
    most = cohort(first.spaces)
    if given == 1:
        return Copies(1, alone=True)
    for prepare in (None, _seed_global_generators):
        expected = _first_calls(_playing(first, 0, prepare))
        if _repeats(expected, _playing(first, 0, prepare)):
            break
    else:
        note = f"{name} does not repeat an episode from its seed, which hides whether its copies share state"
        if given:
            return Copies(min(given, most), notes=[f"{note}: --copies {given} is taken on trust"])
        return Copies(1, True, [f"{note}, {_ONE_COPY}; if they share none, give --copies N"])
    memory_before = _resident_bytes()
    try:
        in_turns = zip(_playing(first, 0, prepare), _playing(second, 1), strict=True)
        if not _repeats(expected, (of_first for of_first, _ in in_turns)):
            return Copies(1, True, [f"copies of {name} share state (a module's globals, or a library's), {_ONE_COPY}"])
    except Exception as error:
        pulse()  # which raises again, if the error was its own
        return Copies(1, True, [f"copies of {name} cannot run side by side ({describe(error)}), {_ONE_COPY}"])
    if given:
        return Copies(min(given, most), notes=[f"--copies {given} is cut to the most, {most}"] if given > most else [])
    size = max(_resident_bytes() - memory_before, 1)
    count = min(max(MEMORY // size, 1), most)
    note = f"a copy of {name} takes {size / 2**20:,.0f} MB, so a process runs at most {count}; --copies sets that"
    return Copies(count, notes=[note] if size > MEMORY // 16 else [])


def deterministic(simulator: Simulator, spaces: Spaces, horizon: int, pulse: SignOfLife = lambda: None) -> bool:
    """Returns whether the same starts and actions give the same steps, under other random numbers."""
    if plant := simulator.plant:
        load_steps = any(disturbance.hold for disturbance in plant.file.disturbances.values())
        return not (load_steps or any(sensor.noise or sensor.hold for sensor in plant.file.measured.values()))
    with closing(SeparateBatch(simulator, spaces, horizon, pulse)) as batch:

        def reseeding(call: int) -> None:
            reseed(batch.envs[0], call)  # a reset seeds it again, so the starts stay

        expected = list(itertools.islice(_playing(batch, 0), 100))
        return _repeats(expected, _playing(batch, 0, reseeding))


def _repeats(expected: list[bytes], calls: Iterator[bytes]) -> bool:
    return all(result == next(calls) for result in expected)


def _playing(batch: SeparateBatch, seed: int, prepare: _Prepare | None = None) -> Iterator[bytes]:
    """Yields what each call to one instance gives under random actions, episode after episode."""
    rng = np.random.default_rng(seed)
    spaces = batch.spaces
    slot = np.zeros(1, int)
    steps_left = 0
    for call in itertools.count():
        if prepare:
            prepare(call)
        if not steps_left:
            steps_left = batch.horizon
            yield batch.reset(rng.integers(2**31, size=1)).tobytes()
            continue
        draws = rng.random((1, spaces.action_size) if spaces.continuous else 1)
        mask = _allowed(batch.masks(slot)) if spaces.masked else None
        outcome = batch.step(slot, spaces.uniform_actions(draws, mask))
        *_, terminated, truncated = outcome
        steps_left = 0 if terminated[0] or truncated[0] else steps_left - 1
        yield b"".join(array.tobytes() for array in outcome)


def _allowed(mask: np.ndarray) -> np.ndarray:
    """A mask that allows nothing is for the rollout loop to report."""
    return mask | ~mask.any()


def _first_calls(calls: Iterator[bytes]) -> list[bytes]:
    results = [next(calls)]  # this one builds the simulator
    deadline = time.monotonic() + SECONDS
    while len(results) < 4 or (len(results) < CALLS and time.monotonic() < deadline):
        results.append(next(calls))
    return results


def _seed_global_generators(call: int) -> None:
    """Copies that take their random numbers from these share nothing that matters."""
    np.random.seed(call)
    random.seed(call)


@contextmanager
def _global_generators_kept() -> Iterator[None]:
    of_numpy = np.random.get_state()
    of_python = random.getstate()
    try:
        yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

"""What a simulator does in the log's own situations, for any settings."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from hytq.calibration.evidence import Evidence, Prediction
from hytq.calibration.replaying import Replaying
from hytq.errors import InputError, RunError, describe
from hytq.simulators.make import no_exit
from hytq.simulators.shifts.parameters import Parameters

_UNREPLAYABLE = {"observation_noise", "breakdown"}  # faults after which an observation is not the state


class Predictor(Protocol):
    sets_state: bool  # if not, the predictions are those of a model of the simulator, with errors of its own
    noisy: bool
    spacing: float  # the share of a range over which a slope can be measured

    def at(self, settings: Mapping[str, float]) -> Callable[[Evidence], Prediction]: ...

    def close(self) -> None: ...


def open_predictor(
    parameters: Parameters, horizon: int, evidence: Evidence, typical: Mapping[str, float], rows: int
) -> Predictor:
    """`typical` are settings inside the ranges. If the state cannot be set, a prediction simulates `rows`."""
    if not _UNREPLAYABLE & typical.keys() and (replaying := Replaying.opened(parameters, horizon, evidence, typical)):
        return replaying
    from hytq.calibration.imitation import Imitation  # SciPy's trees take a moment to load

    return Imitation(parameters, horizon, evidence, typical, rows)


@contextmanager
def simulating() -> Iterator[None]:
    """Settings far from the simulator's own may overflow in it, or make it fail."""
    try:
        with no_exit(), np.errstate(all="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise RunError(f"the simulator failed while it was compared with the log: {describe(error)}") from error

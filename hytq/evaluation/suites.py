"""What a stress test tries when the user names no shift."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from hytq.config.ranges import OWN
from hytq.errors import InputError
from hytq.evaluation.axes import Axes
from hytq.simulators.make import Simulator
from hytq.simulators.shifts.parameters import Parameters, Settings

MOST_GRIDDED = 3  # with more ranges than this, the worst point is searched for
FEW_EPISODES = 10  # at each point, where there are about a hundred points
_SUITE_STEPS = 200_000  # for all the points of a default suite, if its episodes last to their horizon


class Suite(NamedTuple):
    axes: Axes
    episodes: int = 100  # at each point
    grid: bool = False


_NOISE: Axes = {"noise": [0.1, 0.2, 0.3]}
_LAKE = Suite(_NOISE | {"breakdown": [0.01, 0.03]})
_SUITES = {
    "CartPole": Suite({"noise": [0.2, 0.3, 0.4, 0.5], "force_mag": [2, 4, 20, 40], "length": [0.1, 0.25, 1, 2]}),
    "Acrobot": Suite(_NOISE | {"LINK_MASS_2": [0.5, 1.5, 2], "LINK_LENGTH_1": [0.5, 1.5, 2]}),
    "MountainCar": Suite(_NOISE | {"force": [0.0008, 0.0009, 0.0012], "gravity": [0.002, 0.0028, 0.003]}),
    "Pendulum": Suite(_NOISE | {"m": [0.5, 1.25, 1.5], "l": [0.5, 1.25, 1.5]}),
    "LunarLander": Suite(_NOISE | {"gravity": [-11.9, -8.0, -6.0], "action_delay": [1, 2, 4]}),
    "CliffWalking": Suite({"noise": [0.005, 0.1, 0.2, 0.3]}),
    "FrozenLake": _LAKE,
    "FrozenLake8x8": _LAKE,
    "hytq/PutOption": Suite({"p_up": [0.4, 0.6, 0.7, 0.8]}, episodes=20_000),
    "hytq/CombinationLock": Suite({"noise": [0.001, 0.003, 0.01], "observation_noise": [0.5, 1, 2]}),
}
_PERTURBATIONS: Axes = {
    "action_gain": [0.8, 1.25],
    "action_offset": ["-10%", "10%"],
    "action_delay": [1, 2],
    "observation_bias": ["-5%", "5%"],
    "observation_noise": ["2%", "5%"],
}
_BODY: Axes = {  # factors on a MuJoCo model
    "body.*.scaled_mass": [0.7, 1.3],
    "geom.*.friction": [0.5, 1.5],
    "joint.*.damping": [0.3, 2.0],
    "actuator.*.gear": [0.75, 1.25],
}
_HELD_OUT_OF_A_BODY = [
    {"body.*.scaled_mass": 1.3},
    {"body.*.scaled_mass": 0.7},
    {"geom.*.friction": 0.5},
    {"actuator.*.gear": 1.25},
    {"joint.*.damping": 2.0},
]


def registered_suite(simulator: Simulator) -> Suite:
    """Returns the suite that suits a well-known simulator. Any other gets an empty one."""
    return _SUITES.get(re.sub(r"-v\d+$", "", simulator.name.rpartition(":")[2]), Suite({}))


def default_suite(parameters: Parameters, perturbations: Collection[str], horizon: int) -> Suite:
    """Returns what real systems do, as far as this simulator can show it.

    A well-known simulator with discrete actions keeps its own suite, whose average is a benchmark's score.
    """
    suite = registered_suite(parameters.base)
    if not parameters.spaces.continuous:
        if suite.axes:
            return suite
        suite = Suite(_NOISE)
    added = {name: _PERTURBATIONS[name] for name in perturbations}
    for pattern, factors in _BODY.items():
        with suppress(InputError):  # the model may lack it, or its reset may overwrite it
            parameters.checked({pattern: factors[0]})
            added[pattern] = factors
    if not added:
        return suite
    axes = added | suite.axes
    points = 1 + sum(map(len, axes.values()))
    return Suite(axes, min(suite.episodes, episodes_within(_SUITE_STEPS // points, horizon)))


def held_out_shifts(parameters: Parameters, deterministic: bool, family: Collection[str]) -> list[Settings]:
    """Returns the shifts under which a run tests its caution, of which a short test takes the first.

    KL guards against other odds, so a random simulator has its own numbers changed.
    """
    if body := _possible(parameters, _HELD_OUT_OF_A_BODY):
        return body
    shifts: list[Settings] = []
    if not deterministic:
        for pair in [*zip(parameters.nudged(1.4), parameters.nudged(0.6), strict=True)][:3]:
            shifts += [shift for shift in pair if not {name.removeprefix(OWN) for name in shift} & {*family}]
    if parameters.spaces.continuous:
        shifts += [{"action_gain": 0.7}, {"action_gain": 1.4}]
    else:
        slips = (0.3, 0.1, 0.4, 0.2) if deterministic else (0.1,)
        shifts += [{"noise": min(1.0, parameters.base.noise + slip)} for slip in slips]
    return _possible(parameters, shifts)


def _possible(parameters: Parameters, shifts: Sequence[Settings]) -> list[Settings]:
    possible = []
    for shift in shifts:
        with suppress(InputError):
            parameters.checked(shift)
            possible.append(shift)
    return possible


def episodes_within(steps: int, horizon: int) -> int:
    return max(FEW_EPISODES, steps // horizon)


def family_suite(simulator: Simulator, family: Mapping[str, tuple[float, float]]) -> Suite:
    """Returns even steps over each of a family's ranges."""
    plant = simulator.plant
    steps = 5 if len(family) == MOST_GRIDDED else 10
    if plant and len(family) > 1:
        steps = 3
    cheap = len(family) == 1 or (plant and plant.model.takes_arrays)
    return Suite(
        {name: [f"{low}:{high}:{steps}"] for name, (low, high) in family.items()},
        registered_suite(simulator).episodes if cheap else FEW_EPISODES,
        grid=len(family) <= MOST_GRIDDED,
    )

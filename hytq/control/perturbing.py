"""The margins that a controller is held to: each kind of perturbation, sized by what it costs that controller.

Two steps of delay are nothing to an oven and ruin a fast loop, so no constant suits every plant.
"""

import numpy as np

from hytq.control.rig import Rig
from hytq.perturbations import KINDS, Channels, Perturbations
from hytq.policies.policy import Policy
from hytq.rollout.runner import Runner
from hytq.rollout.tickets import Options
from hytq.scenarios import Scenarios
from hytq.training.session import Candidates, Session

COST = 0.1  # the most that one kind may cost, as a share of the controller's return
NEARER = 1.0  # in a limit's margins: how much nearer to that limit one kind may bring the controller
FACTORS = (1.0, 0.7, 0.5, 0.35, 0.25, 0.12, 0.06)  # of each kind's largest size, in the order tried
LOAD = 2.0  # times the usual offset, which makes a load of up to a tenth of an actuator's range
_STREAM = 10  # of random numbers


def size_perturbations(session: Session, runner: Runner, candidates: Candidates) -> Candidates:
    """Gives the session the perturbations under which the later stages search and test.

    The built-in PID has left in the folder those for which it was tuned.
    """
    channels = session.task.channels
    perturbations = session.folder.read_perturbations()
    if perturbations is None:
        perturbations = sized(Rig.of(session, runner), session.base, channels).scaled(session.run.hytq.perturb)
        session.folder.write_perturbations(perturbations)
    if perturbations:
        session.say(f"training and testing against {perturbations.in_words(channels)} (--perturb scales them)")
    session.perturbations = perturbations
    return candidates


def sized(rig: Rig, controller: Policy, channels: Channels, free_delay: float = 0.0) -> Perturbations:
    """Returns the largest size of each kind that, on its own, costs the controller little.

    A kind that brings the controller nearer to a limit costs too, since the controller must then keep further away.
    That is tried at each limit's worst point too.
    A delay of up to `free_delay` steps may cost any return, for a controller that is still to be tuned for it.
    """
    rng = np.random.default_rng(_STREAM)
    count = 64 if rig.takes_arrays else 8
    scenarios = rig.draw(count, rng)
    if len(rig.margins):
        scenarios = scenarios.then(rig.worst_case(controller, 2 * count, count, rng).scenarios)
    result = rig.runner.gather(rig.runner.start(controller, scenarios, Options(rows=True, tolerant=True)))
    deviations = np.nan_to_num(result.recorded.observations.std(axis=0, dtype=float))
    largest = Perturbations.usual(controller.spaces, deviations, channels.readings).scaled(action_offset=LOAD)
    exact = result.trials
    least_return = exact.returns[:count].mean() - COST * np.abs(exact.returns[:count]).mean()
    highest_peaks = np.maximum(exact.peaks + NEARER * rig.margins, -rig.margins)

    factors = {kind: 0.0 for kind in KINDS if not largest.only(kind)}
    for factor in FACTORS:
        kinds = [kind for kind in KINDS if kind not in factors]
        if not kinds:
            break
        each_kind = [scenarios.perturbed(largest.only(kind).scaled(factor)) for kind in kinds]
        trials = rig.runner.play(controller, Scenarios.concatenate(each_kind), Options(tolerant=True))
        for kind, rows in zip(kinds, np.split(np.arange(len(trials)), len(kinds)), strict=True):
            is_free = kind == "action_delay" and factor * largest.action_delay <= free_delay
            is_cheap = is_free or trials.returns[rows[:count]].mean() >= least_return
            if is_cheap and (trials.peaks[rows] <= highest_peaks).all():
                factors[kind] = factor
    return largest.scaled(**dict.fromkeys(KINDS, 0.0) | factors)

"""The sizes of a run, which follow from its budget: its iterations, its backups and its validations."""

import math
from dataclasses import dataclass
from typing import cast

from hytq.config import modes
from hytq.config.request import Config

SLOTS = 16  # by default
ITERATIONS = 20  # into which the planned steps of a run in slots are cut
VALIDATION_SHARE = 0.12  # of a step budget, for validating iterates and for testing the caution
VALIDATIONS = 12  # that this share should pay for
LEAST_TO_COMPARE = 12  # episodes that this share must pay for, or a comparison of two policies would be luck
LEAST_VALIDATED = 5  # episodes of a validation, where the budget allows
MOST_VALIDATED = 32
MOST_PRICED = 512  # episodes of a validation in which a price of 5% must show beside the noise
MOST_COMPARED = 768  # episodes of each policy, in the test of the caution
STEPS_FOR_A_LIMIT = 1600  # of a validation, which also tells how often a limit is broken
SHORT = 64  # steps: an episode this short is cheap, and its end matters from its start


@dataclass(frozen=True)
class Schedule:
    planned_steps: int  # over which the learning rate falls and the caution grows
    validation_episodes: int  # of one policy in one validation; 0 if the budget cannot pay for any
    comparison_episodes: int  # of the cautious policy, and of the plain one, when they are compared; or 0


def planned_steps(config: Config, horizon: int) -> int:
    """Returns how many steps of the simulator the run is sized for, whatever its --iterations."""
    if config.step_budget:
        return config.step_budget
    return min(300_000, max(20_000, 300 * horizon))


def collection_of(config: Config, horizon: int) -> modes.InEpisodes | modes.InSlots:
    if config.episodes:
        return modes.InEpisodes(config.episodes, horizon)
    one_round = modes.InSlots(cast(int, config.lanes), rounds=1)
    rounds = round(planned_steps(config, horizon) / ITERATIONS / one_round.round_steps)
    return modes.InSlots(one_round.slots, min(50, max(1, rounds)))


def schedule_of(config: Config, horizon: int, compares: bool) -> Schedule:
    """`compares` says whether a cautious policy will be compared with a plain one."""
    collection = collection_of(config, horizon)
    steps = planned_steps(config, horizon)
    if config.iterations:
        most = config.iterations * collection.iteration_steps
        steps = min(steps, most) if config.step_budget else most
    if not config.step_budget:
        episodes = _wanted_episodes(config, collection, horizon, compares)
        return Schedule(steps, episodes, max(MOST_VALIDATED, episodes) if compares else 0)
    affordable = int(VALIDATION_SHARE * config.step_budget / horizon)
    fewest = max(LEAST_VALIDATED * slot_multiple(collection), _for_family(config))
    episodes = max(fewest, min(affordable // VALIDATIONS, MOST_PRICED if compares else MOST_VALIDATED))
    if config.target_return is not None or config.select == "best":  # which need many validations more than large ones
        episodes = min(episodes, max(1, affordable // VALIDATIONS))
    last_validations = 2 if config.data else 1  # the last iterate's, and that of the log's clone
    if compares and affordable >= LEAST_TO_COMPARE:
        episodes = min(episodes, affordable // (last_validations + 3))
        return Schedule(steps, episodes, _compared_episodes(affordable, episodes))
    return Schedule(steps, min(episodes, affordable // last_validations), 0)


def _compared_episodes(affordable: int, validated: int) -> int:
    """Each of the two policies gets a fifth of what is affordable. In a small budget it gets three to seven episodes,
    as far as the two together cost no more than three validations."""
    fewest = max(3, min(7, validated * 3 // 2))
    return max(fewest, min(MOST_COMPARED, affordable // 5))


def _wanted_episodes(config: Config, collection: modes.InEpisodes | modes.InSlots, horizon: int, compares: bool) -> int:
    """Returns the size of a validation where steps are not scarce."""
    if isinstance(collection, modes.InEpisodes):
        wanted = 4 * collection.episodes if compares and horizon <= SHORT else collection.episodes
        episodes = min(MOST_PRICED, max(MOST_VALIDATED, wanted))
    else:
        steps = max(collection.iteration_steps // 8, STEPS_FOR_A_LIMIT if config.limit else 0)
        episodes = min(MOST_VALIDATED, max(LEAST_VALIDATED, steps // horizon))
    return max(episodes, _for_family(config))


def slot_multiple(collection: modes.InEpisodes | modes.InSlots) -> int:
    """Returns the run's slots as a multiple of the usual number.

    A few episodes keep a cluster waiting as long as many do, so a run measures in groups that are this much larger.
    """
    return max(1, collection.slots // SLOTS) if isinstance(collection, modes.InSlots) else 1


def _for_family(config: Config) -> int:
    """A family is validated twice at each corner, and twice at two points within."""
    return 2 * (2 ** min(4, len(config.uncertain)) + 2) if config.uncertain else 0


def backups_of(config: Config, collection: modes.InEpisodes | modes.InSlots, steps: int, gamma: float) -> int:
    """Returns the backups of one Q in an iteration. A short run makes more of them for each step.

    More slots than usual make fewer in proportion, so that a cluster is not held to the pace of its one learner.
    """
    if config.backups:
        return config.backups
    if isinstance(collection, modes.InEpisodes):
        return min(max(75, collection.horizon), max(75, round(2 / (1 - gamma))))
    steps_a_backup = min(32, max(4, steps / 5000)) * max(1, collection.slots / SLOTS)
    if config.model == "cnn":
        steps_a_backup *= 4
    return math.ceil(collection.iteration_steps / steps_a_backup)

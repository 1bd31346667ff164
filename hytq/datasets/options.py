"""The fields of a log, and what the user and the simulator ask of its reading."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

SUCCESS_NAMES = ("success", "is_success", "successes")
# Each field, and the other names that it goes by, in order of preference.
FIELDS = {
    "observation": ("observations", "obs"),
    "action": ("actions", "acts"),
    "success": (*SUCCESS_NAMES, *(f"{group}.{name}" for group in ("next", "info", "infos") for name in SUCCESS_NAMES)),
    "reward": ("rewards", "rews"),
    "next_observation": ("next_observations", "next_obs"),
    "episode": ("episodes", "episode_id"),
    "step": ("steps",),
    "terminated": ("terminations", "terminals", "terminal"),
    "truncated": ("truncations", "timeouts", "timeout"),
    "done": ("dones",),
    "action_probability": ("action_probabilities",),
    "action_mask": ("action_masks",),
    "next_action_mask": ("next_action_masks",),
    "bootstraps": (),
}
OBSERVATIONS = ("observation", "next_observation")
MASKS = ("action_mask", "next_action_mask")
END_FLAGS = ("terminated", "truncated", "done")
FLAGS = (*END_FLAGS, "bootstraps")
BY_ACTION = ("action_probability", *MASKS)  # the fields that have a value for each action
VECTORS = (*OBSERVATIONS, "action", *BY_ACTION)
SIGNALS = ("observation", "action", "disturbance", "reward")  # the fields that can be brought to another step
HINTS = ("time", "time_unit", "quality", "good_quality", "action_names")  # the keys of --column that are no fields


@dataclass(frozen=True)
class ReadOptions:
    """What the flags and the simulator say about how to read a log."""

    columns: Mapping[str, str]  # the file's own names, by field or component
    hints: Mapping[str, str]  # what --column gave for each of HINTS
    disturbances: Mapping[str, str]  # the column of each
    optional: Collection[str]  # the disturbances that a log may lack
    action_names: tuple[str, ...]  # by index, if the simulator or the user gave them
    missing_codes: list[float]  # readings, such as −9999, that mean that there was none
    continuous: bool  # whether a mean of actions is an action
    masked: bool
    for_training: bool  # if not, the log needs no rewards, and its time-outs need not be told from terminations
    needs_steps: bool  # whether the run learns each step h from the rows of that step
    computes_rewards: bool
    skip_bad_rows: bool
    step_seconds: float | None
    horizon: int | None
    time_limit: int | None  # of the log's episodes
    simulator_limit: int | None

    @property
    def asks_for_times(self) -> bool:
        """The times must be read if the simulator has a step or the user named them. Otherwise they are optional."""
        return bool(self.step_seconds) or "time" in self.hints

    def requires(self, field: str) -> bool:
        if field == "reward":
            return self.for_training and not self.computes_rewards
        return field in ("observation", "action")

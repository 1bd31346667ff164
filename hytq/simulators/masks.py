"""The actions that a simulator allows. A mask inside the observation is read by `Spaces.observed_masks`."""

from collections.abc import Mapping
from typing import Any

import gymnasium


def offered_mask(env: gymnasium.Env, info: Mapping[str, object]) -> Any:
    """Returns the actions that the simulator now allows, as Gymnasium or sb3-contrib would have it, or None."""
    if "action_mask" in info:
        return info["action_mask"]
    return env.get_wrapper_attr("action_masks")() if env.has_wrapper_attr("action_masks") else None

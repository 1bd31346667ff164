"""MinAtar's Breakout (Young and Tian, 2019), which is under the GPL and no dependency of hytq: pip install minatar"""

import gymnasium
from minatar.gym import BaseEnv


class Breakout(BaseEnv):
    def reset(self, *, seed=None, options=None):
        self.game.last_action = 0  # a sticky action would otherwise carry over from the episode before
        return super().reset(seed=seed, options=options)


def make():
    return gymnasium.wrappers.TimeLimit(Breakout("breakout", use_minimal_action_set=True), 1000)

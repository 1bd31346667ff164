"""Makes a run, or a user's controller, into a policy that a stress test plays like any other."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from hytq.evaluation.evaluator import SEARCH_STREAM, Evaluator, Player, Request
from hytq.evaluation.runs import TrainedRun
from hytq.evaluation.stress import StressTest
from hytq.policies.arrays import Array, Mask
from hytq.policies.controllers.controller import Controller
from hytq.policies.moment import Moment, Proposer
from hytq.policies.policy import Context, Step
from hytq.policies.scripted import Choosing
from hytq.policies.wrapper import Wrapper
from hytq.simulators.make import Simulator

_TRIAL = Request(episodes=4, stream=SEARCH_STREAM, steps=100)


@dataclass(frozen=True, repr=False, eq=False)
class _Unbinned(Wrapper):
    """Gives the actions that a policy's bins stand for, so that they meet the same errors as continuous ones."""

    def proposer(self) -> Proposer:
        return self.inner.proposer()

    def step(self, memory: Array, columns: Array, mask: Mask, context: Context) -> Step:
        step = self.inner.step(memory, columns, mask, context)
        return step._replace(action=self.spaces.stored_actions(self.inner.spaces.simulator_actions(step.action)))

    @property
    def memory_size(self) -> int:
        return self.inner.memory_size


def run_player(run: TrainedRun, test: StressTest) -> Player:
    policy = run.policy
    test.check(run.folder.path, policy.spaces, policy.horizon)
    if policy.spaces.action_bins:
        policy = _Unbinned(test.spaces, policy.horizon, (policy,))
    return Player(policy, run)


def controller_player(controller: Controller, test: StressTest) -> Player:
    """Tries the controller on a few episodes, so that one which does not fit is refused before any work."""
    if onnx := controller.onnx:
        test.check(controller.name, onnx.spaces, onnx.horizon)
    clips: set[bool] = set()
    policy = Choosing(test.spaces, None, controller.chooser(test.spaces, partial(clips.add, True)))
    sequential = not test.contained(lambda: _repeats_itself(controller, policy, test))
    if sequential:
        test.notes.append(
            f"{controller.name} is random or keeps a memory, so its episodes run one after another, and it must clear "
            "any memory at h = 0. A class with __call__ is quicker, and gets an instance for each episode"
        )
    return Player(policy, sequential=sequential, clips=clips)


def keeps_memory(controller: Controller, simulator: Simulator, horizon: int) -> bool:
    """Whether a controller's episodes would disturb each other if they ran side by side."""
    return controller_player(controller, StressTest(simulator, horizon, vary={})).sequential


def _repeats_itself(controller: Controller, policy: Choosing, test: StressTest) -> bool:
    """Whether it gives the same actions when it is asked again, in the reverse order."""
    asked = []

    def recording(now: Moment) -> np.ndarray:
        asked.append((now, policy.chooser(now)))
        return asked[-1][1]

    player = Player(replace(policy, chooser=recording))
    list(Evaluator(test, [player]).scores([player], [test.nominal], _TRIAL))
    return controller.remembers or all(np.array_equal(policy.chooser(now), action) for now, action in reversed(asked))

"""Whether the form in which a run began suits its simulator. If not, the run turns to the backward pass as printed."""

from dataclasses import replace

import numpy as np

from hytq.config.schedule import SHORT
from hytq.errors import RunError
from hytq.evaluation.statistics import paired
from hytq.evaluation.wording import figure
from hytq.files import Arrays
from hytq.learner.buffer import ReplayBuffer
from hytq.perturbations import Perturbations
from hytq.scenarios import Trials
from hytq.training import validation
from hytq.training.learners import Learners
from hytq.training.learning import Learning
from hytq.training.step_dependence import step_dependent

CHECKS = (0.4, 0.75)  # the shares of a run at which its discount is checked
AGREEMENT = 0.5  # the correlation of returns and discounted returns above which the discount is taken to be harmless
EPISODES = 1024  # the newest, of which that is measured


def steps_differ(learning: Learning, buffer: ReplayBuffer) -> bool:
    """Gives each step a Q and rows of its own, if steps prove to differ. It looks each time that the data doubles."""
    plan = learning.run.hytq
    if plan.if_steps_differ == "ignore" or learning.iteration & (learning.iteration + 1):
        return False
    differing = step_dependent(buffer.online, learning.window.wide, plan.horizon, bool(plan.uncertain))
    if not differing:
        return False
    cause = f"the simulator's {differing} depend on the step, which is not in the observation"
    if plan.if_steps_differ == "refuse":
        raise RunError(
            f"{cause}, so one Q cannot serve every step: add the step to the observation, or give --share-steps "
            "to go on all the same"
        )
    learning.session.say(f"{cause}, so from now on each step is fitted on its own rows; --share-steps overrides that")
    learning.learn(backward_pass=True, separate_steps=True)
    return True


class DiscountCheck:
    """One Q needs a discount and ignores the horizon, and either may change which policy is best.

    Where there is a sign of that, the pass is fitted on the same rows with no discount, and both are played.
    """

    def __init__(
        self, learning: Learning, buffer: ReplayBuffer, validator: validation.Validator, state: Arrays
    ) -> None:
        self._learning = learning
        self._buffer = buffer
        self._validator = validator
        self._returns = state.get("returns", np.zeros((0, 2)))  # plain and discounted
        self._checks = int(state.get("checks", 0))

    @property
    def state(self) -> Arrays:
        return {"returns": self._returns, "checks": np.array(self._checks)}

    def misleads(self, ended: Trials, learners: Learners) -> bool:
        """Turns the run to the pass, and returns True, if that earns clearly more. `ended` are the newest episodes."""
        learning = self._learning
        plan = learning.run.hytq
        whole = ended.take(~ended.cut)
        self._returns = np.vstack([self._returns, np.column_stack([whole.returns, whole.discounted])])[-EPISODES:]
        due = sum(learning.share_done >= share for share in CHECKS)
        if not plan.chose_discount or due <= self._checks:
            return False
        # A late reward makes Q a sharp function of the step, which shared rows and averaged networks would blur.
        disagree = self._returns_disagree()
        suspect = disagree or (plan.horizon <= SHORT and not self._checks)
        self._checks = due
        episodes = validation.spare_episodes(plan, learning.progress, policies=2)
        if not suspect or episodes < 2:
            return False

        turned = replace(learning.learned, backward_pass=True, separate_steps=disagree)
        trial = Learners(learning, learning.session.run.as_followed(turned), self._buffer, {}, learners.clone)
        with learning.session.phase("fit"):
            trial.fit_round(0)
        policies = (learning.window.policy(x.policy()) for x in (trial.cautious, learners.plain or learners.cautious))
        of_pass, of_one_q = (self._validator.validate(policy, Perturbations(), episodes).returns for policy in policies)
        if paired(of_pass, of_one_q).low <= 0:
            return False
        learning.session.say(
            f"a Q for each step, with no discount, earns {figure(of_pass.mean())} where one Q with --gamma "
            f"{plan.gamma:g} earns {figure(of_one_q.mean())}, so the run goes on with --backups 0"
        )
        learning.learn(backward_pass=True, separate_steps=disagree)
        return True

    def _returns_disagree(self) -> bool:
        if len(self._returns) < 4 or not self._returns[:, 0].std():
            return False
        (variance, covariance), (_, discounted_variance) = np.cov(self._returns.T)
        return bool(covariance <= AGREEMENT * np.sqrt(variance * discounted_variance))

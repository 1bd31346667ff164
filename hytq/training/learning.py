"""What the online and the offline learner keep beyond the session: all that they find out as they go."""

from dataclasses import replace
from typing import Any

import numpy as np

from hytq.config.modes import Derived, PricedCaution, StationaryQ
from hytq.config.plan import HytqPlan, Plan
from hytq.config.settings import Fitting, Robustness, Table
from hytq.files import Arrays
from hytq.notes import warning
from hytq.policies.memory import Window
from hytq.policies.policy import Policy
from hytq.runs import selection, stopping
from hytq.runs.folder import Checkpoint
from hytq.runs.learned import Iterate, Progress
from hytq.training.levels import dual_of
from hytq.training.session import ELAPSED, Session
from hytq.transitions import Transitions
from hytq.values import default_fail_reward


class Learning:
    """`run` is the one whose plan is being followed, and `learned` is saved with each checkpoint."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.iteration = session.checkpoint.iteration  # how many are finished
        self.learned = session.checkpoint.learned
        self.run = session.run.as_followed(self.learned)
        self.window = Window(self.run.spaces, self.run.plan.history)

    def learn(self, **values: Any) -> None:
        """Changes these fields of `learned`."""
        self.learned = replace(self.learned, **values)
        if values.keys() & {"backward_pass", "separate_steps"}:
            self.run = self.session.run.as_followed(self.learned)

    @property
    def progress(self) -> Progress:
        return self.learned.progress

    def advance(self, **values: Any) -> None:
        """Changes these fields of `progress`."""
        self.learn(progress=replace(self.progress, **values))

    def count_steps(self, training: int = 0, validation: int = 0, monitoring: int = 0) -> None:
        progress = self.progress
        self.advance(
            steps=progress.steps + training + validation + monitoring,
            validation_steps=progress.validation_steps + validation,
            monitoring_steps=progress.monitoring_steps + monitoring,
        )

    @property
    def share_done(self) -> float:
        return stopping.share_done(self.run.plan, self.iteration, self.progress)

    def reason_to_stop(self) -> str | None:
        return stopping.reason(self.run.plan, self.iteration, self.progress)

    def whole(self, policy: Policy) -> Policy:
        """Returns a learner's policy as it acts on the simulator, which is over the controller if there is one."""
        base = self.session.run.base
        return base.over(policy) if base else policy

    def fitting(self, plan: Plan) -> Fitting | Table:
        """Returns the plan's function class, as it is found on this machine."""
        if isinstance(plan.fitting, Table):
            return plan.fitting
        return replace(plan.fitting, model=self.session.folder.locate_model(plan.fitting.model))

    def robustness(self, plan: Plan, *data: Transitions) -> Robustness:
        """The run's first data fixes the fail reward, if the user has not."""
        fail_reward = self.learned.fail_reward if plan.fail_reward is Derived.FROM_DATA else plan.fail_reward
        if fail_reward is None:
            fail_reward = default_fail_reward(min(float(rows.rewards.min(initial=0)) for rows in data))
            self.learn(fail_reward=fail_reward)
        return plan.robustness(fail_reward)

    def hand_over(self, iterate: Iterate, last: bool) -> None:
        """Makes this the run's policy, and notes its caution as the flags would give it."""
        plan = self.run.hytq
        selection.hand_over(self.session.folder, plan.select, self.iteration, iterate, last)
        self.advance(chosen=iterate)
        if isinstance(plan.caution, PricedCaution):
            lam = iterate.caution.lam
            self.learn(
                divergence="kl" if lam else "none",
                lam=lam,
                perturb=None if isinstance(iterate.name, int) else 0.0,
                dual=dual_of(plan.model) if lam else "fitted",
                slip=iterate.caution.slip if plan.caution.chooses_slip else None,
            )

    def finish(self, iteration: int, state: Arrays, scalars: dict[str, float], detail: dict[str, float]) -> None:
        """Makes the iteration durable and reports it. `detail` goes to TensorBoard alone."""
        session = self.session
        self.iteration = iteration
        done = 1.0 if self.reason_to_stop() else min(0.99, self.share_done)
        report = {"iteration": iteration, **scalars, "time/share_done": done, ELAPSED: session.elapsed}
        state = {name: np.array(array) for name, array in state.items()}  # copies, since the learner goes on meanwhile
        checkpoint = Checkpoint(iteration, state, [*session.checkpoint.history, report], self.learned)
        session.finish(checkpoint, detail, selection.still_needed(self.run.plan, iteration, self.progress))

    def note_level(self, derived_lam: float | None, capped_share: float | None) -> None:
        """Keeps a λ that came from the data, and tells the user of it, or of one that is too small."""
        session = self.session
        plan = self.run.plan
        robustness = self.robustness(plan)
        if derived_lam and derived_lam != self.learned.lam:
            self.learn(lam=derived_lam)
            fail_state = f"the fail state pays {robustness.fail_reward:g} a step"
            text = f"derived λ from the data: --lam {derived_lam:g} ({fail_state})"
            if isinstance(plan, HytqPlan) and isinstance(plan.form, StationaryQ):
                session.say_once("lam", f"{text}; it follows the values, and --lam would fix it")
            else:
                session.say(text)
        if capped_share and capped_share > 0.5:
            text = f"λ = {derived_lam or robustness.level:g} caps {capped_share:.0%} of the targets, which flattens Q"
            session.say_once("capped", warning(f"{text}; raise --lam, or choose another --divergence"))

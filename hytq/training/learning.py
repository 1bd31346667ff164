"""What the online and the offline learner share beyond the session: the settings that they derive as they go."""

from dataclasses import replace
from typing import Any

from hytq.config.modes import Derived, StationaryQ
from hytq.config.plan import HytqPlan
from hytq.config.settings import Fitting, Robustness, Table
from hytq.files import Arrays
from hytq.notes import warning
from hytq.policies.memory import Window
from hytq.runs.folder import Checkpoint
from hytq.training.session import ELAPSED, Session
from hytq.transitions import Transitions
from hytq.values import default_fail_reward


class Learning:
    """`run` is the one whose plan is being followed, and `learned` is saved with each checkpoint."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.learned = session.checkpoint.learned
        self.run = session.run
        if self.learned.separate_steps:
            self.separate_steps()
        self.window = Window(self.run.spaces, self.run.plan.history)

    def learn(self, **values: Any) -> None:
        self.learned = replace(self.learned, **values)

    def separate_steps(self) -> None:
        """Turns to the plan for a simulator that depends on the step."""
        self.learn(separate_steps=True)
        self.run = self.session.run.with_separate_steps()

    def fitting(self) -> Fitting | Table:
        """Returns the plan's function class, as it is found on this machine."""
        fitting = self.run.plan.fitting
        if isinstance(fitting, Table):
            return fitting
        return replace(fitting, model=self.session.folder.locate_model(fitting.model))

    def robustness(self, *data: Transitions) -> Robustness:
        """The run's first data fixes the fail reward, if the user has not."""
        plan = self.run.plan
        fail_reward = self.learned.fail_reward if plan.fail_reward is Derived.FROM_DATA else plan.fail_reward
        if fail_reward is None:
            fail_reward = default_fail_reward(min(float(rows.rewards.min(initial=0)) for rows in data))
            self.learn(fail_reward=fail_reward)
        return plan.robustness(fail_reward)

    def _learn_lam(self, lam: float) -> None:
        self.learn(lam=lam)
        plan = self.run.plan
        text = f"derived λ from the data: --lam {lam:g} (the fail state pays {self.robustness().fail_reward:g} a step)"
        if isinstance(plan, HytqPlan) and isinstance(plan.form, StationaryQ):
            self.session.say_once("lam", f"{text}; it follows the values, and --lam would fix it")
        else:
            self.session.say(text)

    def finish(self, iteration: int, state: Arrays, scalars: dict[str, float], detail: dict[str, float]) -> None:
        """Makes the iteration durable and reports it. `detail` goes to TensorBoard alone."""
        session = self.session
        if (lam := scalars.get("lam/used")) and lam != self.learned.lam:
            self._learn_lam(lam)
        report = {"iteration": iteration, **scalars, ELAPSED: session.elapsed}
        session.finish(Checkpoint(iteration, state, [*session.checkpoint.history, report], self.learned), detail)
        if (capped := scalars.get("tv/capped_share", 0)) > 0.5:
            text = f"λ = {lam or self.robustness().level:g} caps {capped:.0%} of the targets, which flattens Q"
            session.say_once("capped", warning(f"{text}; raise --lam, or choose another --divergence"))

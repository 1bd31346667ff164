"""HyTQ's loop: collect and fit, validate, save, report."""

import math

from hytq.config.plan import HytqPlan
from hytq.files import Arrays, nested, under
from hytq.learner.base import Learner, Metrics
from hytq.policies.policy import Policy
from hytq.replay.dispatcher import Dispatcher
from hytq.rollout.tickets import Result
from hytq.runs import selection, stopping
from hytq.runs.learned import Caution, Iterate
from hytq.scenarios import Trials
from hytq.training import forms, validation
from hytq.training.caution import GrowingCaution
from hytq.training.collecting import Behaviour, Collector, Round
from hytq.training.demonstrations import Demonstrations
from hytq.training.learners import Learners
from hytq.training.learning import Learning
from hytq.training.metrics import by_step_arrays
from hytq.training.multiplier import reward_unit, with_multiplier_updated
from hytq.training.nature import nature_of
from hytq.training.reporting import Reporter
from hytq.training.rows import keep, restore_buffer
from hytq.training.session import Candidates, Session


def learn(session: Session, runner: Dispatcher, candidates: Candidates) -> Candidates:
    """Runs HyTQ until it stops, and adds the iterate that it chooses to the candidates."""
    learning = Learning(session)
    if not learning.reason_to_stop():
        loop = OnlineLoop(learning, runner)
        try:
            while not loop.iterate():
                pass
        finally:
            session.wait_until_saved()
    chosen = learning.progress.chosen
    session.final |= {"return": chosen.score if learning.progress.validated else None, "value": chosen.value}
    return candidates | {selection.LEARNER: learning.whole(session.folder.read_policy(chosen.name))}


class OnlineLoop:
    def __init__(self, learning: Learning, runner: Dispatcher) -> None:
        self._learning = learning
        self._session = session = learning.session
        self._runner = runner
        state = session.checkpoint.state
        self._buffer = restore_buffer(session, runner)
        self._nature = nature_of(self._plan, under("training/nature", state))
        self._validator = validation.Validator(learning, runner, self._nature)
        self._log = Demonstrations(learning, self._buffer, under("clone", state))
        self._discount = forms.DiscountCheck(learning, self._buffer, self._validator, under("training/discount", state))
        self._reporter = Reporter(learning, runner)
        self._begin(state)
        if not learning.iteration and not (self._plan.inherits and session.folder.holds_iterate(0)):
            session.folder.write_policy(self._log.first_policy(self._learners.cautious), 0)

    @property
    def _plan(self) -> HytqPlan:
        return self._learning.run.hytq

    def _begin(self, state: Arrays) -> None:
        """Makes the parts that follow the form of the plan."""
        spaces = self._learning.run.spaces
        self._learners = Learners(self._learning, self._learning.run, self._buffer, state, self._log.clone)
        self._caution = GrowingCaution(self._learning, self._learners, under("training/perturbations", state))
        self._collector = Collector(
            self._runner, self._plan, spaces, self._nature, under("training/slots", state), self._log.steps_to_reward
        )

    def iterate(self) -> bool:
        """Runs one iteration, and returns whether it was the last."""
        learning = self._learning
        session = self._session
        self._reporter.begin()
        self._caution.grow()
        rounds, metrics = self._collect_and_fit()
        collected = Result.concatenate(rounds)
        self._answer(collected)
        if self._turn_to_pass(collected):
            with session.phase("fit"):
                metrics = [self._learners.fit_round(0)]

        with session.saving():
            session.folder.write_online(learning.iteration, collected.recorded)
            policy = self._policy(self._learners.cautious)
            session.folder.write_policy(policy, learning.iteration + 1)
        learning.iteration += 1
        value = self._learners.cautious.start_value(self._buffer)
        out_of_time = session.must_end()
        with session.phase("validate"):
            closes = out_of_time and validation.can_close_early(self._plan, learning.progress)
            closes |= bool(learning.reason_to_stop())
            newest = self._validate(policy, Iterate(learning.iteration, learning.progress.caution, value), closes)
            closes |= bool(learning.reason_to_stop())  # which the validation may have given
            chosen = selection.chosen(self._plan.select, learning.progress, newest)
            if closes:
                chosen = self._tested(chosen)
        last = closes or out_of_time
        with session.saving():
            learning.hand_over(chosen, last)

        self._reporter.add_collection(collected, self._buffer.with_sampling(self._learners.sampling))
        learning.advance(target_deviation=math.sqrt(metrics[-1].q_loss))
        learning.note_level(metrics[-1].derived_lam, metrics[-1].capped_share)
        self._reporter.add_fit(metrics, newest, value)
        state = self._state() | by_step_arrays(metrics[-1])
        learning.finish(learning.iteration, state, self._reporter.scalars(), self._reporter.timing(rounds))
        if session.told_to_stop():
            learning.hand_over(chosen, last=True)
        ends = last or session.told_to_stop()
        if ends and not closes:
            self._caution.say_untested()
        return ends

    def _tested(self, chosen: Iterate) -> Iterate:
        """Returns the chosen iterate, or else the plain policy or the log's clone, if one proves the better."""
        chosen = self._caution.tested(chosen, self._runner, self._nature)
        return self._log.tested(chosen, self._learners.cautious, self._validator, self._caution.validated_under(chosen))

    def _collect_and_fit(self) -> tuple[list[Result], list[Metrics]]:
        """With --overlap, the learner fits the earlier rows while the actors collect each round."""
        learning = self._learning
        session = self._session
        plan = self._plan
        results = []
        metrics = []

        def fit(number: int, another_follows: bool = False) -> None:
            with session.phase("fit"):
                metrics.append(self._learners.fit_round(number, another_follows))

        if plan.uncertain:
            self._nature.weigh(self._buffer)
        for number in range(plan.collection.rounds):
            steps = learning.progress.training_steps
            steps_left = stopping.training_steps_left(plan, learning.progress)
            at = Round(learning.iteration, number, steps, learning.progress.episodes, steps_left)
            if number and at.steps_left < stopping.least_round(plan):
                break
            gather = self._collector.order(self._behaviour(), at)
            overlaps = plan.overlap and steps > 0 and not self._collector.is_warming_up(steps)
            if overlaps:
                fit(number, another_follows=stopping.another_round_follows(plan, number, steps_left))
            with session.phase("collect"):
                results.append(result := gather())
                keep(self._buffer, result.recorded, session, self._runner)
            self._learners.observe(result.recorded)
            learning.count_steps(training=result.steps)
            learning.advance(episodes=learning.progress.episodes + len(result.trials))
            if not (overlaps or self._collector.is_warming_up(steps + result.steps)):
                fit(number)
        if not metrics or (overlaps and stopping.reason(plan, learning.iteration + 1, learning.progress)):
            fit(plan.collection.rounds)  # so that the policy has learned from every row
        return results, metrics

    def _behaviour(self) -> Behaviour:
        def behaviour(learner: Learner) -> Policy:
            if learner.state.average is None:  # before its first update, the run follows the policy that it began with
                return self._learning.whole(self._session.folder.read_policy(self._learning.iteration))
            return self._learning.whole(self._learning.window.policy(self._learners.behaviour(learner)))

        plain = behaviour(self._learners.plain) if self._learners.plain else None
        return Behaviour(behaviour(self._learners.cautious), plain, self._caution.perturbations)

    def _policy(self, learner: Learner) -> Policy:
        return self._learning.window.policy(learner.policy())

    def _answer(self, collected: Result) -> None:
        """Lets nature, and the limits' multiplier, answer the episodes in which the policy did not explore."""
        learning = self._learning
        trials = collected.trials
        self._caution.observe(trials)
        self._log.observe(trials)
        greedy = trials.take(~trials.explored)
        if len(greedy) and self._plan.uncertain:
            self._reporter.add({"return/tail": self._nature.observe(greedy.scenarios.points, greedy.returns)})
        if self._plan.limits and learning.progress.reward_unit is None:
            learning.advance(reward_unit=reward_unit(collected.recorded.rewards))
        self._price_limits(greedy)

    def _price_limits(self, greedy: Trials) -> None:
        if self._plan.limits and len(greedy):
            broken = validation.share_broken(greedy)
            self._learning.learn(progress=with_multiplier_updated(self._learning.progress, broken, self._plan.risk))

    def _turn_to_pass(self, collected: Result) -> bool:
        """Returns whether the run has just given up its form, as unfit for its simulator."""
        learning = self._learning
        if not (
            forms.steps_differ(learning, self._buffer) or self._discount.misleads(collected.trials, self._learners)
        ):
            return False
        learning.advance(validated=(), plain_score=None, caution=Caution(), fully_perturbed=False)
        self._begin({})
        return True

    def _validate(self, policy: Policy, iterate: Iterate, is_last: bool) -> Iterate:
        """Validates the iterate if that is due, or else monitors it. Returns it with what is then known of it."""
        learning = self._learning
        plan = self._plan
        validator = self._validator
        plain = self._learners.plain if self._learners.search and not is_last else None
        affordable = validation.can_validate(plan, learning.progress, learning.share_done, policies=2 if plain else 1)
        needed = plan.early_stops or plan.limits or (plan.select in ("best", "cautious") and self._caution.has_settled)
        episodes = plan.schedule.validation_episodes if is_last or (needed and affordable) else 0
        ordered = episodes * plan.horizon * (2 if plain else 1)
        monitored = validation.monitored_episodes(plan, learning.progress, ordered)

        # All are ordered before any is awaited, since none alone has an episode for every actor.
        perturbations = self._caution.in_validation
        of_iterate = validator.start(policy, perturbations, episodes) if episodes else None
        of_plain = validator.start(self._policy(plain), perturbations, episodes) if episodes and plain else None
        greedy = validator.monitor(policy, monitored, 0.0) if monitored and not episodes else None
        shifted = validator.monitor(policy, monitored, validation.MONITORED_SLIP) if monitored else None
        watched = monitored * (1 if episodes else 2)
        self._learners.fit_ahead(0 if is_last else ordered + watched * plan.horizon)

        if of_iterate:
            trials = of_iterate()
            iterate = validator.scored(iterate, trials)
            learning.advance(validated=(*learning.progress.validated, iterate))
            self._price_limits(trials)
            self._reporter.add_validation(iterate, trials)
        if of_plain:
            best = learning.progress.plain_score
            learning.advance(plain_score=max(validator.score(of_plain()), -math.inf if best is None else best))
        if greedy:
            self._reporter.add_greedy(greedy())
        if shifted:
            self._reporter.add({"return/shifted": float(shifted().returns.mean())})
        return iterate

    def _state(self) -> Arrays:
        parts = {
            "nature": self._nature.state,
            "slots": self._collector.state,
            "perturbations": self._caution.state,
            "discount": self._discount.state,
        }
        state = self._learners.state | nested("clone", self._log.state)
        for name, arrays in parts.items():
            state |= nested(f"training/{name}", arrays)
        return state

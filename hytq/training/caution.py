"""The caution that a run adds by itself: how it grows, and whether it is kept at the end."""

from dataclasses import asdict

import numpy as np

from hytq.config.modes import PricedCaution
from hytq.files import Arrays
from hytq.perturbations import Perturbations
from hytq.rollout.runner import Runner
from hytq.runs.learned import Iterate
from hytq.runs.selection import is_affordable
from hytq.scenarios import Trials
from hytq.training import perturbing
from hytq.training.comparison import compare
from hytq.training.learners import Learners
from hytq.training.learning import Learning
from hytq.training.nature import Nature
from hytq.transitions import Transitions

PLAIN = "plain"  # the name of the iterate that has trained with no caution


class GrowingCaution:
    """The first quarter of a run has none. Then the plain learner parts from the cautious one, whose episodes are
    perturbed more and more, and whose backup takes the levels of a search."""

    def __init__(self, learning: Learning, learners: Learners, state: Arrays) -> None:
        self._learning = learning
        self._learners = learners
        self._run = run = learning.run
        self._plan = run.hytq
        self._channels = learning.session.task.channels
        has_errors = run.spaces.continuous or self._channels.readings.any()
        self._perturbs = bool(self._plan.perturb and has_errors and not run.base)
        self.perturbations = Perturbations(**state)  # type: ignore[arg-type]

    @property
    def state(self) -> Arrays:
        return {kind: np.asarray(size) for kind, size in asdict(self.perturbations).items()}

    @property
    def in_validation(self) -> Perturbations:
        """A level's price is that of the simulator as it is, so a search validates with no perturbation."""
        if self._run.base:
            return self._learning.session.perturbations
        return Perturbations() if self._learners.search else self.perturbations

    def validated_under(self, iterate: Iterate) -> Perturbations:
        """Returns the perturbations under which the iterate earned its score."""
        return Perturbations() if iterate.name == PLAIN else self.in_validation

    @property
    def has_settled(self) -> bool:
        """Whether the scores of this iterate and of later ones can be compared."""
        if self._learners.search:
            return self._learners.plain is not None
        return not self._perturbs or self._learning.progress.fully_perturbed

    def observe(self, trials: Trials) -> None:
        """Takes the scale of KL's λ from the spread of the returns, until the search begins."""
        returns = trials.returns[~trials.cut]
        if self._learners.plain is None and len(returns) > 1 and returns.std():
            self._learning.advance(lam_unit=float(returns.std() / 2))

    def grow(self) -> None:
        """Sets the caution of the iteration that is about to begin."""
        learning = self._learning
        learners = self._learners
        if learning.share_done <= perturbing.BEGINS:
            return
        if self._run.base:  # whose controller has sized the perturbations
            self.perturbations = learning.session.perturbations.scaled(perturbing.strength(learning.share_done))
        if self._plan.compares and learners.plain is None and (learners.search or self._perturbs):
            learners.fork()
            learning.advance(validated=tuple(x for x in learning.progress.validated if x.caution.level))
        if learners.search:
            learning.advance(caution=learners.search.following(learning.progress))
        if self._perturbs and not learning.progress.fully_perturbed:
            self._resize(perturbing.strength(learning.share_done))

    def _resize(self, strength: float) -> None:
        learning = self._learning
        folder = learning.session.folder
        newest = folder.read_online(learning.iteration - 1)
        deviations = perturbing.deviations(Transitions.concatenate([folder.read_online(0), newest]))
        usual = Perturbations.usual(self._run.spaces, deviations, self._channels.readings)
        costs = perturbing.Costs(self._learners.cautious.policy(), learning.window, newest)
        self.perturbations = perturbing.sized(usual, strength, costs).scaled(self._plan.perturb)
        learning.advance(fully_perturbed=strength == 1)
        if not self._learners.search:
            learning.advance(validated=())
        if strength == 1:
            words = self.perturbations.in_words(self._channels)
            learning.session.say(f"training against {words}; --perturb scales them")

    def tested(self, chosen: Iterate, runner: Runner, nature: Nature) -> Iterate:
        """Returns the chosen iterate, or the plain policy if the caution proves to be no gain. It says which."""
        learning = self._learning
        session = learning.session
        plain = self._learners.plain
        has_shifts = self.perturbations or self._run.held_out_shifts
        if plain is None or not (self._plan.compares and has_shifts and self._plan.select == "cautious"):
            self.say_untested()
            return chosen
        session.folder.write_policy(learning.window.policy(plain.policy()), PLAIN)
        policies = [learning.whole(session.folder.read_policy(name)) for name in (chosen.name, PLAIN)]
        comparison = compare(self._run, runner, nature, policies, self.perturbations)
        learning.count_steps(validation=comparison.steps)
        for line in [*self._in_words(chosen), *comparison.in_words()]:
            session.say(line)
        if self._plan.inherits:
            session.say("both began from the weights of --init, with any caution that those had")
        if not comparison.favours_caution:
            session.say("the caution does not earn its price, so the run hands over the policy with none")
        elif not (comparison.is_cheap or is_affordable(chosen, learning.progress)):
            session.say("but each level cost over 5% in validation too, so the run hands over the policy with none")
        else:
            return chosen
        return Iterate(PLAIN, value=self._learners.start_value(plain), score=comparison.plain.nominal)

    def say_untested(self) -> None:
        if not isinstance(self._plan.caution, PricedCaution):
            return
        text = "it has no added caution" + (" beyond the family's" if self._plan.uncertain else "")
        if self.perturbations or self._learners.plain:
            text = "its caution is not tested against a policy with none"
            text += "" if self._plan.compares else ", since the budget is too small for that"
        self._learning.session.say(text)

    def _in_words(self, chosen: Iterate) -> list[str]:
        if chosen.caution.lam:
            return [f"the simulator is random, so the backup's caution is --divergence kl --lam {chosen.caution.lam:g}"]
        if chosen.caution.slip:
            return [f"the simulator is deterministic, so the backup's caution is --slip {chosen.caution.slip:g}"]
        return []

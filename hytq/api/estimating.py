"""A policy's value from a log alone, by fitted Q-evaluation."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

from hytq.api.candidates import listed
from hytq.config.defaults import filled, fitting_defaults
from hytq.config.plan import plan_of
from hytq.config.reading import gather
from hytq.config.request import Config, flag, parse
from hytq.errors import InputError, RunError
from hytq.evaluation.axes import Settings
from hytq.evaluation.guarantee import Guarantee
from hytq.evaluation.runs import TrainedRun, caution_in_words
from hytq.files import Json
from hytq.values import default_fail_reward

LOG_SETTINGS = ("columns", "time_limit", "reward", "skip_bad_rows", "divergence", "lam", "alpha", "rho")


def estimate(run: TrainedRun, data: object, settings: Settings) -> Json:
    """Returns what `hytq eval --data --json` prints."""
    from hytq.datasets.logs import read_logs  # Arrow is slow to import

    if run.base:
        raise InputError("--data cannot estimate a policy that sits on a controller or a plant file; use its simulator")
    given = gather(None, settings)
    if unknown := given.keys() - {*LOG_SETTINGS, "fail_reward"}:
        raise InputError(f"{flag(min(unknown))} is for a stress test on a simulator, not for an estimate with --data")
    config = _config_for(run, given)
    log = read_logs(listed(data), config, run.policy.spaces)
    fail_reward = config.fail_reward
    if fail_reward is None:
        fail_reward = default_fail_reward(float(log.transitions.rewards.min()))
    plan = plan_of(config.updated(model=run.folder.locate_model(run.plan.model)))
    robustness = plan.robustness(fail_reward)

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with _without_native_logs():
        from hytq.learner import fqe  # loads TensorFlow, so it waits until the input has been checked

        nominal, robust, coverage_notes = fqe.judge(
            run.policy, log.transitions, config.share_steps is not False, plan.fitting, robustness, plan.seed
        )
    if not math.isfinite(nominal + robust):
        raise RunError("the estimates overflow: the rewards, the fail reward or the level are too far from 1")
    result = {
        "estimate": True,
        "nominal_value": nominal,
        "robust_value": None,
        "guarantee": None,
        "setting": caution_in_words(config),
        "gamma": plan.gamma,
        "transitions": len(log.transitions),
        "notes": [*run.notes(), *log.notes, *coverage_notes],
    }
    if config.level is None:
        return result
    guarantee = Guarantee(robustness.divergence, robustness.level, plan.gamma, fail_reward)
    basis = "The robust value is an estimate from the log, so the bound is one too. P° is the log's model."
    return result | {"robust_value": robust, "guarantee": guarantee.to_json(robust, basis)}


@contextmanager
def _without_native_logs() -> Iterator[None]:
    """XLA writes to the standard error descriptor, whatever TensorFlow's log level."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _config_for(run: TrainedRun, given: Settings) -> Config:
    """Returns the run's config with the settings that the user replaced."""
    trained = run.config
    kept = trained.model_dump() | fitting_defaults(run.plan.model, run.policy.horizon)  # its own may be too brief
    kept |= {"width": trained.width or kept["width"], "dual": None}
    kept |= {"slip": 0.0, "shrink": False, "doubt": 0.0}  # the policy is given, so nothing slips or is shrunk
    if given.get("divergence", trained.chosen_divergence) != trained.chosen_divergence:
        kept |= {"lam": None, "alpha": None, "rho": None}
    if trained.algo == "prorl":  # its config admits no divergence; RPQ's describes the same discounted problem
        kept |= {"algo": "rpq", "divergence": "none", "guard": False, "density_alpha": None, "density_bound": None}
    config = parse(kept | given)
    if config.level is None and config.level_name:
        raise InputError(f"--divergence {config.chosen_divergence} needs --lam for an estimate")
    return filled(config, dual="closed-form" if config.has_closed_form else "fitted")

"""What a run says when it ends: first what its policy earns when it is played, and then what the learner believes."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium

from hytq.config.models import traits
from hytq.config.request import Config
from hytq.errors import describe
from hytq.evaluation.suites import figure
from hytq.runs import stopping
from hytq.runs.folder import RunFolder
from hytq.runs.selection import CAUTION, chosen, robust_value
from hytq.runs.stopping import VALIDATION, Reports
from hytq.simulators.forking import in_fork

EPISODES = 20
_LEAST_SECONDS = 60  # that playing may take; a long run allows as long as it took itself


def ending(folder: RunFolder, factory: Callable[..., gymnasium.Env] | None) -> Iterator[str]:
    config, history = folder.read_run().config, folder.read_checkpoint().history
    last = history[-1]
    if config.env:
        played = in_fork(lambda: _played(folder, config, factory), max(_LEAST_SECONDS, last["time/elapsed"]))
        yield played or "warning: the policy's return is not measured, since the simulator crashed or took too long"
    if last.get("tv/capped_share") == 0:
        yield f"warning: λ = {config.lam:g} caps no target, so it adds no caution; lower --lam for a robust policy"
    report, outcome = chosen(config.select, history), folder.read_outcome()
    if outcome:
        yield from outcome["verdict"]
        yield f"the policy is in {folder.path}"
        return
    if CAUTION in report:
        yield _caution(report, history, bool(config.uncertain))
    parts = [f"finished {last['iteration']} iterations"]
    if config.lanes:
        yield f"stopped since {stopping.reason(config, history) or 'time ran out or a callback said so'}"
    if report is not last:
        parts.append(f"handing over iterate {report['iteration']}")
    if config.step_budget or config.lanes:
        parts.append(f"{last['steps/simulator']:,.0f} steps of the simulator")
    if (value := robust_value(config.select, history)) is not None:
        exact = "exact for the data's own model, where an untried action is worth 0"
        basis = "an estimate" if config.shrink else exact if traits(config.model).exact else "a fitted estimate"
        basis = "measured, since the learner's own estimate was higher" if "value/estimate" in report else basis
        parts.append(f"robust value {value:.4g}{' with its slips' * bool(config.slip)} ({basis})")
    if "tv/capped_share" in last:
        parts.append(f"{last['tv/capped_share']:.0%} of targets capped")
    yield f"{', '.join(parts)}; the policy is in {folder.path}"


def _caution(report: dict[str, Any], history: Reports, family: bool) -> str:
    if not report[CAUTION]:
        if any(one[CAUTION] and VALIDATION in one for one in history):
            return "it has no added caution: each level tried cost over 5% in validation"
        if family:
            return "it has no added caution beyond the family's"
        return "it has no added caution; --uncertain names the parameters in which the real system may differ"
    if "caution/lam" in report:
        kind = f"the simulator is random, so its caution is --divergence kl --lam {report['caution/lam']:g}"
    else:
        kind = f"the simulator is deterministic, so its caution is --slip {report['caution/slip']:g}"
    plain = max(one[VALIDATION] for one in history if VALIDATION in one and not one[CAUTION])
    price = (plain - report[VALIDATION]) / (abs(plain) or 1)
    return (
        f"{kind}; it earns {figure(report[VALIDATION])} in validation, against {figure(plain)} for the best "
        f"earlier iterate with none: a price of {max(0, price):.1%}"
    )


def _played(folder: RunFolder, config: Config, factory: Callable[..., gymnasium.Env] | None) -> str:
    from hytq.api.evaluating import evaluate

    calibrated = folder.read_run().calibration is not None
    given: dict[str, Any] = {"env": factory, "env_args": config.env_args} if factory else {}
    try:
        point = evaluate(folder.path, vary={}, episodes=EPISODES, corrected=calibrated or None, **given)[
            "nominal_point"
        ]
    except Exception as error:
        return f"warning: the policy's return is not measured: {describe(error)}"
    where = f"the {'calibrated' if calibrated else 'nominal'} simulator"
    if point["exact"]:
        return f"the policy earns {figure(point['mean'])} on {where}, exactly, by its model"
    spread = figure(point["high"] - point["mean"], 2)
    return f"the policy earns {figure(point['mean'])} ± {spread} on {where}, over {EPISODES} fresh episodes"

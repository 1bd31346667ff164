"""What a run says when it ends: first what its policy earns when it is played, and then what the learner believes."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium

from hytq.config.models import traits
from hytq.config.request import Config
from hytq.errors import describe
from hytq.evaluation.suites import figure
from hytq.runs.folder import RunFolder
from hytq.runs.selection import robust_value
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
    parts = [f"finished {last['iteration']} iterations"]
    if config.step_budget:
        parts.append(f"{last['steps/simulator']:,.0f} steps of the simulator")
    if (value := robust_value(config.select, history)) is not None:
        exact = "exact for the data's own model, where an untried action is worth 0"
        basis = "an estimate" if config.shrink else exact if traits(config.model).exact else "a fitted estimate"
        parts.append(f"robust value {value:.4g} ({basis})")
    if "tv/capped_share" in last:
        parts.append(f"{last['tv/capped_share']:.0%} of targets capped")
    yield f"{', '.join(parts)}; the policy is in {folder.path}"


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

"""`hytq.evaluate`: a stress test on a simulator, or estimates from a log."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hytq import files
from hytq.config.defaults import filled, fitting_defaults
from hytq.config.plan import plan_of
from hytq.config.reading import gather
from hytq.config.request import LEVELS, Config, flag, parse
from hytq.errors import InputError, RunError
from hytq.evaluation.candidates import by_name, listed, open_candidate, stress_test
from hytq.evaluation.comparison import compare, remarks
from hytq.evaluation.guarantee import Guarantee
from hytq.evaluation.runs import TrainedRun, setting
from hytq.simulators.guests.hosting import ending_guests
from hytq.values import default_fail_reward

LOG_SETTINGS = ("columns", "time_limit", "reward", "skip_bad_rows", "divergence", "lam", "alpha", "rho", "fail_reward")


@ending_guests()
def evaluate(
    run_dir: str | os.PathLike | Callable[..., Any],
    *,
    against: Any = None,
    vary: Mapping[str, Any] | Sequence[str] | str | None = None,
    grid: bool = False,
    data: Any = None,
    plot: str | os.PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """The return of a policy under shift: what `hytq eval --json` prints.

    `run_dir` is a run folder or a controller: `file.py:callable`, an ONNX file, or the callable itself. `against` is
    one more of those, or a list. `vary` holds values or a LOW:HIGH:N by name, or NAME=V1,V2 texts. None stands for the
    run's family or the simulator's default suite, and an empty one for the nominal simulator alone. The settings are
    `episodes`, `seed`, `env` (which may be a factory), `env_args`, `noise`, `horizon`, `fail_reward`, `limit` and
    `corrected`. `"pid"` is the built-in PID. `plot` names a PNG file for one episode of each policy over time.

    With `data`, a log, no simulator is used, and `nominal_value` and `robust_value` are estimated by fitted
    Q-evaluation. The settings are then `columns`, `time_limit`, `reward`, `skip_bad_rows`, `divergence`, `lam`,
    `alpha`, `rho` and `fail_reward`.
    """
    subject = open_candidate(run_dir)
    if data is not None:
        if vary or grid or plot:
            raise InputError(
                f"{'--plot' if plot else '--vary'} needs a simulator, and --data does without: give one of them"
            )
        if against or not isinstance(subject, TrainedRun):
            raise InputError("--data estimates one run's value; a controller and --against need a simulator, --env")
        return _estimate(subject, data, settings)
    if for_logs := [name for name in LOG_SETTINGS[:-1] if settings.get(name) is not None]:
        raise InputError(f"{flag(for_logs[0])} is for an estimate from a log, with --data")
    if plot is not None:
        if Path(plot).suffix.lower() != ".png":
            raise InputError(f"--plot must name a .png file, not {plot}")
        files.check_outputs([Path(plot)], "report")
    rivals = {name: open_candidate(source) for name, source in by_name(listed(against)).items()}
    test, fail_reward = stress_test([subject, *rivals.values()], vary, grid, settings)
    (name,) = by_name([run_dir])
    entries = compare({name: [subject]}, rivals, test, fail_reward, lambda *_: None)
    first, *others = entries
    if plot is not None:
        from hytq.reports.figures import Figures

        with files.output(Path(plot), "report") as file:
            file.write(Figures(entries, None).closed_loop(test))
    return first.results[0] | {"notes": remarks(entries, test), "against": [first.against(one, test) for one in others]}


def _estimate(run: TrainedRun, data: Any, settings: dict[str, Any]) -> dict[str, Any]:
    from hytq.datasets.logs import read_logs

    if run.base:
        raise InputError("--data cannot estimate a policy that sits on a controller or a plant file; use its simulator")
    given = gather(None, settings)
    if unknown := given.keys() - set(LOG_SETTINGS):
        raise InputError(f"{flag(min(unknown))} is for a stress test on a simulator, not for an estimate with --data")
    config = _estimating(run, given)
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
    result: dict[str, Any] = {"estimate": True, "nominal_value": nominal, "robust_value": None, "guarantee": None}
    result |= {"setting": config.chosen_divergence, "gamma": config.gamma, "transitions": len(log.transitions)}
    if config.level is not None:
        guarantee = Guarantee(robustness.divergence, robustness.level, robustness.gamma, robustness.fail_reward)
        basis = "The robust value is an estimate from the log, so the bound is one too. P° is the log's model."
        result |= {"robust_value": robust, "setting": setting(config), "guarantee": guarantee.to_json(robust, basis)}
    return result | {"notes": [*run.notes(), *log.notes, *coverage_notes]}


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


def _estimating(run: TrainedRun, given: dict[str, Any]) -> Config:
    """The run's config with the settings that the user replaced."""
    own = run.config
    # The run's own fits may have too few steps for one pass. The policy is given, so nothing slips or is shrunk.
    kept = (
        own.model_dump()
        | fitting_defaults(str(own.model), run.policy.horizon)
        | {"slip": 0.0, "shrink": False, "doubt": 0.0}
    )
    kept |= {"width": own.width or kept["width"], "dual": None}
    if given.get("divergence", own.chosen_divergence) != own.chosen_divergence:
        kept |= {"lam": None, "alpha": None, "rho": None}
    if own.algo == "prorl":  # its config admits no divergence; RPQ's describes the same discounted problem
        kept |= {"algo": "rpq", "divergence": "none", "guard": False, "density_alpha": None, "density_bound": None}
    config = parse(kept | given)
    if config.level is None and LEVELS[config.chosen_divergence]:
        raise InputError(f"--divergence {config.chosen_divergence} needs --lam for an estimate")
    return filled(config, dual="closed-form" if config.has_closed_form else "fitted")

"""One Q trained in slots, with the defaults and the real nodes."""

import faults
import gymnasium
import numpy as np
import pytest
from live_runs import fingerprint

import hytq
from hytq.evaluation.runs import TrainedRun
from hytq.runs.folder import RunFolder

GRID = np.linspace(-1, 1, 21)[:, None]


class Regulator(gymnasium.Env):
    """The linear-quadratic task. At γ = 0.9 its best gain is 0.5602."""

    observation_space, action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,)), gymnasium.spaces.Box(-3, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-2, 2)
        return np.float32([self.x]), {}

    def step(self, action):
        cost = self.x**2 + action[0] ** 2
        self.x = 0.9 * self.x + 0.5 * action[0] + 0.3 * self.np_random.normal()
        return np.float32([self.x]), -cost, False, False, {}


def test_box_actions_are_learned_online_within_the_budget(tmp_path):
    given = {"env": f"{__file__}:Regulator", "horizon": 50, "gamma": 0.9, "divergence": "none"}
    policy = hytq.train(tmp_path, step_budget=16_000, progress=False, **given)
    assert -np.polyfit(GRID[:, 0], policy.act(GRID)[:, 0], 1)[0] == pytest.approx(0.5602, rel=0.1)
    # The best gain costs 12.07 on these episodes, and doing nothing 27.
    assert hytq.evaluate(tmp_path, vary={}, episodes=400)["nominal"] > -12.5
    assert 15_000 < RunFolder(tmp_path).read_checkpoint().history[-1]["steps/simulator"] <= 16_400
    assert RunFolder(tmp_path).read_run_as_trained().plan.recency == 1  # since its outcomes are random


@pytest.mark.parametrize(
    "task",
    [
        {"env": "Pendulum-v1", "history": 3, "uncertain": {"g": (8.0, 12.0), "action_delay": (0, 1)}, "noise": 0.1},
        {"env": "Taxi-v4", "model": "mlp", "memory": 2e-4},
    ],
    ids=["a family with memory", "masks"],
)
@pytest.mark.usefixtures("in_process")
def test_the_bits_do_not_depend_on_who_holds_a_slot(tmp_path, task):
    """A resumed run's actors play each slot again from its seed, and two copies make them do so at every round."""
    task |= {
        "horizon": 70,
        "width": 8,
        "lanes": 4,
        "iterations": 3,
        "backups": 4,
    }
    hytq.train(tmp_path / "one", progress=False, **task)
    hytq.train(tmp_path / "other", progress=False, actors=2, callback=lambda report: report["iteration"] == 2, **task)
    hytq.train(tmp_path / "other", progress=False, resume=True, actors=1, copies=2)
    assert fingerprint(tmp_path / "other") == fingerprint(tmp_path / "one")


@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(("env", "lookahead"), [("Acrobot-v1", 3), ("MountainCarContinuous-v0", 1)])
def test_before_any_termination_only_a_discrete_task_looks_ahead(tmp_path, env, lookahead):
    hytq.train(tmp_path, env=env, divergence="none", width=8, lanes=2, backups=1, iterations=1, progress=False)
    assert not RunFolder(tmp_path).read_online(0).terminated.any()
    assert RunFolder(tmp_path).read_run_as_trained().plan.lookahead == lookahead


def test_a_long_task_that_depends_on_the_step_turns_to_the_pass(tmp_path, capsys):
    given = {"env": f"{faults.__file__}:HappyHour", "horizon": 70, "model": "mlp", "width": 8, "divergence": "none"}
    policy = hytq.train(tmp_path, iterations=3, step_budget=48_000, **given)
    assert "each step is fitted on its own rows" in capsys.readouterr().err
    assert policy.act([0, 0], [1, 30]).tolist() == [1, 0]


@pytest.mark.usefixtures("in_process")
def test_what_a_run_learns_is_its_state_and_leaves_its_config_alone(tmp_path):
    """It derives a fail reward and a λ, and turns from lanes to a Q for each step."""
    given = {"env": f"{faults.__file__}:HappyHour", "horizon": 70, "model": "mlp", "width": 4, "divergence": "kl"}
    given |= {"lanes": 16, "step_budget": 48_000, "iterations": 2, "progress": False}
    hytq.train(tmp_path / "whole", **given)
    hytq.train(tmp_path / "run", callback=lambda report: True, **given)
    hytq.train(tmp_path / "run", resume=True, **given)
    assert fingerprint(tmp_path / "run") == fingerprint(tmp_path / "whole")

    folder = RunFolder(tmp_path / "run")
    planned = folder.read_run().config
    assert (planned.lam, planned.fail_reward, planned.lanes) == (None, None, 16)
    history = folder.read_checkpoint().history
    assert history[-1]["value/robust"] == RunFolder(tmp_path / "whole").read_checkpoint().history[-1]["value/robust"]
    for _ in range(2):  # the second time, with the checkpoint lost
        trained = TrainedRun(folder.path).config
        assert trained.lam == history[-1]["lam/used"]
        assert (trained.lanes, trained.share_steps, trained.gamma) == (0, False, 1)
        (folder.path / "checkpoint.npz").unlink(missing_ok=True)


def test_init_goes_on_choosing_its_caution_and_takes_a_new_family(tmp_path):
    given = {"env": "Pendulum-v1", "horizon": 70, "width": 8, "backups": 2, "iterations": 1}
    hytq.train(tmp_path / "first", progress=False, **given)
    hytq.train(tmp_path / "next", progress=False, init=tmp_path / "first", uncertain={"g": (9.0, 11.0)})
    run = RunFolder(tmp_path / "next").read_run_as_trained()
    assert (run.config.lanes, run.config.recency, "divergence" in run.derived) == (16, 3, True)


@pytest.mark.parametrize(("exploration", "cut"), [(0.1, True), (0, False)])
@pytest.mark.usefixtures("in_process")
def test_exploring_slots_cut_their_first_episodes_short(tmp_path, exploration, cut):
    given = {"env": f"{__file__}:Regulator", "horizon": 400, "width": 8, "backups": 1, "divergence": "none"}
    hytq.train(tmp_path, iterations=1, step_budget=56_000, exploration=exploration, progress=False, **given)
    rows = RunFolder(tmp_path).read_online(0)
    assert np.count_nonzero((rows.steps == 0) & rows.bootstraps) >= 30 if cut else not rows.truncated.any()

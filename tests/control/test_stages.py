"""The stages of a run with a controller, each called in this process."""

import subprocess
import sys
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces as gym
from small_plants import oven, regulator
from staging import begun, finish, searched

from hytq.control.perturbing import COST, size_perturbations
from hytq.control.pid_loops import TAKEOVER
from hytq.policies.continuous import ActorPolicy
from hytq.policies.functions import Function, Standardiser
from hytq.rollout.runner import LocalRunner
from hytq.training.closing import close
from hytq.training.session import Session


def test_a_run_that_only_searches_has_no_iteration_and_never_imports_the_learner(tmp_path):
    folder = begun(tmp_path / "run", env=oven(tmp_path), search_steps=8000)
    program = f"""import sys
sys.path[:] = {sys.path!r}
import hytq.launch.nodes, staging
staging.finish(staging.RunFolder({str(folder.path)!r}))
print([name for name in sys.modules if name.startswith("hytq.learner")])"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
    assert folder.read_outcome()["iteration"] == 0 and not folder.read_checkpoint().history
    assert not (folder.path / "online").exists()


def test_a_second_launch_tunes_nothing_and_hands_over_the_same_policy(tmp_path):
    folder = begun(tmp_path / "run", env=oven(tmp_path), search_steps=8000)
    config = (folder.path / "config.json").read_bytes()
    assert finish(folder)[0].startswith("PID: power on T")
    policy = (folder.path / "policy.npz").read_bytes()
    assert finish(folder)[0].startswith("training and testing against gains from")
    assert (folder.path / "policy.npz").read_bytes() == policy
    assert (folder.path / "config.json").read_bytes() == config


@pytest.mark.parametrize("none", [{"perturb": 0}, {"divergence": "none"}])
def test_a_run_with_no_caution_has_no_perturbation(tmp_path, none):
    outcome = searched(tmp_path / "run", env=oven(tmp_path), search_steps=8000, **none).read_outcome()
    assert outcome["perturbations"] is None and outcome["exact_gain"] is None


class Dial(gymnasium.Env):
    """Each step pays 1, less `sharpness` times the square of the action."""

    observation_space = gym.Box(0, 1, (1,))
    action_space = gym.Box(-1, 1, (1,))

    def __init__(self, sharpness=1.0, a=0.0, b=0.0, c=0.0, d=0.0):
        self._sharpness = sharpness
        self._bonus = a - b + c - d

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1 + self._bonus - self._sharpness * float(action[0]) ** 2, False, False, {}


def on_dial(tmp_path, stage, **settings):
    """Calls one stage of a run whose controller is already the best, and returns its session."""
    (tmp_path / "mine.py").write_text("def still(observation):\n    return [0.0]")
    folder = begun(tmp_path / "run", env=Dial, horizon=5, improve=f"{tmp_path}/mine.py:still", **settings)
    session = Session(folder, factory=Dial)
    folder.write_policy(session.base)
    with LocalRunner(session.task) as runner:
        stage(session, runner, {})
    return session


@pytest.mark.parametrize("sharpness", [1.0, 100.0, 1000.0])
def test_a_load_is_sized_by_what_it_costs_the_controller(tmp_path, sharpness):
    sizes = on_dial(tmp_path, size_perturbations, env_args={"sharpness": sharpness}, perturb=0.5).perturbations
    affordable = min(0.2, (3 * COST / sharpness) ** 0.5)  # a uniform offset within ±x costs sharpness · x² / 3
    assert 0.4 * affordable < sizes.action_offset.item() / 0.5 < 1.3 * affordable
    assert sizes.action_delay == 1  # half of the usual two steps, which cost a constant action nothing


@pytest.mark.parametrize("search_steps", [100, 10**6])
def test_the_closing_figures_are_of_the_nominal_simulator_and_the_worst_corner(tmp_path, search_steps):
    family = dict.fromkeys("abcd", (-1.0, 1.0))
    figures = on_dial(tmp_path, close, uncertain=family, noise=0.5, search_steps=search_steps).folder.read_closing()
    assert figures["nominal"]["mean"] == 5
    assert figures["worst"]["mean"] == -15 and figures["worst"]["point"] == {"a": -1, "b": 1, "c": -1, "d": 1}


@pytest.mark.parametrize(("takeover", "removed"), [(0.0, False), (TAKEOVER, True)])
def test_a_policy_that_cancels_the_pid_cannot_keep_it_from_removing_a_load(tmp_path, takeover, removed):
    base = replace(regulator(oven(tmp_path)).regulator, takeover=takeover)
    inputs = base.wide.num_inputs
    head = np.zeros((inputs + 1, 1))
    head[inputs - 1] = head[inputs] = -1 / 50  # on the proposal, which is the last input
    weights = {"w": np.zeros((inputs, 1)), "b": np.zeros(1), "head": head, "bias": np.zeros(1)}
    cancelling = ActorPolicy(
        base.wide, None, Function.stationary("shortcut", weights, Standardiser.identity(base.wide))
    )
    episode = base.over(cancelling).for_episode(0)
    heat = 20.0
    for _ in range(600):
        heat += (0.5 * episode.act([[heat, 55]]).item() + 20 - heat) / 8  # 55 takes a power of 70
    assert (abs(heat - 55) < 0.01) == removed

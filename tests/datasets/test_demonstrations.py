"""Logs with no rewards, whose successes are marked, get the rewards and the endings of their simulator."""

import json

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces as gym

from hytq.config.request import Config
from hytq.datasets.collect import collect
from hytq.datasets.logs import read_logs
from hytq.datasets.native import write_log
from hytq.errors import InputError
from hytq.simulators.make import Simulator

LIMIT = 8


class Walk(gymnasium.Env):
    """Action 1 moves right. The goal is at 4, and action 2 is a fall."""

    observation_space = gym.Box(-1, 20, (1,))
    action_space = gym.Discrete(3)

    def __init__(self, step=0, success=1, fall=None, stops=True, tells=True, goal=4):
        self.rewards = {"step": step, "success": success, "fall": fall}
        self.stops = stops
        self.tells = tells
        self.goal = goal

    def reset(self, *, seed=None, options=None):
        self.position = seed % 2 if seed else 0
        return self.observe(), {}

    def observe(self):
        return np.float32([self.position])

    def step(self, action):
        self.position += int(action == 1)
        success = self.position >= self.goal
        info = {"is_success": success} if self.tells else {}
        if action == 2 and self.rewards["fall"] is not None:
            return self.observe(), self.rewards["fall"], True, False, info
        return self.observe(), self.rewards["success" if success else "step"], success and self.stops, False, info


class GoalWalk(Walk):
    """A goal task as in Gymnasium-Robotics. It pays −1 until the goal is reached, or minus the distance."""

    observation_space = gym.Dict({key: gym.Box(-1, 20, (1,)) for key in ("achieved_goal", "desired_goal")})

    def __init__(self, dense=False):
        super().__init__(stops=False)
        self.dense = dense

    def observe(self):
        return {"achieved_goal": np.float32([min(self.position, 4)]), "desired_goal": np.float32([4])}

    def compute_reward(self, achieved, desired, info):
        distance = np.linalg.norm(achieved - desired, axis=-1)
        return -distance if self.dense else -np.float32(distance > 0)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.compute_reward(observation["achieved_goal"], observation["desired_goal"], {}), *rest


def limited(kind, **arguments):
    return lambda: gymnasium.wrappers.TimeLimit(kind(**arguments), LIMIT)


SCRIPTS = [[1] * 8, [0, 0, 1, 1, 1, 1, 0, 0], [0] * 8, [1, 0, 1, 1, 1, 0, 0, 0]]


def recorded(factory, scripts=SCRIPTS):
    """Returns a row for each step of the scripts, with all that the simulator gave."""
    env = factory()
    steps = []
    for episode, actions in enumerate(scripts):
        observation, _ = env.reset(seed=0)
        for action in actions:
            after, reward, terminated, truncated, _ = env.step(action)
            success = env.unwrapped.position >= 4
            steps.append((episode, observation, action, success, reward, terminated))
            observation = after
            if terminated or truncated:
                break
    return pd.DataFrame(steps, columns=["episode", "observation", "action", "success", "reward", "terminated"])


def marked(steps):
    return steps[["episode", "observation", "action", "success"]]


def by_episode(steps):
    return marked(steps).assign(success=steps.groupby("episode").success.transform("last"))


def read_for(factory, *sources, **settings):
    description = Simulator(factory).describe()
    return read_logs(sources, Config(**settings), description.spaces, description.time_limit, factory=factory)


def assert_agrees(log, steps):
    assert log.transitions.rewards.tolist() == steps.reward.tolist()
    assert log.transitions.terminated.tolist() == steps.terminated.tolist()
    assert log.success_share == steps.groupby("episode").success.any().mean()


TASKS = {
    "1 at success, which ends it": limited(Walk),
    "1 for as long as it succeeds": limited(Walk, stops=False),
    "-1 until it succeeds": limited(Walk, step=-1, success=0, stops=False),
    "a prize of its own, and no info": limited(Walk, step=-0.25, success=10, tells=False),
    "-1 even for the last step, and no info": limited(Walk, step=-1, success=-1, tells=False),
    "goals": limited(GoalWalk),
    "goals that a wrapper pays otherwise": lambda: gymnasium.wrappers.TransformReward(
        limited(GoalWalk)(), lambda reward: reward + 1
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_marks_for_each_row_give_the_simulators_rewards_and_endings(task):
    steps = recorded(TASKS[task])
    assert_agrees(read_for(TASKS[task], marked(steps)), steps)


@pytest.mark.parametrize("factory", [limited(Walk), limited(GoalWalk), limited(GoalWalk, dense=True)])
def test_marks_for_each_episode_do_too_where_the_step_of_success_is_known(factory):
    steps = recorded(factory)
    assert_agrees(read_for(factory, by_episode(steps)), steps)


def test_marks_for_each_episode_are_refused_where_the_step_of_success_matters_and_is_unknown():
    factory = TASKS["-1 until it succeeds"]
    with pytest.raises(InputError, match="says which episodes succeeded but not when"):
        read_for(factory, by_episode(recorded(factory)))


def test_rows_after_a_success_that_ends_the_simulators_episode_are_dropped():
    log = read_for(limited(Walk), marked(recorded(limited(Walk, stops=False))))
    assert_agrees(log, recorded(limited(Walk)))
    assert "data: dropped 9 rows after a first success" in log.notes


def test_demonstrations_that_stop_at_a_success_are_cut_off_where_the_simulator_goes_on():
    rows = read_for(limited(Walk, stops=False), recorded(limited(Walk)).drop(columns="reward")).transitions
    assert not rows.terminated.any()
    assert rows.bootstraps.tolist() == (~rows.truncated).tolist()


@pytest.mark.parametrize(("step", "success"), [(0, 1), (-1, 0)])
def test_a_success_that_no_replay_reaches_pays_what_is_usual_and_says_so(step, success):
    steps = recorded(limited(Walk, step=step, success=success))
    log = read_for(limited(Walk, step=step, success=success, goal=99), marked(steps))
    assert_agrees(log, steps)
    assert f"succeeds earns {success}, and any other {step}" in log.notes[-1]
    assert "no replay reached" in log.notes[-1]


def test_failures_that_terminate_need_their_flag_and_get_their_penalty():
    factory = limited(Walk, fall=-5)
    steps = recorded(factory, [*SCRIPTS, [1, 2]])
    with pytest.raises(InputError, match="add a column 'terminated'"):
        read_for(factory, marked(steps))
    assert_agrees(read_for(factory, steps.drop(columns="reward")), steps)


def test_a_simulator_with_dense_rewards_is_refused(cli, tmp_path):
    steps = {"observations": np.ones((9, 3)), "actions": np.ones((9, 1)), "episode": np.zeros(9)}
    np.savez(tmp_path / "log.npz", **steps, success=True)
    result = cli("data", "inspect", tmp_path / "log.npz", "--env", "Pendulum-v1")
    result.assert_refused("pays for more than success", "--reward")


STEPS = recorded(limited(Walk))
LAST = STEPS.episode != STEPS.episode.shift(-1)
OUTCOMES = by_episode(STEPS).success
ARRAYS = {"observations": np.stack(STEPS.observation), "actions": STEPS.action.to_numpy()}
WAYS_TO_MARK = {
    "each row": STEPS.success,
    "as numbers": STEPS.success.astype(float),
    "each row of an episode alike": OUTCOMES,
    "in words": OUTCOMES.map({True: "Success", False: "failed"}),
    "only each last row": OUTCOMES.where(LAST),
    "only each first row": OUTCOMES.where(LAST.shift(fill_value=True)),
    "only the successes": OUTCOMES.map({True: "yes", False: ""}),
}


@pytest.mark.parametrize("way", WAYS_TO_MARK)
def test_with_no_simulator_success_pays_one_and_terminates(read, way):
    log = read(marked(STEPS).assign(success=WAYS_TO_MARK[way]).to_csv(index=False))
    assert_agrees(log, STEPS)
    assert "a step that succeeds earns 1, and any other 0, which is assumed" in "".join(log.notes)


@pytest.mark.parametrize(
    "arrays",
    [
        {"is_success": STEPS.success.to_numpy()[:, None], "episode": STEPS.episode},
        {"infos/is_success": STEPS.success, "dones": LAST, "timeouts": LAST & ~STEPS.success},
        {"success": [1, 1, 0, 1], "episode_starts": LAST.shift(fill_value=True)},
        {"success": [True, True, False, True], "truncations": LAST},
    ],
)
def test_an_npz_may_have_a_mark_for_each_row_or_for_each_episode(tmp_path, arrays):
    np.savez(tmp_path / "log.npz", **ARRAYS, **arrays)
    assert_agrees(read_for(limited(Walk), tmp_path / "log.npz"), STEPS)


def test_a_file_for_each_demonstration_may_have_one_mark(tmp_path):
    for number in range(4):
        rows = STEPS.episode == number
        arrays = {key: array[rows] for key, array in ARRAYS.items()}
        np.savez(tmp_path / f"{number}.npz", **arrays, truncated=LAST[rows], solved=number != 2)
    assert_agrees(read_for(limited(Walk), *sorted(tmp_path.iterdir()), columns={"success": "solved"}), STEPS)


def test_a_mark_beside_a_final_observation_belongs_to_the_step_before(read):
    log = read("episode,observation,action,success\na,1,1,0\na,2,1,0\na,3,,1\nb,1,0,0\nb,1,,0")
    assert log.transitions.rewards.tolist() == [0, 1, 0]


@pytest.mark.parametrize("columns", [{}, {"next.reward": 0.0}])
def test_lerobots_next_success_with_no_rewards_or_with_only_zeros(tmp_path, columns):
    frames = {"episode_index": STEPS.episode, "frame_index": STEPS.groupby("episode").cumcount()}
    frames |= {"observation.state": STEPS.observation, "action": STEPS.action, "next.success": STEPS.success}
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta" / "info.json").write_text(json.dumps({"fps": 10}))
    (tmp_path / "data" / "chunk-000").mkdir(parents=True)
    pd.DataFrame(frames | {"next.done": LAST} | columns).to_parquet(tmp_path / "data/chunk-000/file-000.parquet")
    assert_agrees(read_for(limited(Walk), tmp_path), STEPS)


def robomimic(path, steps, dones=None, attribute=False):
    with h5py.File(path, "w") as file:
        for number, rows in steps.groupby("episode"):
            demo = file.create_group(f"data/demo_{number}")
            demo.update({"obs/x": np.stack(rows.observation), "actions": rows.action})
            if dones is not None:
                demo["dones"] = dones[rows.index].astype(int)
            if attribute:
                demo.attrs["success"] = rows.success.iloc[-1]
    return path


def test_robomimics_successes_are_an_attribute_or_are_in_its_dones(tmp_path):
    path = tmp_path / "demos.hdf5"
    assert_agrees(read_logs([robomimic(path, STEPS, attribute=True)], Config()), STEPS)
    steps = recorded(limited(Walk, stops=False))
    last = steps.episode != steps.episode.shift(-1)
    for dones in (steps.success, steps.success | last):
        assert read_logs([robomimic(path, steps, dones)], Config()).transitions.rewards.tolist() == list(steps.reward)
    with pytest.raises(InputError, match=r"no 'rewards' array.*--column success=NAME"):
        read_logs([robomimic(path, steps, last)], Config())


@pytest.mark.parametrize(
    ("marks", "problem"),
    [
        (STEPS.success / 2, "row 3: 'success' should be true or false"),
        (OUTCOMES.map({True: "yes", False: "nearly"}), "row 10: 'success' should be true or false"),
        (OUTCOMES.where(STEPS.episode != 1), "row 4: 'success' is empty"),
        ([None] * 23, "'success' is empty; expected true or false"),
        ([1, 0, 1], "has 3 values; expected one for each of 23 rows, or for each of the 4 episodes"),
    ],
)
def test_unclear_marks_are_refused_unless_the_log_has_rewards(marks, problem):
    with pytest.raises(InputError, match=problem):
        read_logs([dict(marked(STEPS).items()) | {"success": marks}], Config())
    log = read_logs([dict(STEPS.items()) | {"success": marks}], Config())
    assert log.transitions.rewards.tolist() == STEPS.reward.tolist()


def test_rewards_that_were_assumed_do_not_bind_a_converted_log(tmp_path):
    factory = TASKS["-1 until it succeeds"]
    steps = recorded(factory)
    write_log(tmp_path / "log.npz", read_logs([marked(steps)], Config()))
    assert_agrees(read_for(factory, tmp_path / "log.npz"), steps)


def test_beside_a_log_with_rewards_the_simulator_is_needed():
    with pytest.raises(InputError, match="another log has rewards: give --env"):
        read_logs([marked(STEPS), STEPS], Config())
    assert read_for(limited(Walk), marked(STEPS), STEPS).transitions.rewards.tolist() == 2 * STEPS.reward.tolist()


def test_inspect_gives_the_share_of_episodes_that_succeed_at_any_step(cli, tmp_path):
    text = "episode,observation,action,success\nx,0,0,0\nx,1,0,1\nx,2,0,0\ny,0,0,1\ny,1,0,1\nz,0,0,0\nz,1,0,0\n"
    (tmp_path / "log.csv").write_text(text)
    assert cli("data", "inspect", tmp_path / "log.csv", "--json").json["success"] == 2 / 3
    assert "2 of 3 episodes (67%)" in cli("data", "inspect", tmp_path / "log.csv").out


def test_a_collected_log_keeps_the_simulators_successes(tmp_path):
    log = collect(Simulator(limited(Walk)), "random", episodes=40)
    write_log(tmp_path / "log.npz", log)
    assert 0 < read_logs([tmp_path / "log.npz"], Config()).success_share == log.returns.mean() < 1

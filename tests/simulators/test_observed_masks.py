"""A mask inside the observation, as RLlib and PettingZoo have it."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import hytq
from hytq import user_code
from hytq.config.request import Config
from hytq.datasets.logs import Log, read_logs
from hytq.datasets.native import write_log
from hytq.simulators.make import Simulator
from hytq.spaces import Spaces
from hytq.transitions import Transitions

PICK = f"{Path(__file__).with_name('forms.py')}:Pick"


@pytest.mark.parametrize("history", [1, 2])
def test_training_and_act_keep_to_it_with_no_flag(tmp_path, history):
    settings = {"horizon": 3, "divergence": "none", "model": "linear", "iterations": 3, "history": history}
    policy = hytq.train(tmp_path, env=PICK, progress=False, **settings).for_episode(0)
    env = user_code.load(PICK)()  # it raises at a forbidden action
    observation, _ = env.reset()
    total = 0
    for h in range(3):
        observation, reward, *_ = env.step(policy.act([observation], h)[0])
        total += reward
    assert total == 12
    for allowed in np.eye(5, dtype=np.int8):
        assert policy.act([observation | {"action_mask": allowed}], 0) == allowed.argmax()
    assert policy.act([observation], 0, mask=[[0, 0, 0, 0, 1]]) == 4
    assert policy.act([observation | {"action_mask": np.zeros(5, np.int8)}], 0) in range(5)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("with_simulator", [True, False])
def test_a_log_needs_no_other_mask(tmp_path, dtype, with_simulator):
    env = user_code.load(PICK)(dtype=dtype)
    observations = [env.reset()[0], *(env.step(action)[0] for action in (4, 0))]
    unmasked = Spaces(env.observation_space, env.action_space)
    frames = unmasked.frames(unmasked.columns(observations))
    flags = np.zeros(2, bool), np.array([False, True]), np.arange(2), np.ones(2, bool)
    rows = Transitions.of(frames[:-1], np.int32([4, 0]), np.ones(2), frames[1:], *flags)
    write_log(tmp_path / "log.npz", Log(rows, unmasked))
    described = Simulator(PICK, {"dtype": dtype}).describe().spaces if with_simulator else None
    extras = read_logs([tmp_path / "log.npz"], Config(), described).transitions.extras
    assert extras["mask"].tolist() == [[1, 1, 1, 1, 1], [1, 1, 1, 1, 0]]
    assert extras["next_mask"].tolist() == [[1, 1, 1, 1, 0], [0, 1, 1, 1, 0]]


def test_one_that_does_not_fit_the_actions_is_refused_unless_masks_are_off():
    with pytest.raises(hytq.InputError, match=r"each of the 5 actions.*--no-action-mask"):
        Simulator(PICK, {"mask_size": 4}).describe()
    assert not Simulator(PICK, {"mask_size": 4}, action_mask=False).describe().spaces.masked


def test_it_may_have_a_part_for_each_component_of_the_action():
    parts = spaces.Tuple([spaces.MultiBinary(2), spaces.Box(0, 1, (3,))])
    both = Spaces(spaces.Dict(about=spaces.Box(0, 9), action_mask=parts), spaces.MultiDiscrete([2, 3]))
    columns = both.columns([{"about": [7], "action_mask": ([0, 1], [1, 0, 1])}])
    assert both.actions[both.mask(both.observed_masks(columns))[0]].tolist() == [[1, 0], [1, 2]]

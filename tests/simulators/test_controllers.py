import sys
from dataclasses import replace

import gymnasium
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from playing import play_rows

import hytq
from hytq.policies.controllers.controller import Controller
from hytq.simulators.make import Simulator


def played(source, env="CartPole-v1", episodes=3, horizon=6, names=None, clipped=lambda: None, **options):
    simulator = Simulator(env, **options)
    spaces = replace(simulator.describe().spaces, action_names=names)
    return play_rows(simulator, episodes, horizon, Controller(source).chooser(spaces, clipped)).recorded


def onnx_file(path, nodes, inputs, outputs, **constants):
    """`inputs` and `outputs` hold the shapes of float tensors, by name."""
    ends = [
        [helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, v) for k, v in one.items()]
        for one in (inputs, outputs)
    ]
    arrays = [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()]
    graph = helper.make_graph([helper.make_node(*node) for node in nodes], "controller", *ends, arrays)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


class Counting:
    def __init__(self):
        self.calls = 0

    def __call__(self, observation):
        self.calls += 1
        return [self.calls / 4]


def test_a_class_gets_an_instance_for_each_episode():
    rows = played(Counting, "Pendulum-v1", episodes=70, horizon=3)  # more than run side by side
    assert rows.actions.ravel().tolist() == [0.25, 0.5, 0.75] * 70


@pytest.mark.parametrize(
    "controller",
    [
        lambda observation, step: step % 2,
        lambda observation, h=9, /: h % 2,
        lambda observation, mask, h: mask[h % 2] * h % 2,
    ],
)
def test_a_second_parameter_receives_the_step(controller):
    rows = played(controller)
    assert np.array_equal(rows.actions, rows.steps % 2)


def test_a_parameter_named_mask_receives_the_allowed_actions():
    def last_allowed(observation, mask):
        return np.flatnonzero(mask)[-1]

    rows = played(last_allowed, "Taxi-v4", action_mask=True)
    taxi = gymnasium.make("Taxi-v4").unwrapped
    assert rows.actions.tolist() == [np.flatnonzero(taxi.action_mask(int(s)))[-1] for s in rows.observations[:, 0]]
    assert Controller(last_allowed).masked and not Controller(Counting).masked


def test_actions_may_be_named():
    rows = played(lambda observation, h: "right" if h % 2 else "left", names=("left", "right"))
    assert np.array_equal(rows.actions, rows.steps % 2)
    with pytest.raises(hytq.InputError, match=r"\(left, right\).*'up'"):
        played(lambda observation: "up", names=("left", "right"))


def test_a_continuous_action_is_held_to_its_bounds_and_nan_is_refused():
    clips = []
    rows = played(lambda observation, h: 1.5 * h, "Pendulum-v1", 1, 3, clipped=lambda: clips.append(True))
    assert (rows.actions.ravel().tolist(), len(clips)) == ([0, 1.5, 2], 1)
    for action in (np.nan, np.inf, None):
        with pytest.raises(hytq.InputError, match="should return one action"):
            played(lambda observation, action=action: action, "Pendulum-v1")


def test_a_controller_that_exits_has_failed():
    with pytest.raises(hytq.RunError, match="failed at step 0: SystemExit"):
        played(lambda observation: sys.exit(0))


@pytest.mark.parametrize(("given", "scores"), [(["batch", 4], ["batch", 2]), ([1, 4], [1, 2]), ([4], [2])])
def test_anothers_onnx_file_of_scores_takes_the_best(tmp_path, given, scores):
    lean = [[0, 0], [0, 0], [-1, 1], [0, 0]]
    path = onnx_file(tmp_path / "q.onnx", [("MatMul", ["x", "w"], ["q"])], {"x": given}, {"q": scores}, w=lean)
    rows = played(path, episodes=8)
    assert np.array_equal(rows.actions, rows.observations[:, 2] > 0) and 0 < rows.actions.mean() < 1


def test_an_onnx_files_memory_is_carried_through_each_episode(tmp_path):
    nodes = [("Add", ["memory", "quarter"], ["next_memory"]), ("Identity", ["memory"], ["action"])]
    shapes = (
        {"observation": ["batch", 3], "memory": ["batch", 1]},
        {"next_memory": ["batch", 1], "action": ["batch", 1]},
    )
    rows = played(onnx_file(tmp_path / "m.onnx", nodes, *shapes, quarter=0.25), "Pendulum-v1", 70, 3)
    assert rows.actions.ravel().tolist() == [0, 0.25, 0.5] * 70


def test_what_cannot_be_a_controller_is_refused(tmp_path):
    (tmp_path / "text.onnx").write_text("weights")
    two = onnx_file(tmp_path / "two.onnx", [("Add", ["a", "b"], ["c"])], {"a": [1], "b": [1]}, {"c": [1]})
    wide = onnx_file(tmp_path / "wide.onnx", [("Identity", ["a"], ["c"])], {"a": ["batch", 5]}, {"c": ["batch", 5]})
    cases = [
        (tmp_path / "missing.onnx", "cannot read"),
        (tmp_path / "text.onnx", "as ONNX"),
        (two, "one observation"),
        (wide, "takes observations of 5 values"),
        (lambda: 0, "should take"),
        (dict, "__call__"),
    ]
    for source, words in cases:
        with pytest.raises(hytq.InputError, match=words):
            played(source)

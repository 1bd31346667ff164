"""An ONNX file as a controller: one that `hytq export` wrote, or any other that maps observations to actions."""

import json
import math
import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from hytq.errors import InputError
from hytq.policies.moment import Moment
from hytq.spaces import Spaces

_TYPES = {"float": "float32", "double": "float64"}  # ONNX's other names are NumPy's


def open_session(model: str | bytes) -> Any:
    """Returns ONNX Runtime's session for a path or a file's bytes, on one thread and with no log."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxFile:
    """Its inputs are the observation, and by name `h`, `mask`, and any memory X that comes back as `next_X`.

    The action is the output named `action`, or else the first. As in Stable-Baselines3's files, an action that comes
    straight from a tanh is stretched to the bounds, and an image may be taken with its channels first.
    """

    def __init__(self, path: str) -> None:
        try:
            self._session = open_session(path)
            about = json.loads(self._session.get_modelmeta().custom_metadata_map.get("hytq", "{}"))
        except Exception as error:  # the runtime's errors have no common class
            raise InputError(f"cannot run {path} as ONNX: {error}") from error
        self.spaces = Spaces.from_json(about) if about else None
        self.horizon = about.get("horizon")
        self._inputs = {value.name: value for value in self._session.get_inputs()}
        outputs = [value.name for value in self._session.get_outputs()]
        self.masked = "mask" in self._inputs
        self.memories = [name for name in self._inputs if f"next_{name}" in outputs]
        self.remembers = bool(self.memories)
        self._outputs = ["action" if "action" in outputs else outputs[0], *(f"next_{name}" for name in self.memories)]
        others = [name for name in self._inputs if name not in ("h", "mask", *self.memories)]
        if len(others) != 1:
            raise InputError(
                f"{path} should take one observation, and perhaps h and mask, not {', '.join(self._inputs)}"
            )
        self._path = path
        self._observation = others[0]
        self._squashed = not about and _ends_in_tanh(path, self._outputs[0])

    @staticmethod
    def open(path: str | os.PathLike) -> "OnnxFile":
        path = os.path.abspath(os.path.expanduser(path))
        try:
            return _opened(path, os.stat(path).st_mtime_ns)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from error

    def asking(self, spaces: Spaces) -> Callable[[Moment], np.ndarray]:
        memories: dict[str, dict[int, np.ndarray]] = {name: {} for name in self.memories}
        shape = self._inputs[self._observation].shape
        row = shape if all(isinstance(size, int) for size in shape) else shape[1:]
        if all(isinstance(size, int) for size in row) and math.prod(row) != spaces.num_columns:
            raise InputError(
                f"{self._path} takes observations of {math.prod(row)} values, "
                f"and those of {spaces.observation} have {spaces.num_columns}"
            )

        given = spaces.observation.shape or ()
        channels_first = len(given) == 3 and tuple(row[-3:]) == (given[2], *given[:2]) != given

        def ask(now: Moment) -> np.ndarray:
            count = len(now.columns)
            episodes = now.episodes.tolist()
            mask = np.ones((count, spaces.num_actions)) if now.mask is None else now.mask
            seen = np.moveaxis(now.columns.reshape(count, *given), -1, 1) if channels_first else now.columns
            rows = {self._observation: seen, "h": np.full(count, now.h), "mask": mask}
            for name, by_episode in memories.items():
                if now.h == 0:
                    by_episode |= dict.fromkeys(episodes, np.zeros(math.prod(self._inputs[name].shape[1:])))
                rows[name] = np.array([by_episode[episode] for episode in episodes])
            actions, *following = self._run(rows, count)
            for by_episode, memory in zip(memories.values(), following, strict=True):
                by_episode.update(zip(episodes, memory, strict=True))
            if isinstance(spaces.action, gym.Discrete) and actions.shape[1] == spaces.num_actions > 1:
                return spaces.simulator_actions(actions.argmax(axis=1))  # a score for each action
            if self._squashed and isinstance(box := spaces.action, gym.Box) and actions.shape[1] == box.low.size:
                return box.low.ravel() + (actions + 1) / 2 * (box.high - box.low).ravel()
            return actions

        return ask

    def _run(self, rows: dict[str, np.ndarray], count: int) -> list[np.ndarray]:
        """Returns the outputs, [count, values] each. A file with no axis for a batch is given one row at a time."""
        fixed = all(isinstance(size, int) for size in self._inputs[self._observation].shape)
        results = []
        for part in np.arange(count)[:, None] if fixed else [np.arange(count)]:
            feed = {}
            for name, wanted in self._inputs.items():
                kind = wanted.type.removeprefix("tensor(").removesuffix(")")
                shape = [size if isinstance(size, int) else -1 for size in wanted.shape]
                if shape[:1] == [-1]:
                    shape[0] = len(part)
                feed[name] = rows[name][part].reshape(shape).astype(_TYPES.get(kind, kind))
            results.append([np.reshape(output, (len(part), -1)) for output in self._session.run(self._outputs, feed)])
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def _ends_in_tanh(path: str, output: str) -> bool:
    import onnx

    makers = {name: node for node in onnx.load(path, load_external_data=False).graph.node for name in node.output}
    while output in makers and makers[output].op_type in ("Identity", "Reshape", "Cast", "Squeeze", "Flatten"):
        output = makers[output].input[0]
    return output in makers and makers[output].op_type == "Tanh"


@lru_cache(maxsize=8)
def _opened(path: str, modified: int) -> OnnxFile:
    return OnnxFile(path)

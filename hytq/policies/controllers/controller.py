"""A controller that the user already has, as a function, a class or an ONNX file, made to choose in a rollout."""

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces as gym
from gymnasium.vector.utils import batch_space, iterate

from hytq import user_code
from hytq.errors import InputError, RunError, describe
from hytq.policies.controllers.onnx_controller import OnnxFile
from hytq.policies.moment import Chooser, Moment
from hytq.spaces import Spaces


def is_controller(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        return not os.path.isdir(source) and (user_code.is_reference(str(source)) or _is_onnx(source))
    return callable(source)


def _is_onnx(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and str(source).lower().endswith(".onnx")


@dataclass(frozen=True)
class Controller:
    source: Any  # file.py:name, the path of an ONNX file, or a Python callable
    tabulates = False  # as `Policy.tabulates`: it is scored only by playing it

    @property
    def name(self) -> str:
        source = self.source
        return getattr(source, "__name__", type(source).__name__) if callable(source) else str(source)

    @property
    def onnx(self) -> OnnxFile | None:
        return OnnxFile.open(self.source) if _is_onnx(self.source) else None

    @property
    def masked(self) -> bool:
        """Whether it asks for the allowed actions."""
        return self.onnx.masked if self.onnx else "mask" in _Function(self).named

    @property
    def remembers(self) -> bool:
        """Whether it is given a memory for each episode."""
        return bool(self.onnx.memories) if self.onnx else inspect.isclass(_Function(self).target)

    def chooser(self, spaces: Spaces, clipped: Callable[[], None] = lambda: None) -> Chooser:
        """A continuous action is held to its bounds, as an actuator would hold it, and `clipped` is then called."""
        ask = self.onnx.asking(spaces) if self.onnx else _Function(self).asking(spaces)
        names = dict(zip(spaces.action_names, spaces.actions, strict=True)) if spaces.action_names else {}

        def choose(now: Moment) -> np.ndarray:
            try:
                answers = ask(now)
            except (Exception, SystemExit) as error:
                raise RunError(f"{self.name} failed at step {now.h}: {describe(error)}") from error
            try:
                actions = np.array([names.get(x.item(), x) if names and x.size == 1 else x for x in answers])
                if spaces.continuous and isinstance(box := spaces.action, gym.Box):
                    wanted = actions.astype(np.float64).reshape(len(actions), *box.shape)
                    actions = np.where(np.isfinite(wanted), np.clip(wanted, box.low, box.high), wanted)
                    if not np.allclose(actions, wanted):
                        clipped()
                return spaces.stored_actions(actions)
            except (ValueError, TypeError) as error:
                known = f" ({', '.join(names)})" if names else ""
                raise InputError(f"{self.name} should return one action in {spaces.action}{known}: {error}") from error

        return choose


class _Function:
    """Takes one observation. A second parameter receives the step if it has no default or is named `h`, and one named
    `mask` the allowed actions. A class is made anew for each episode, and its instance is called."""

    def __init__(self, controller: Controller) -> None:
        source = controller.source
        self.target = source if callable(source) else user_code.load(str(source))
        method = partial(self.target.__call__, None) if inspect.isclass(self.target) else self.target
        if inspect.isclass(self.target) and "__call__" not in dir(self.target):
            raise InputError(f"the class {controller.name} should have a method __call__(self, observation)")
        self.named = inspect.signature(method).parameters
        others = [parameter for parameter in self.named.values() if parameter.name != "mask"]
        positional = [parameter for parameter in others if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD]
        if not others or sum(parameter.default is parameter.empty for parameter in positional) > 2:
            raise InputError(f"{controller.name} should take (observation) or (observation, h), and return an action")
        second = positional[1] if len(positional) > 1 else None
        self._step = second if second and (second.default is second.empty or second.name == "h") else None

    def asking(self, spaces: Spaces) -> Callable[[Moment], list[np.ndarray]]:
        batched = batch_space(spaces.observation, 1)
        instances: dict[int, Any] = {}

        def ask(now: Moment) -> list[np.ndarray]:
            observations = iterate(batched, spaces.observations(now.columns.copy()))
            if isinstance(spaces.observation, gym.Discrete):
                observations = map(int, observations)
            actions = []
            for row, (episode, observation) in enumerate(zip(now.episodes.tolist(), observations, strict=True)):
                if now.h == 0 or episode not in instances:
                    instances[episode] = self.target() if inspect.isclass(self.target) else self.target
                mask = np.ones(spaces.num_actions, bool) if now.mask is None else now.mask[row].copy()
                action = self._call(instances[episode], observation, now.h, mask)
                actions.append(np.array(spaces.flattened([action])[0]))
            return actions

        return ask

    def _call(self, function: Callable[..., Any], observation: Any, h: int, mask: np.ndarray) -> Any:
        given = ({self._step.name: h} if self._step else {}) | ({"mask": mask} if "mask" in self.named else {})
        leading = [given.pop(self._step.name)] if self._step and self._step.kind is self._step.POSITIONAL_ONLY else []
        return function(observation, *leading, **given)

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
    def _opened(self) -> "OnnxFile | _Function":
        return self.onnx or _Function(self)

    @property
    def masked(self) -> bool:
        """Whether it asks for the allowed actions."""
        return self._opened.masked

    @property
    def remembers(self) -> bool:
        """Whether it is given a memory for each episode."""
        return self._opened.remembers

    def chooser(self, spaces: Spaces, clipped: Callable[[], None] = lambda: None) -> Chooser:
        """Returns what asks it. One outside a Box is held to it, as by an actuator, and `clipped` is called."""
        ask = self._opened.asking(spaces)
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
    """A function of one observation, or a class that is made anew for each episode and whose instance is called.

    A second parameter receives the step if it has no default or is named `h`, and one named `mask` the allowed actions.
    """

    def __init__(self, controller: Controller) -> None:
        source = controller.source
        self._target = source if callable(source) else user_code.load(str(source))
        self.remembers = inspect.isclass(self._target)
        if self.remembers and "__call__" not in dir(self._target):
            raise InputError(f"the class {controller.name} should have a method __call__(self, observation)")
        signature = inspect.signature(partial(self._target.__call__, None) if self.remembers else self._target)
        parameters = dict(signature.parameters)
        self.masked = parameters.pop("mask", None) is not None
        positional = [x for x in parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
        if not parameters or sum(x.default is x.empty for x in positional) > 2:
            raise InputError(f"{controller.name} should take (observation) or (observation, h), and return an action")
        self._step = next((x for x in positional[1:2] if x.default is x.empty or x.name == "h"), None)

    def asking(self, spaces: Spaces) -> Callable[[Moment], list[np.ndarray]]:
        batched = batch_space(spaces.observation, 1)
        instances = {}

        def ask(now: Moment) -> list[np.ndarray]:
            observations = iterate(batched, spaces.observations(now.columns.copy()))
            if isinstance(spaces.observation, gym.Discrete):
                observations = map(int, observations)
            masks = np.ones((len(now.columns), spaces.num_actions), bool) if now.mask is None else now.mask.copy()
            actions = []
            for episode, observation, mask in zip(now.episodes.tolist(), observations, masks, strict=True):
                if now.h == 0 or episode not in instances:
                    instances[episode] = self._target() if self.remembers else self._target
                action = self._call(instances[episode], observation, now.h, mask)
                actions.append(np.array(spaces.flattened([action])[0]))
            return actions

        return ask

    def _call(self, function: Callable, observation: object, h: int, mask: np.ndarray) -> object:
        named: dict[str, object] = {"mask": mask} if self.masked else {}
        if self._step and self._step.kind is self._step.POSITIONAL_ONLY:
            return function(observation, h, **named)
        if self._step:
            named[self._step.name] = h
        return function(observation, **named)

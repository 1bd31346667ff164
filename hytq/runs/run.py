"""What is fixed about a run, which is what `config.json` holds and what actors are sent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hytq.config.defaults import with_backward_pass
from hytq.config.plan import HytqPlan, Plan, hytq_plan, plan_of
from hytq.config.request import Config, parse
from hytq.files import Json
from hytq.policies.packing import pack, unpack
from hytq.policies.regulator import Regulator
from hytq.runs.calibration import Calibration
from hytq.runs.learned import Learned
from hytq.spaces import Spaces

_PLAIN_FIELDS = (
    "digests",
    "derived",
    "margins",
    "takes_arrays",
    "deterministic",
    "held_out_shifts",
)  # as JSON has them


@dataclass(frozen=True)
class Run:
    """What is fixed about a run."""

    config: Config  # resolved, by the names of the flags
    spaces: Spaces
    digests: dict[str, str]  # SHA-256 of the logs, of the user's "env" and "model" files, and of what those import
    derived: Sequence[str] = ()  # settings that the user left to the run, which may revise them
    calibration: Calibration | None = None  # with --real. The config's ranges are then the narrowed ones
    base: Regulator | None = None  # what the policy sits on. `spaces` are then its wide ones
    margins: Sequence[float] = ()  # of each limit
    takes_arrays: bool = False  # whether the simulator steps many episodes at about the cost of one
    deterministic: bool = False  # whether the same starts and actions gave the same steps, in a trial
    held_out_shifts: Sequence[Json] = ()  # settings of the simulator under which the run tests its caution

    @cached_property
    def plan(self) -> Plan:
        return plan_of(self.config, self.derived)

    @cached_property
    def hytq(self) -> HytqPlan:
        """The plan, for the parts that only HyTQ has."""
        return hytq_plan(self.config, self.derived)

    def as_followed(self, learned: Learned) -> "Run":
        """Returns the run whose plan is followed, which is another once the first has proved unfit."""
        if not learned.backward_pass:
            return self
        config = with_backward_pass(self.config, self.derived, self.hytq.horizon)
        return replace(self, config=config.updated(share_steps=False) if learned.separate_steps else config)

    def as_trained(self, learned: Learned) -> "Run":
        """Returns the run with the config that describes its policy, in which what it has learned is filled in."""
        settings = {name: value for name, value in vars(learned).items() if name in Config.model_fields}
        changes = {name: value for name, value in settings.items() if value is not None}
        if learned.divergence:  # whose λ, or lack of one, replaces any other
            changes["lam"] = learned.lam
        return replace(self, config=self.config.updated(**changes)).as_followed(learned)

    @property
    def is_judged(self) -> bool:
        """Whether it ends with a test on fresh episodes, which writes its outcome."""
        return "accept" in self.plan.stages

    def to_json(self) -> Json:
        content = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        content |= {"config": self.config.model_dump(mode="json"), "spaces": self.spaces.to_json(), "base": None}
        if self.base:
            about, arrays = pack(self.base)
            nothing: Any = None
            listed = {name: [x.dtype.str, np.where(np.isnan(x), nothing, x).tolist()] for name, x in arrays.items()}
            content["base"] = [about, listed]
        return content | {"calibration": self.calibration and self.calibration.to_json()}

    @classmethod
    def from_json(cls, content: Json) -> "Run":
        parts = {name: content[name] for name in _PLAIN_FIELDS}
        if content.get("calibration"):
            parts["calibration"] = Calibration.from_json(content["calibration"])
        if content["base"]:
            about, listed = content["base"]
            parts["base"] = unpack(about, {name: np.array(x, kind) for name, (kind, x) in listed.items()}, str)
        return cls(parse(content["config"]), Spaces.from_json(content["spaces"]), **parts)

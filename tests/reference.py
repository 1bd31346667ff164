"""Exact values that tests compare with."""

import json
from pathlib import Path

_VALUES = json.loads(Path(__file__).with_suffix(".json").read_text())
BACKUPS, MDPS, PUT_OPTION = _VALUES["backups"], _VALUES["mdps"], _VALUES["put_option"]


def level(case):
    return case.get("lam", case.get("alpha", case.get("rho")))


def name(case):
    return "-".join(str(case[key]) for key in ("env", "divergence", "lam", "alpha", "rho", "gamma") if key in case)

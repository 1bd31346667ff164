"""The demo's plant: a room, and a radiator whose temperature no sensor shows."""

from typing import Any


def derivatives(x: Any, u: Any, p: Any) -> dict[str, Any]:
    """In an hour, full heat adds `power` degrees, and the room loses the share `loss` of its lead on the outside."""
    hourly = {"room": x["radiator"] - p["loss"] * (x["room"] - u["outside"])}
    hourly["radiator"] = (p["power"] * u["heat"] / 100 - x["radiator"]) / p["lag"]
    return {name: rate / 3600 for name, rate in hourly.items()}

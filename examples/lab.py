"""The Temperature Control Lab: two heaters on one board, and two sensors that follow them late."""


def derivatives(x, u, p):
    """Rates in °C a second. It is plain arithmetic, so it serves many copies at once."""
    glow1, glow2, glow_room = (_glow(one) for one in (x["H1"], x["H2"], u["room"]))
    passed = 2e-4 * (p["coupling"] * (x["H2"] - x["H1"]) + glow2 - glow1)
    lost1 = 1e-3 * (p["loss"] * (x["H1"] - u["room"]) + glow1 - glow_room)
    lost2 = 1e-3 * (p["loss"] * (x["H2"] - u["room"]) + glow2 - glow_room)
    return {
        "H1": (p["gain1"] * u["Q1"] + passed - lost1) / 2,
        "H2": (p["gain2"] * u["Q2"] - passed - lost2) / 2,
        "T1": (x["H1"] - x["T1"]) / p["lag"],
        "T2": (x["H2"] - x["T2"]) / p["lag"],
    }


def _glow(celsius):
    square = (celsius + 273.15) ** 2
    return 5.1e-8 * square * square

"""Plant files that are quick to train on."""

MODEL = """
def derivatives(x, u, p):
    return {"core": (p["gain"] * u["power"] - (x["core"] - u["room"])) / 8, "T": (x["core"] - x["T"]) / 3}
"""
OVEN = """
model = "oven.py:derivatives"
step = 1.0
horizon = 30
parameters.gain = 0.7
states = { core = 20, T = 20 }
actions.power = { low = 0, high = 100, unit = "%", move_cost = 0.01 }
measured.T = { unit = "°C", noise = 0.1, setpoint = [35, 55], hold = 15 }
disturbances.room = { range = [18, 22] }
"""


def oven(folder, *changes, model=MODEL):
    """`changes` are pairs of old and new text."""
    text = OVEN
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "oven.py").write_text(model)
    (folder / "oven.toml").write_text(text)
    return folder / "oven.toml"

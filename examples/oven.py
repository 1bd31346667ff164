"""An oven: an element that no sensor shows warms the air, which loses heat to the room. Rates are in °C a second."""


def derivatives(x, u, p):
    return {
        "element": (p["gain"] * u["power"] + x["T"] - x["element"]) / p["lag"],
        "T": (x["element"] - x["T"] - p["loss"] * (x["T"] - u["room"])) / 200,
    }

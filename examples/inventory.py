"""A shop that orders stock each week. Run this file to write orders.csv, a made-up log of a simple ordering rule."""

import csv

import gymnasium
import numpy as np

SHELF, MAX_ORDER, WEEKS = 15, 10, 12
PRICE, COST, HOLDING, SHORTAGE = 3.0, 1.0, 0.8, 3.0  # each for one unit


class Inventory(gymnasium.Env):
    """The observation is the stock. The action is the order, which arrives before the week's demand."""

    def __init__(self, demand=4.0):
        self.demand = demand
        self.observation_space = gymnasium.spaces.Discrete(SHELF + 1)
        self.action_space = gymnasium.spaces.Discrete(MAX_ORDER + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)  # seeds self.np_random, which must be the only source of chance
        self.stock = int(self.np_random.integers(6))
        return self.stock, {}

    def step(self, order):
        available = min(SHELF, self.stock + order)
        wanted = int(self.np_random.poisson(self.demand))
        sold = min(wanted, available)
        self.stock = available - sold
        profit = PRICE * sold - COST * order - HOLDING * self.stock - SHORTAGE * (wanted - sold)
        return self.stock, profit, False, False, {}


def make(demand=4.0):
    return gymnasium.wrappers.TimeLimit(Inventory(demand), WEEKS)


if __name__ == "__main__":
    shop, rng = make(), np.random.default_rng(0)
    with open("orders.csv", "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["episode", "step", "stock", "order", "profit", "terminated", "truncated"])
        for quarter in range(500):
            stock, _ = shop.reset(seed=quarter)
            for week in range(WEEKS):
                order = int(np.clip(rng.integers(3, 10) - stock, 0, MAX_ORDER))
                after, profit, terminated, truncated, _ = shop.step(order)
                table.writerow([quarter, week, stock, order, round(profit, 2), terminated, truncated])
                stock = after

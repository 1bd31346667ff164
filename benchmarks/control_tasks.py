"""Six process-control tasks, and a tuned PID controller for four. `docs/benchmarks.md` has their figures."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Plant(gym.Env):
    steps = 200

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.start()
        return self.look(), {}

    def step(self, action):
        reward = self.move(np.clip(np.asarray(action, float), self.action_space.low, self.action_space.high))
        self.t += 1
        return self.look(), float(reward), False, self.t >= self.steps, {}


class Oven(Plant):
    """A heater that the sensor follows late. Seen: the noisy sensor, the setpoint, and the last power."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Box(0, 100, (1,), np.float32)

    def start(self):
        self.ambient = self.np_random.uniform(15, 30)
        self.core = self.sensor = self.np_random.uniform(25, 55)
        self.goal, self.power = self.np_random.uniform(35, 65), 30.0

    def look(self):
        return np.float32([self.sensor + 0.2 * self.np_random.normal(), self.goal, self.power])

    def move(self, u):
        self.core += (0.7 * u[0] - (self.core - self.ambient)) / 15
        self.sensor += (self.core - self.sensor) / 5
        reward = -abs(self.sensor - self.goal) - 0.01 * abs(u[0] - self.power)
        self.power = u[0]
        if self.t % 50 == 49:
            self.goal = self.np_random.uniform(35, 65)
        return reward


class Tanks(Plant):
    """Johansson's four tanks with the valves in their hard setting, where each pump mostly feeds the other's tank."""

    observation_space = spaces.Box(-np.inf, np.inf, (6,), np.float32)
    action_space = spaces.Box(0, 10, (2,), np.float32)

    def start(self):
        self.h = self.np_random.uniform([9, 9, 3, 3], [16, 16, 6, 6])
        self.goal = self.np_random.uniform(11, 15, 2)

    def look(self):
        return np.float32([*(self.h + 0.03 * self.np_random.normal(size=4)), *self.goal])

    def move(self, u):
        for _ in range(2):
            out = np.array([0.071, 0.057, 0.071, 0.057]) * np.sqrt(2 * 981 * self.h)
            a, b = 3.14 * u[0], 3.29 * u[1]
            flow = np.array([out[2] + 0.43 * a, out[3] + 0.34 * b, 0.66 * b, 0.57 * a]) - out
            self.h = np.clip(self.h + 5 * flow / [28, 32, 28, 32], 0, 30)
        reward = -np.abs(self.h[:2] - self.goal).sum()
        if self.t % 100 == 99:
            self.goal = self.np_random.uniform(11, 15, 2)
        return reward


class Reactor(Plant):
    """The textbook exothermic stirred tank (Henson and Seborg), held near its unstable point by the coolant."""

    steps = 120
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Box(280, 320, (1,), np.float32)

    def start(self):
        self.c, self.heat = self.np_random.uniform(0.6, 0.9), self.np_random.uniform(320, 335)
        self.goal = self.np_random.uniform(0.5, 0.85)

    def look(self):
        return np.float32(
            [self.c + 0.002 * self.np_random.normal(), self.heat + 0.1 * self.np_random.normal(), self.goal]
        )

    def move(self, u):
        c, heat, coolant = self.c, self.heat, float(u[0])
        for _ in range(10):
            burnt = c * (1 - 2.718281828 ** (-0.01 * 7.2e10 * 2.718281828 ** (-8750 / heat)))
            c, heat = c + 0.01 * (1 - c) - burnt, heat + 0.01 * (350 - heat + 2.092 * (coolant - heat)) + 209.2 * burnt
        self.c, self.heat = c, heat
        reward = -abs(c - self.goal)
        if self.t % 40 == 39:
            self.goal = self.np_random.uniform(0.5, 0.85)
        return reward


class Lab(Plant):
    """The Temperature Control Lab, as a log fits it. Seen: two noisy sensors, their setpoints, the last powers."""

    observation_space = spaces.Box(-np.inf, np.inf, (6,), np.float32)
    action_space = spaces.Box(0, 100, (2,), np.float32)

    def start(self):
        self.x, self.power = (20.4,) * 4, np.zeros(2)
        self.goal = self.np_random.uniform([38, 30], [54, 40])

    def look(self):
        return np.float32([*(self.x[2:] + 0.15 * self.np_random.normal(size=2)), *self.goal, *self.power])

    def move(self, u):
        (h1, h2, s1, s2), (q1, q2) = self.x, u.tolist()
        for _ in range(3):
            r1, r2 = (5.1e-8 * ((h + 273.15) ** 4 - 293.55**4) for h in (h1, h2))
            passed = 2e-4 * (14.19 * (h2 - h1) + r2 - r1)
            s1, s2 = s1 + (h1 - s1) / 18.75, s2 + (h2 - s2) / 18.75
            h1 += (0.0071 * q1 + passed - 1e-3 * (4.12 * (h1 - 20.4) + r1)) / 2
            h2 += (0.0029 * q2 - passed - 1e-3 * (4.12 * (h2 - 20.4) + r2)) / 2
        reward = -0.1 * (abs(s1 - self.goal[0]) + abs(s2 - self.goal[1])) - 0.005 * np.abs(u - self.power).sum()
        self.x, self.power = (h1, h2, s1, s2), u
        if self.t % 67 == 66:
            self.goal = self.np_random.uniform([38, 30], [54, 40])
        return reward


class Pipe(Plant):
    """A mixing loop with a dead time of eight steps. Seen: the noisy temperature and its setpoint."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(0, 100, (1,), np.float32)

    def start(self):
        self.heat, self.goal = self.np_random.uniform([30, 40], [60, 60])
        self.line, self.valve = [(self.heat - 20) / 0.62] * 8, 0.0

    def look(self):
        return np.float32([self.heat + 0.1 * self.np_random.normal(), self.goal])

    def move(self, u):
        self.line.append(u[0])
        steady = 20 + 0.62 * self.line.pop(0)
        self.heat = steady + (self.heat - steady) * np.exp(-5 / 60)
        reward = -abs(self.heat - self.goal) - 0.02 * abs(u[0] - self.valve)
        self.valve = u[0]
        if self.t % 100 == 99:
            self.goal = self.np_random.uniform(40, 60)
        return reward


class Drum(Plant):
    """A surge drum, which integrates an inflow that is not measured. Seen: the noisy level and its setpoint."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Box(0, 100, (1,), np.float32)

    def start(self):
        self.level, self.inflow = self.np_random.uniform([40, 35], [60, 65])
        self.flow = self.pump = self.goal = 50.0

    def look(self):
        return np.float32([self.level + 0.3 * self.np_random.normal(), self.goal])

    def move(self, u):
        closed = (u[0] - self.flow) * (1 - np.exp(-5 / 15))
        self.level += (5 * (self.inflow - u[0]) + 15 * closed) / 120
        self.flow += closed
        reward = -abs(self.level - self.goal) - 0.2 * abs(u[0] - self.pump)
        self.pump = u[0]
        return reward


# For each loop: the observation measured, its setpoint, and the sign of the action that raises it.
LOOPS = {"Oven": [(0, 1, 1)], "Tanks": [(1, 5, 1), (0, 4, 1)], "Reactor": [(0, 2, -1)], "Lab": [(0, 2, 1), (1, 3, 1)]}


# For each loop: the logarithms of P, I and D, and the starting action as a share of its range. By Nelder-Mead.
GAINS = {
    "Oven": [2.51, 0.25, 2.76, 0.24],
    "Tanks": [-1.14, -3.88, -0.6, 0.29, 0.08, -2.58, 0.92, 0.31],
    "Reactor": [4.46, -0.28, 7.04, 0.5],
    "Lab": [2.58, -1.02, 1.61, 0.38, 3.25, -0.24, 1.18, 0.04],
}


class Pid:
    def __init__(self, name, first, gains=None):
        space, gains = globals()[name].action_space, np.reshape(GAINS[name] if gains is None else gains, (-1, 4)).T
        self.measured, self.wanted, self.sign = np.array(LOOPS[name]).T
        (self.p, self.i, self.d), self.low, self.high = np.exp(gains[:3]), space.low, space.high
        self.held, self.smooth = self.low + gains[3] * (self.high - self.low), first[self.measured]

    def __call__(self, seen):
        error, slope = self.sign * (seen[self.wanted] - seen[self.measured]), (seen[self.measured] - self.smooth) / 2
        self.smooth, u = self.smooth + slope, self.held + self.p * error - self.d * self.sign * slope
        self.held = self.held + self.i * error * (((u < self.high) | (error < 0)) & ((u > self.low) | (error > 0)))
        return np.clip(u, self.low, self.high)


def pid_return(name, seeds, gains=None):
    env, total = globals()[name](), 0.0
    for seed in seeds:
        seen, over = env.reset(seed=seed)[0], False
        pid = Pid(name, seen, gains)
        while not over:
            seen, reward, _, over, _ = env.step(pid(seen))
            total += reward
    return total / len(seeds)

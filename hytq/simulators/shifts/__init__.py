"""A simulator's parameters by name, a simulator with other values of them, and a family of such simulators."""

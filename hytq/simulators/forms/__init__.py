"""Simulators of other forms as one `gymnasium.Env`: vector environments, EnvPool, dm_env and the old gym."""

"""The settings that `calibrate` reads: those of the simulator and of the log."""

OF_THE_LOG = ("real", "columns", "time_limit", "reward", "skip_bad_rows", "observed", "disturbance", "step_seconds")
SETTINGS = (
    *("env", "env_args", "env_python", "actor_timeout", "horizon", "action_bins", "action_mask", "unwrap", "copies"),
    *("uncertain", "start", *OF_THE_LOG),
)

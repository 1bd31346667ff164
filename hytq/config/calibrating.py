"""The settings that `calibrate` reads: those of the simulator and of the log."""

SETTINGS = (
    *(
        "env",
        "env_args",
        "env_python",
        "actor_timeout",
        "horizon",
        "action_bins",
        "action_mask",
        "unwrap",
        "copies",
        "uncertain",
    ),
    *("real", "columns", "time_limit", "reward", "skip_bad_rows", "observed", "start", "disturbance", "step_seconds"),
)

"""Training over divergences, levels and seeds, and reporting on runs and sweeps."""

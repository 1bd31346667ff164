"""A log of the real system against a simulator: the gap, the parameters that close it, and what is left."""

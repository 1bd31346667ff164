"""The stages of a run that improves on a controller or keeps limits: tuning a PID, the search, and acceptance."""

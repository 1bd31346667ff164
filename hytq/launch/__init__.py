"""The program of a run, and its supervision."""

"""Logs. Each takes one route: a file, a table, typed columns, episodes, and transitions in a run's spaces."""

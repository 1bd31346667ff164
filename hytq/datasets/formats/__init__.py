"""From a file to its tables. `opening.py` lists the readers, each of which yields the tables that a file holds."""

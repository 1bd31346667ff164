"""From a table to typed columns: its header, its cells, its times, its quality and its tags."""

"""From rows to episodes: the order of the rows, their checks, and where each episode ends."""

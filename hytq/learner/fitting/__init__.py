"""Function classes, the rows that they fit on, and the optimiser."""

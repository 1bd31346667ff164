"""A log's observations, actions and rewards in the form that the spaces of a run give them."""

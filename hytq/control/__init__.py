"""The stages of a run that improves on a controller."""

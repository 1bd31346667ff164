"""Divergences, function classes, the algorithms and their loops."""

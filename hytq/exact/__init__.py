"""Robust dynamic programming on a known model."""

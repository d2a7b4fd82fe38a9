"""Grids of settings, run as DVC experiments."""

"""Errors, logging, files, the cache, the device and distributed execution."""

"""Readers of data set layouts and annotation files."""

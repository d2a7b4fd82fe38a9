"""Heads, the classifier and its saved form."""

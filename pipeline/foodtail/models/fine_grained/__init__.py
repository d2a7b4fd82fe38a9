"""Heads that use several crops of an image, or several stages of its encoder."""

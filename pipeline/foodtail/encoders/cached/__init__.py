"""Pretrained networks behind the disk cache, so that each input is encoded once."""

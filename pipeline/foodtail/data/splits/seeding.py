"""Random values that depend only on the seed and the item, not on the other items in a set."""

import hashlib


def hash_to_uniform(seed: int, purpose: str, item: str) -> float:
    """Return a number in [0, 1) that is the same on every machine and library version."""
    digest = hashlib.sha256(f"{seed}/{purpose}/{item}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48

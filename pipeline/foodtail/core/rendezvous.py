"""Telling a new stage's rendezvous store from that of a stage whose rank 0 is still exiting.

A worker that registered with the old store would wait for its peers until the timeout.
"""

import time
from contextlib import suppress

from torch.distributed import DistError, TCPStore  # type: ignore[attr-defined]

from foodtail.core.distributed import PROCESS_GROUP_TIMEOUT

CLOSED_KEY = "foodtail/closed"
POLL_SECONDS = 0.5


def close_rendezvous(address: str) -> None:
    """Mark the store at `address` as used, once all of its workers have joined."""
    _connect_store(address).set(CLOSED_KEY, "1")


def wait_for_new_rendezvous(address: str) -> None:
    """Block until `address` serves a store that is not closed."""
    while True:
        with suppress(DistError):  # the old store exited during the check
            if not _connect_store(address).check([CLOSED_KEY]):
                return
        time.sleep(POLL_SECONDS)


def _connect_store(address: str) -> TCPStore:
    host, _, port = address.rpartition(":")
    return TCPStore(host, int(port), timeout=PROCESS_GROUP_TIMEOUT, wait_for_workers=False)

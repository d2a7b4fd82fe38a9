"""A real uvicorn server on a thread, for tests that need a socket or a browser."""

import threading
import time
from contextlib import contextmanager

from foodtail.server.hosting import create_server, get_url, open_listener


def wait_until(condition, timeout=60):
    """Poll `condition`, and return its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.01)
    return value


@contextmanager
def serve_in_thread(app):
    """Yield the URL of `app` on a free loopback port."""
    server = create_server(app)
    with open_listener("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started or not thread.is_alive())
            yield get_url(listener)
        finally:
            server.should_exit = True
            thread.join()

"""Detect a per-process memory limit, and run a module in a subprocess, which has its own limit."""

import subprocess
import sys
import threading

_SUBPROCESS_LOCK = threading.Lock()


def has_memory_limit() -> bool:
    """Return whether RLIMIT_AS or RLIMIT_DATA is set, as by `ulimit -v` or a job scheduler."""
    if sys.platform == "win32":
        return False
    import resource

    limits = (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    return any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits)


def run_module(module_name: str, argument: str, stdin: bytes) -> bytes | None:
    """Return the stdout of `python -m module_name argument`, or None if it fails."""
    command = [sys.executable, "-P", "-m", module_name, argument]
    try:
        with _SUBPROCESS_LOCK:
            return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout
    except subprocess.CalledProcessError, OSError, MemoryError:
        return None

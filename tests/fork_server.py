"""Runs `foodtail` commands in forks of a process that has already imported torch.

That import is most of the time of a stage on tiny data. Each command still has its own process,
arguments, environment, working directory and standard streams, and imports foodtail itself.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

CLIENT_SOURCE = """
import os, sys
arguments = sys.orig_argv[1:]
if len(arguments) == 2 and os.path.basename(arguments[0]) == "foodtail":
    import json, socket
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.path.join(os.path.dirname(__file__), "socket"))
    socket.send_fds(connection, [b"0"], [0, 1, 2])
    request = [arguments, sys.executable, sys.path, os.getcwd(), dict(os.environ)]
    connection.sendall(json.dumps(request).encode() + b"\\n")
    os._exit(connection.recv(1)[0])
"""


@cache
def start_server():
    """Return a directory for PYTHONPATH, whose sitecustomize forwards stage commands."""
    directory = tempfile.TemporaryDirectory(prefix="foodtail-")
    Path(directory.name, "sitecustomize.py").write_text(CLIENT_SOURCE)
    with socket.create_server(f"{directory.name}/socket", family=socket.AF_UNIX) as listener:
        descriptor = listener.fileno()
        directory.process = subprocess.Popen(  # it ends with this process
            [sys.executable, "-P", __file__, str(descriptor), str(os.getpid())],
            pass_fds=[descriptor],
            cwd=directory.name,
            stdout=subprocess.PIPE,  # Python records at start-up whether a stream is seekable
            stderr=subprocess.PIPE,
        )
    return directory


def accept_request(listener, parent_id):
    """Return in a new child process for each request, with that request's connection."""
    listener.settimeout(1)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while os.getppid() == parent_id:
        try:
            connection, _ = listener.accept()
        except TimeoutError:
            continue
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return connection
        connection.close()
    os._exit(0)


def run_request(connection):
    _, descriptors, _, _ = socket.recv_fds(connection, 1, 3)
    request = json.loads(connection.makefile().readline())
    sys.argv, sys.executable, sys.path[:], working_directory, environment = request
    if process_id := os.fork():
        exit_status = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        connection.send(bytes([exit_status % 256]))
        os._exit(0)
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(environment)
    from foodtail.cli.commands import main

    main()


if __name__ == "__main__":
    import torch._dynamo  # noqa: F401 (any optimizer imports it)

    run_request(accept_request(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])))

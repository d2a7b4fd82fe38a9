"""Server processes and requests on loopback, shared by serving.py and soak.py."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from urllib3 import encode_multipart_formdata

FOODTAIL = Path(sys.executable).with_name("foodtail")
TIMEOUT = 300  # seconds, for the start and for each response


class ServerProcess(NamedTuple):
    process: psutil.Process
    port: int
    log_file: Path

    def open_connection(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)


class Payload(NamedTuple):
    body: bytes
    content_type: str


@contextmanager
def start_server(*command: object) -> Iterator[ServerProcess]:
    """Run a server that prints its loopback URL when it is ready."""
    with TemporaryDirectory() as directory:
        log_file, deadline = Path(directory, "log"), time.monotonic() + TIMEOUT
        with (
            log_file.open("w") as log,
            subprocess.Popen(list(map(str, command)), stdout=log, stderr=log) as process,
        ):
            try:
                while not (url := re.search(r"http://127\.0\.0\.1:(\d+)\s", log_file.read_text())):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise SystemExit(f"{log_file.read_text()}The server did not start.")
                    time.sleep(0.1)
                yield ServerProcess(psutil.Process(process.pid), int(url[1]), log_file)
            finally:
                process.terminate()


def encode_form(images: Sequence[bytes]) -> Payload:
    parts = [("images", (f"{index}.jpg", image)) for index, image in enumerate(images)]
    return Payload(*encode_multipart_formdata(parts))


def post_payload(
    connection: HTTPConnection, payload: Payload, query: str = ""
) -> tuple[int, bytes]:
    """Return the response's status and body."""
    headers = {"Content-Type": payload.content_type}
    connection.request("POST", f"/predict{query}", payload.body, headers)
    response = connection.getresponse()
    return response.status, response.read()

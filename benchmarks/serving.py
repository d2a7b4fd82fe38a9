"""Throughput and latency of `foodtail serve` on loopback, beside a plain FastAPI endpoint.

Each client sends one image at a time as multipart/form-data, and the next as soon as it has the
response. The plain endpoint runs the same image tower, in this machine's fastest float format.
"""

import argparse
import io
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import print_row
from http_load import FOODTAIL, Payload, ServerProcess, encode_form, post_payload, start_server
from PIL import Image

from foodtail.core.device import get_device
from foodtail.encoders.runtime import select_float_precision
from foodtail.models.bundle import open_pretrained_checkpoint
from foodtail.models.model_config import ModelConfig

IMAGE_COUNT = 4
LARGE_SIZE = (4000, 3000)
NOISE_AMPLITUDE = 8  # gives an upscaled image the file size of a phone's, about 3 MB


class Measurement(NamedTuple):
    request_count: int
    throughput: float  # images per second
    p95_latency: float  # seconds
    cpu_time: float  # the server's core-seconds per image


def create_large_jpeg(file: Path) -> bytes:
    pixels = np.asarray(Image.open(file).convert("RGB").resize(LARGE_SIZE), np.int16)
    noise = np.random.default_rng(0).integers(
        -NOISE_AMPLITUDE, NOISE_AMPLITUDE + 1, (*pixels.shape[:2], 1), np.int16
    )
    image = Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))
    image.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()


def measure_load(
    server: ServerProcess, payloads: Sequence[Payload], client_count: int, duration: float
) -> Measurement:
    """Start requests for `duration` seconds, and measure until the last response."""

    def run_client(_: int) -> list[float]:
        latencies: list[float] = []
        remaining = cycle(payloads)
        with closing(server.open_connection()) as connection:
            while not latencies or time.perf_counter() < start + duration:
                request_start = time.perf_counter()
                status, body = post_payload(connection, next(remaining))
                if status != 200:
                    raise SystemExit(f"The server responded with status {status}: {body!r}")
                latencies.append(time.perf_counter() - request_start)
        return latencies

    start_cpu_time, start = sum(server.process.cpu_times()[:2]), time.perf_counter()
    with ThreadPoolExecutor(client_count) as pool:
        latencies = np.concatenate(list(pool.map(run_client, range(client_count))))
    return Measurement(
        len(latencies),
        len(latencies) / (time.perf_counter() - start),
        float(np.percentile(latencies, 95)),
        (sum(server.process.cpu_times()[:2]) - start_cpu_time) / len(latencies),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a saved model of the recipe `fast`")
    parser.add_argument("images", type=Path, help="a directory tree of JPEG thumbnails")
    parser.add_argument(
        "--duration", type=float, default=35, help="seconds with 16 clients; one gets half"
    )
    arguments = parser.parse_args()
    if not (files := list(islice(sorted(arguments.images.rglob("*.jpg")), IMAGE_COUNT))):
        raise SystemExit(f"{arguments.images} has no .jpg file.")
    workloads = {
        "thumbnails": [encode_form([file.read_bytes()]) for file in files],
        "12-megapixel JPEGs": [encode_form([create_large_jpeg(file)]) for file in files],
    }
    inputs = ModelConfig.read(arguments.model).inputs
    checkpoint = open_pretrained_checkpoint(arguments.model, inputs.encoder).directory
    plain_script, dtype = (
        Path(__file__).with_name("plain_server.py"),
        select_float_precision(get_device()),
    )
    for name, payloads in workloads.items():
        print(f"{name}: {np.mean([len(payload.body) for payload in payloads]) / 1000:.0f} kB each")
    print(f"The plain endpoint runs in {dtype}. Each pair is foodtail / plain.\n")
    header = ["images", "clients", "images per second", "ratio", "p95 latency, s"]
    print_row([*header, "core-seconds per image", "requests"], is_header=True)
    with (
        start_server(FOODTAIL, "serve", "--model", arguments.model, "--port", 0) as server,
        start_server(sys.executable, plain_script, checkpoint, len(inputs.classes), dtype) as plain,
    ):
        for name, payloads in workloads.items():
            for each in (server, plain):
                measure_load(each, payloads, 2, 0)  # warm-up
            for client_count, duration in ((1, arguments.duration / 2), (16, arguments.duration)):
                actual, baseline = (
                    measure_load(each, payloads, client_count, duration) for each in (server, plain)
                )
                print_row(
                    [
                        name,
                        client_count,
                        f"{actual.throughput:.2f} / {baseline.throughput:.2f}",
                        f"{actual.throughput / baseline.throughput:.2f}×",
                        f"{actual.p95_latency:.2f} / {baseline.p95_latency:.2f}",
                        f"{actual.cpu_time:.2f} / {baseline.cpu_time:.2f}",
                        f"{actual.request_count} / {baseline.request_count}",
                    ]
                )


if __name__ == "__main__":
    main()

"""Soak test of `foodtail serve`, with bad inputs, dropped connections and model swaps mixed in.

It exits with status 1 on an unexpected status, an answer that differs from the library's, a
traceback in the server's log, or growing memory.
"""

import argparse
import io
import json
import random
import shutil
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import safetensors.torch
from common import REPOSITORY, print_row
from http_load import FOODTAIL, Payload, ServerProcess, encode_form, post_payload, start_server
from PIL import Image

import foodtail
from foodtail.core.atomic_directory import replace_directory
from foodtail.data.readers.demo import draw_image
from foodtail.models.provenance import write_provenance

CLIENT_COUNT = 16
QUEUE_SIZE = 16  # small enough to overflow
MAX_BODY_MEGABYTES = 4
SWAP_INTERVAL = 4  # seconds: above the two polls after which the server reloads
MAX_MEMORY_GROWTH = 0.05  # from the run's second quarter to its last
MAX_PROBABILITY_ERROR = 1e-4  # the batch size changes rounding
RAW_TYPE = "application/octet-stream"
# Each kind of request's weight in the mix, and its status when the queue is not full.
REQUEST_KINDS = {
    "one image": (40, 200),
    "three images": (10, 200),
    "truncated image": (8, 422),
    "valid and truncated image": (8, 422),
    "too many pixels": (4, 422),
    "not an image": (6, 415),
    "truncated form": (4, 400),
    "body too large": (2, 413),
    "file name as prior": (4, 422),
    "dropped during upload": (7, None),
    "dropped before response": (7, None),
}


def encode_image(image: Image.Image, image_format: str) -> bytes:
    image.save(buffer := io.BytesIO(), image_format)
    return buffer.getvalue()


def write_model_variants(source: Path, directory: Path) -> list[Path]:
    """Write a model, a damaged copy, a model with other weights, and another damaged copy."""
    variants = [shutil.copytree(source, directory / str(index)) for index in range(4)]
    weights = safetensors.torch.load_file(source / "weights.safetensors")
    flipped = {key: value.flip(0) if value.ndim else value for key, value in weights.items()}
    safetensors.torch.save_file(flipped, variants[2] / "weights.safetensors")
    for variant in variants:
        write_provenance(variant)
    (variants[1] / "weights.safetensors").write_bytes(b"truncated")
    (variants[3] / "model.json").write_text("{")
    return variants


class SoakClients:
    def __init__(self, server: ServerProcess, models: list[Path]) -> None:
        self.server, self._lock = server, threading.Lock()
        self.images = [
            encode_image(draw_image("pizza", "phone", index).resize(size), image_format)
            for index, (size, image_format) in enumerate(
                [
                    ((224, 168), "JPEG"),
                    ((300, 300), "PNG"),
                    ((64, 64), "WEBP"),
                    ((2000, 1500), "JPEG"),
                ]
            )
        ]
        self.oversized_image = encode_image(Image.new("1", (12_000, 12_000)), "PNG")
        self.expected = {
            model.provenance.id: [dict(each.top) for each in model.predict(self.images, 10**6)]
            for model in map(foodtail.load, models)
        }
        self.status_counts: Counter[tuple[str, int | None]] = Counter()
        self.max_error = 0.0

    def send_requests(self, seed: int, count: int) -> None:
        rng = random.Random(seed)
        weights = [weight for weight, _ in REQUEST_KINDS.values()]
        for kind in rng.choices(list(REQUEST_KINDS), weights, k=count):
            status = self._send_request(kind, rng.choices(range(len(self.images)), k=3))
            with self._lock:
                self.status_counts[kind, status] += 1
            if status == 503:
                time.sleep(0.2)

    def _send_request(self, kind: str, indices: list[int]) -> int | None:
        image = self.images[indices[0]]
        truncated, form = image[: len(image) // 2], encode_form([self.images[i] for i in indices])
        payload = {
            "three images": form,
            "dropped before response": form,
            "truncated image": Payload(truncated, RAW_TYPE),
            "valid and truncated image": encode_form([image, truncated]),
            "too many pixels": Payload(self.oversized_image, RAW_TYPE),
            "not an image": Payload(b"text " * 10_000, RAW_TYPE),
            "truncated form": form._replace(body=form.body[:-10]),
        }.get(kind, Payload(image, RAW_TYPE))
        if kind == "body too large":
            payload = Payload(image + bytes(MAX_BODY_MEGABYTES * 10**6), RAW_TYPE)
        with closing(self.server.open_connection()) as connection:
            if kind.startswith("dropped"):
                body = truncated if kind == "dropped during upload" else payload.body
                headers = {
                    "Content-Type": payload.content_type,
                    "Content-Length": len(payload.body),
                }
                connection.request("POST", "/predict", body, headers)
                return None
            query = "?prior=prior.csv" if kind == "file name as prior" else ""
            status, body = post_payload(connection, payload, query)
        if status == 200:
            self._compare_records(json.loads(body), indices)
        elif status == 422 and kind == "valid and truncated image":
            self._compare_records(json.loads(body)["predictions"][:1], indices)
        return status

    def _compare_records(self, records: list[dict], indices: list[int]) -> None:
        for record, index in zip(records, indices, strict=False):
            expected = self.expected[record["model_id"]][index][record["label"]]
            with self._lock:
                self.max_error = max(self.max_error, abs(record["probability"] - expected))


def swap_model(source: Path, served_directory: Path, *, in_place: bool) -> None:
    if in_place:
        shutil.copytree(source, served_directory, dirs_exist_ok=True)
    else:
        with replace_directory(served_directory) as new_directory:
            shutil.copytree(source, new_directory, dirs_exist_ok=True)


def run_soak(model: Path, request_count: int, directory: Path) -> list[str]:
    """Print the results, and return the failed checks."""
    variants = write_model_variants(model, directory)
    served_directory = shutil.copytree(variants[0], directory / "served")
    options = ["--port", 0, "--queue-size", QUEUE_SIZE, "--max-body-mb", MAX_BODY_MEGABYTES]
    with start_server(FOODTAIL, "serve", "--model", served_directory, *options) as server:
        clients = SoakClients(server, variants[::2])
        megabytes, swaps, rng = [], cycle([*variants[1:], variants[0]]), random.Random(0)
        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            futures = [
                pool.submit(clients.send_requests, seed, request_count // CLIENT_COUNT)
                for seed in range(CLIENT_COUNT)
            ]
            while wait(futures, timeout=1).not_done:
                megabytes.append(server.process.memory_info().rss / 10**6)
                if len(megabytes) % SWAP_INTERVAL == 0:
                    swap_model(next(swaps), served_directory, in_place=rng.random() < 0.5)
            for future in futures:
                future.result()
        log = server.log_file.read_text()
    if len(megabytes) < 4 * SWAP_INTERVAL:
        raise SystemExit(f"The run took only {len(megabytes)} s. Increase --requests.")

    failures = []
    print_row(["request", "status", "count"], is_header=True)
    for (kind, status), count in sorted(clients.status_counts.items(), key=str):
        print_row([kind, status or "", count])
        if status not in (REQUEST_KINDS[kind][1], 503):
            failures.append(f"{kind}: status {status}")
    quarters = [statistics.median(part) for part in np.array_split(megabytes, 4)]
    switch_count, rejection_count = log.count("Switched to model"), log.count("Keeping model")
    print(f"\nModel switches: {switch_count}. Damaged models rejected: {rejection_count}.")
    print(f"Median memory in each quarter, MB: {', '.join(f'{each:.0f}' for each in quarters)}.")
    print(f"Maximum difference from the library's probability: {clients.max_error:.1e}.")
    checks = {
        "the memory grows": quarters[3] > (1 + MAX_MEMORY_GROWTH) * quarters[1],
        "an answer differs from the library's": clients.max_error > MAX_PROBABILITY_ERROR,
        "no model was switched to or rejected": not (switch_count and rejection_count),
        f"the log has a traceback:\n{log}": "Traceback" in log,
    }
    return failures + [message for message, has_failed in checks.items() if has_failed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model",
        type=Path,
        default=REPOSITORY / "tests/formats/model-6",
        help="a saved model; the default is tiny, so that the server itself takes the load",
    )
    parser.add_argument("--requests", type=int, default=10_000)
    arguments = parser.parse_args()
    with TemporaryDirectory() as directory:
        if failures := run_soak(arguments.model, arguments.requests, Path(directory)):
            raise SystemExit("Failed: " + "; ".join(failures))


if __name__ == "__main__":
    main()

"""Dynamic batching: a bounded queue, a pool of decoding threads, and one inference thread.

No request waits for a batch to fill. Each batch is whatever arrived during the previous one.
"""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from fastapi import HTTPException

from foodtail.core.parallel import THREAD_COUNT
from foodtail.data import decode
from foodtail.inference.network import ImageOutput, PreprocessedImage
from foodtail.inference.predictor import Predictor
from foodtail.server.api.metrics import ServerMetrics
from foodtail.server.api.settings import ServerSettings

# A small file can decode to gigabytes, so images above this size are decoded one at a time.
MAX_CONCURRENT_PIXELS = 25_000_000


class _Job(NamedTuple):
    predictor: Predictor
    image: PreprocessedImage
    future: Future[ImageOutput]


class Batcher:
    def __init__(self, settings: ServerSettings, metrics: ServerMetrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._decoding_pool = ThreadPoolExecutor(THREAD_COUNT, "decoding")
        self._inference_thread = ThreadPoolExecutor(1, "inference")
        self._large_image_lock = threading.Lock()
        self._jobs: deque[_Job] = deque()
        self._reserved_count = 0  # changed only on the event loop
        self._seconds_per_image = 0.0
        metrics.queued_images.set_function(lambda: self._reserved_count)

    def close(self) -> None:
        for executor in (self._decoding_pool, self._inference_thread):
            executor.shutdown(cancel_futures=True)

    @contextmanager
    def reserve_slots(self, image_count: int) -> Iterator[None]:
        """Hold `image_count` slots of the queue, or respond with 503 if it is full."""
        if self._reserved_count + image_count > self._settings.queue_size:
            seconds = max(1, math.ceil(self._reserved_count * self._seconds_per_image))
            raise HTTPException(
                503,
                f"The queue of {self._settings.queue_size} images is full. Retry in {seconds} s.",
                {"Retry-After": str(seconds)},
            )
        self._reserved_count += image_count
        try:
            yield
        finally:
            self._reserved_count -= image_count

    async def compute_output(self, predictor: Predictor, data: bytearray) -> ImageOutput | str:
        """Return the output for an encoded image, or why it is unreadable."""
        image = await asyncio.wrap_future(
            self._decoding_pool.submit(self._preprocess_image, predictor, data)
        )
        if isinstance(image, str):
            return image
        self._jobs.append(job := _Job(predictor, image, Future()))
        self._inference_thread.submit(self._run_next_batch)
        return await asyncio.wrap_future(job.future)

    def _preprocess_image(self, predictor: Predictor, data: bytearray) -> PreprocessedImage | str:
        content = bytes(data)
        is_large = decode.count_pixels(content) > MAX_CONCURRENT_PIXELS
        with self._large_image_lock if is_large else nullcontext():
            try:
                return predictor.network.preprocess_image(content)
            except decode.UnreadableImageError as error:
                return str(error)

    def _run_next_batch(self) -> None:
        """Run the oldest jobs of one model, except those whose client has disconnected."""
        batch: list[_Job] = []
        while self._jobs and len(batch) < self._settings.batch_size:
            if batch and self._jobs[0].predictor is not batch[0].predictor:
                break
            if (job := self._jobs.popleft()).future.set_running_or_notify_cancel():
                batch.append(job)
        if batch:
            start = time.perf_counter()
            self._run_batch(batch)
            duration = time.perf_counter() - start
            self._seconds_per_image = duration / len(batch)
            self._metrics.batch_size.observe(len(batch))
            self._metrics.batch_duration.observe(duration)

    def _run_batch(self, batch: list[_Job]) -> None:
        """If `batch` fails, run each job alone, so that only the cause of the error fails."""
        try:
            outputs = batch[0].predictor.compute_outputs([job.image for job in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0].future.set_exception(error)
                return
        else:
            for job, output in zip(batch, outputs, strict=True):
                job.future.set_result(output)
            return
        for job in batch:
            self._run_batch([job])

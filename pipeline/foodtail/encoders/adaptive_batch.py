"""Batch size reduction on out-of-memory errors."""

from collections.abc import Callable, Iterable, Sequence

import torch

from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError, is_out_of_memory


class AdaptiveBatchRunner[Result]:
    """Run a model on a batch, and halve the maximum batch size on each out-of-memory error."""

    def __init__(self, run_batch: Callable[..., Iterable[Result]]) -> None:
        self._run_batch, self._max_batch_size = run_batch, 2**31

    def __call__(self, *columns: Sequence[object] | torch.Tensor) -> list[Result]:
        """Return one result per row. `columns` are the model's arguments, all of equal length."""
        results: list[Result] = []
        while batch_size := min(self._max_batch_size, len(columns[0]) - len(results)):
            rows = slice(len(results), len(results) + batch_size)
            try:
                results += self._run_batch(*(column[rows] for column in columns))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if batch_size == 1:
                    raise FoodtailError(
                        "Out of memory at batch_size=1. Free device memory, choose a smaller "
                        "model, or set ACCELERATE_USE_CPU=true."
                    ) from error
                self._max_batch_size = batch_size // 2
                log_message(f"Out of memory. Continuing with batch_size={self._max_batch_size}.")
        return results

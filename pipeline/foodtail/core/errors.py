"""User-facing errors, which are printed without a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

OUT_OF_MEMORY_PATTERN = re.compile(
    r"out ?of ?memory|(can't|cannot) allocate memory|not enough memory|bad_alloc|alloc_failed"
    r"|invalid buffer size",  # MPS, for one tensor above the device's limit
    re.IGNORECASE,
)


class FoodtailError(Exception):
    """An error that the user can fix. The message names the cause and the remedy."""


@contextmanager
def explain_missing_inputs() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise FoodtailError(f"{error}. `dvc repro` runs the upstream stages.") from error


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation, on the CPU or on any accelerator.

    Only CUDA's and XPU's allocators raise torch.OutOfMemoryError. MPS, the CPU allocator
    and the CUDA libraries raise a plain RuntimeError, which only its message identifies.
    """
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError)
        and OUT_OF_MEMORY_PATTERN.search(f"{type(error).__name__}: {error}") is not None
    )

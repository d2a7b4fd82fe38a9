"""Cache lookups in which the computation for one image may fail without ending the run."""

from collections.abc import Callable, Iterator, Sequence

from foodtail.core.cache import KEYS_PER_QUERY, KEYS_PER_WRITE, Batches, DiskCache
from foodtail.core.parallel import map_with_prefetch
from foodtail.data.decode import OUT_OF_MEMORY, DecoderMemoryError, UnreadableImageError


def iterate_results(
    cache: DiskCache, keys: Sequence[str], compute: Callable[[str], bytes], description: str | None
) -> Iterator[bytes | UnreadableImageError]:
    """Return each key's result in order, or the uncached error that `compute` raised."""
    errors: dict[str, UnreadableImageError] = {}

    def try_compute(key: str) -> bytes | None:
        try:
            return compute(key)
        except UnreadableImageError as error:
            errors[key] = type(error)(str(error))  # without the traceback, which holds the pixels
        except MemoryError:
            errors[key] = DecoderMemoryError(OUT_OF_MEMORY)
        return None

    def compute_batches(missing_keys: list[str]) -> Batches:
        for batch in map_with_prefetch(try_compute, missing_keys, KEYS_PER_WRITE):
            yield {key: value for key, value in batch if value is not None}

    def read_results() -> Iterator[bytes | UnreadableImageError]:
        for start in range(0, len(keys), KEYS_PER_QUERY):
            batch = keys[start : start + KEYS_PER_QUERY]
            values = iter(cache.read([key for key in batch if key not in errors]))
            yield from (errors[key] if key in errors else next(values) for key in batch)

    cache.fill(keys, compute_batches, description)
    return read_results()

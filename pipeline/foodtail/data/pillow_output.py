"""Suppress Pillow's diagnostics, which name no file. `decode` reports each failure itself."""

import ctypes
import logging
import re
import warnings
from contextlib import suppress
from functools import cache

from PIL import _imaging

_PILLOW_MODULES = re.compile(r"(PIL|pillow_heif)\.")
_WARNING_FILTER = ("ignore", None, Warning, _PILLOW_MODULES, 0)


def suppress_pillow_output() -> None:
    """Install process-wide filters, because `warnings.catch_warnings` is not thread-safe."""
    _suppress_log_messages()
    if _WARNING_FILTER not in warnings.filters[:1]:
        warnings.filterwarnings("ignore", module=_PILLOW_MODULES.pattern)


@cache
def _suppress_log_messages() -> None:
    logging.getLogger("PIL").addHandler(logging.NullHandler())
    # libtiff writes errors to stderr. Some Pillow builds do not export its symbols.
    with suppress(OSError, AttributeError):
        ctypes.CDLL(_imaging.__file__).TIFFSetErrorHandler(None)

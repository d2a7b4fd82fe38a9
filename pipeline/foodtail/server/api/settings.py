"""The server's settings. It imports nothing slow, so that the command can show its defaults."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from foodtail.core.errors import FoodtailError

API_KEY_VARIABLE = "FOODTAIL_API_KEY"
MIN_API_KEY_LENGTH = 16


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    model_directory: Path
    caption_file: Path | None = None
    prior: str | None = None  # for a request that has none; it may name a CSV file
    accept_fraction: float | None = None  # for a request that has none
    api_key: str | None = field(default=None, repr=False)
    batch_size: int = 8
    queue_size: int = 64  # images, from the start of their upload to the response
    max_body_megabytes: int = 32
    upload_timeout: float = 60  # seconds for a whole request body
    poll_interval: float = 1  # seconds between checks of `model_directory`


def read_api_key() -> str | None:
    api_key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if api_key and not re.fullmatch(rf"[!-~]{{{MIN_API_KEY_LENGTH},}}", api_key):
        raise FoodtailError(
            f"{API_KEY_VARIABLE} must have at least {MIN_API_KEY_LENGTH} ASCII characters and no "
            "spaces. `openssl rand -hex 32` generates one."
        )
    return api_key or None

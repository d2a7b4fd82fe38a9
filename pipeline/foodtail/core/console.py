"""Log messages and progress bars. Both go to stderr, so that stdout has only results."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

from foodtail.core import distributed


def log_message(message: str) -> None:
    if distributed.is_main_process():
        print("\n".join(map(strip_control_characters, message.split("\n"))), file=sys.stderr)


def strip_control_characters(text: str) -> str:
    """Replace control characters with "?", so that a file name cannot inject terminal escapes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)


def format_truncated_list(names: Sequence[str], max_count: int = 5) -> str:
    """Join the first `max_count` of `names`, and append the count of the rest."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + suffix


@contextmanager
def show_progress(description: str | None, total: int | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a progress bar, which is hidden if `description` is None."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    is_hidden = total == 0 or description is None or not distributed.is_main_process()
    with Progress(
        *columns,
        console=Console(stderr=True, soft_wrap=True),
        disable=is_hidden,
        redirect_stdout=sys.stdout.isatty(),  # rich would divert a piped stdout to the terminal
    ) as bar:
        task_id = bar.add_task(escape(strip_control_characters(description or "")), total=total)
        yield partial(bar.advance, task_id)

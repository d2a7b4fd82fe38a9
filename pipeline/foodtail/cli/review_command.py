"""The `review` command."""

from typing import Annotated

import typer

from foodtail.core.console import log_message
from foodtail.stages import paths


def run_review(
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1. 0 selects a free one.")
    ] = 0,
    count: Annotated[
        int, typer.Option(min=1, help="The length of the queue of unlabelled images.")
    ] = 200,
    browser: Annotated[bool, typer.Option(help="Open the page in the default browser.")] = True,
) -> None:
    """Review suspect labels and label new images in a local page, which writes corrections.csv."""
    import webbrowser
    from threading import Thread

    from foodtail.server.hosting import get_url, open_listener, run_server
    from foodtail.stages.review_inputs import create_review_app

    app = create_review_app(count)
    with open_listener("127.0.0.1", port) as listener:
        url = get_url(listener)
        log_message(f"Review at {url} (Ctrl+C stops the server).")
        if browser:  # on a thread, because some browsers block until they exit
            Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        run_server(app, listener)
    log_message(f"Every decision is in {paths.CORRECTIONS}. `dvc repro` applies them.")

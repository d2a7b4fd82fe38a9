"""The `serve` command."""

import gc
from typing import Annotated

import typer

from foodtail.cli.inference_commands import (
    AcceptFractionOption,
    CaptionsOption,
    ModelOption,
    PriorOption,
)
from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError
from foodtail.server.api.settings import API_KEY_VARIABLE, ServerSettings, read_api_key
from foodtail.stages import paths

GC_THRESHOLD = 2000  # CPython's default


def run_serve(
    model: ModelOption = paths.FINAL,
    host: Annotated[
        str,
        typer.Option(help=f"The address to listen on. Only loopback needs no {API_KEY_VARIABLE}."),
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port, or 0 for any free one.")
    ] = 8000,
    prior: PriorOption = None,
    accept_fraction: AcceptFractionOption = None,
    captions: CaptionsOption = None,
    batch_size: Annotated[
        int, typer.Option(min=1, help="The maximum number of images per forward pass.")
    ] = ServerSettings.batch_size,
    queue_size: Annotated[
        int, typer.Option(min=1, help="The number of pending images above which it answers 503.")
    ] = ServerSettings.queue_size,
    max_body_mb: Annotated[
        int, typer.Option(min=1, help="The maximum size of a request body, in megabytes.")
    ] = ServerSettings.max_body_megabytes,
) -> None:
    """Serve predictions over HTTP, with a page to try the model on. It needs no project."""
    from foodtail.server import hosting

    api_key = read_api_key()
    if api_key is None and not hosting.is_loopback(host):
        raise FoodtailError(
            f"--host is {host!r}, which is not a loopback address, so it requires an API key. Set "
            f"{API_KEY_VARIABLE}, for example to the output of `openssl rand -hex 32`."
        )
    settings = ServerSettings(
        model_directory=model.expanduser(),
        caption_file=captions and captions.expanduser(),
        prior=prior,
        accept_fraction=accept_fraction,
        api_key=api_key,
        batch_size=batch_size,
        queue_size=queue_size,
        max_body_megabytes=max_body_mb,
    )
    with hosting.open_listener(host, port) as listener:
        from foodtail.server.api.app import create_app

        # The entry point makes collections rare, which would keep failed requests' bodies alive.
        # Freezing the imported modules keeps each collection short.
        gc.freeze()
        gc.set_threshold(GC_THRESHOLD)
        app = create_app(settings)
        model_id = app.state.endpoints.reloader.model.provenance.id
        log_message(f"Serving model {model_id} on {hosting.get_url(listener)} (Ctrl+C stops it)")
        hosting.run_server(app, listener)

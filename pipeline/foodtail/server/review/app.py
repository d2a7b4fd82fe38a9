"""The routes of the review page. An image is addressed by its digest, never by a path."""

import unicodedata
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Annotated, Any, Literal

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from foodtail.core.errors import FoodtailError
from foodtail.data.corrections import LABELING_ACTIONS, Action, Correction
from foodtail.evaluation.report.redaction import shorten_paths
from foodtail.server.hosting import create_base_app
from foodtail.server.review.catalog import Catalog
from foodtail.server.review.queues import Item
from foodtail.server.review.store import Change, ConflictError, CorrectionStore

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_BODY_SIZE = 20_000_000  # bytes
IMAGE_SIZES = {"small": 320, "large": 1600}
ERROR_STATUSES = {ConflictError: 409, FoodtailError: 422, OSError: 503}
IMAGE_HEADERS = {"Cache-Control": "private, max-age=86400, immutable"}


class Decision(BaseModel):
    action: Action
    label: Annotated[str, Field(max_length=1000)] | None = None


class DecisionChange(BaseModel):
    digest: str
    expected: Decision | None  # what the page showed; None is undecided
    decision: Decision | None


def create_app(
    catalog: Catalog,
    classes: list[dict[str, Any]],
    queue_loaders: Mapping[str, Callable[[], list[Item]]],
    store: CorrectionStore,
) -> FastAPI:
    """Return the app. A queue's loader runs on the first request, and again only if it fails."""
    app = create_base_app("foodtail review", openapi_url=None, max_body_size=MAX_BODY_SIZE)
    queues = {name: (Lock(), cache(load)) for name, load in queue_loaders.items()}

    @app.exception_handler(FoodtailError)
    @app.exception_handler(OSError)
    def report_error(_: Request, error: Exception) -> Response:
        status = next(code for kind, code in ERROR_STATUSES.items() if isinstance(error, kind))
        return JSONResponse({"detail": str(error)}, status)

    @app.get("/api/classes")
    def get_classes() -> Response:
        return JSONResponse(classes)

    @app.get("/api/queues/{name}")
    def get_queue(name: str) -> Response:
        if name not in queues:
            raise HTTPException(404, f"The queues are {', '.join(queues)}.")
        lock, load_items = queues[name]
        with lock:
            return JSONResponse(load_items())

    @app.get("/api/decisions")
    def get_decisions(revision: str = "") -> Response:
        corrections, current_revision = store.read_corrections()
        if revision == current_revision:
            return Response(status_code=204)
        decisions = {digest: correction._asdict() for digest, correction in corrections.items()}
        return JSONResponse({"revision": current_revision, "decisions": decisions})

    @app.post("/api/decisions")
    def post_decisions(requests: list[DecisionChange]) -> Response:
        for request in requests:
            _check_digest(request.digest, catalog)
        changes = _create_changes(requests, catalog, store)
        store.apply_changes(changes)
        return JSONResponse(
            {change.digest: change.correction and change.correction._asdict() for change in changes}
        )

    @app.get("/images/{size}/{digest}")
    def get_image(size: Literal["small", "large"], digest: str) -> Response:
        _check_digest(digest, catalog)
        content = catalog.render_jpeg(digest, IMAGE_SIZES[size])
        return Response(content, media_type="image/jpeg", headers=IMAGE_HEADERS)

    app.mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True))
    return app


def _check_digest(digest: str, catalog: Catalog) -> None:
    if digest not in catalog.labels_by_digest:
        raise HTTPException(404, "The project lists no image with this digest.")


def _create_changes(
    requests: list[DecisionChange], catalog: Catalog, store: CorrectionStore
) -> list[Change]:
    """Resolve each decision's class. Assigning the label that an image already has is `keep`."""
    corrections, _ = store.read_corrections()

    @cache
    def resolve_label(name: str) -> Correction:
        name = unicodedata.normalize("NFC", name).strip()
        return catalog.resolve_label(name, corrections.values())

    changes = []
    for request in requests:
        label_by_path = catalog.labels_by_digest[request.digest]
        source_labels = list(dict.fromkeys(filter(None, label_by_path.values())))
        decision, expected = request.decision, request.expected
        correction = Correction(decision.action) if decision else None
        if decision and decision.action in LABELING_ACTIONS:
            correction = resolve_label(decision.label or "")
            if source_labels == [correction.label]:
                correction = Correction("keep")
        path = next(iter(label_by_path))
        changes.append(
            Change(
                request.digest,
                Correction(expected.action, expected.label) if expected else None,
                correction,
                path=shorten_paths([path])[path],
                previous_label=" | ".join(source_labels),
            )
        )
    return changes

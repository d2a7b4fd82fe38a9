"""The routes of the inference server."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager, closing
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from foodtail.core.errors import FoodtailError
from foodtail.inference.output import serialize_prediction
from foodtail.inference.prediction import Postprocessor, Prediction
from foodtail.server.api import schemas
from foodtail.server.api.batching import Batcher
from foodtail.server.api.metrics import MetricsMiddleware, ServerMetrics
from foodtail.server.api.reloading import ModelReloader
from foodtail.server.api.schemas import PredictOptions
from foodtail.server.api.settings import ServerSettings
from foodtail.server.api.uploads import read_uploads
from foodtail.server.hosting import create_base_app

STATIC_DIRECTORY = Path(__file__).with_name("static")
CLIENT_CLOSED_REQUEST = 499  # nginx's status. Only the metrics show it
PREDICT_ERRORS = {
    400: "The body is empty or malformed.",
    408: "The body arrived too slowly.",
    413: "The body is too large, or has too many images.",
    415: "The raw body is not an image in a known format.",
    422: "An option is invalid, or an image is unreadable.",
    503: "The queue is full. Retry after the seconds in the Retry-After header.",
}


class Endpoints:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings, self.metrics = settings, ServerMetrics()
        self.reloader = ModelReloader(settings, self.metrics)
        self.batcher = Batcher(settings, self.metrics)

    @asynccontextmanager
    async def run_threads(self, _: FastAPI) -> AsyncIterator[None]:
        with closing(self.batcher), self.reloader.watch_directory():
            yield

    async def check_api_key(
        self,
        token: Annotated[
            HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))
        ],
    ) -> None:
        assert self.settings.api_key
        actual = token.credentials.encode() if token else b""
        if not secrets.compare_digest(actual, self.settings.api_key.encode()):
            raise HTTPException(
                401,
                "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.",
                {"WWW-Authenticate": "Bearer"},
            )

    async def predict_images(
        self, request: Request, options: Annotated[PredictOptions, Query()]
    ) -> Response:
        """Classify one image as the raw body, or many as multipart/form-data, in order."""
        with self.batcher.reserve_slots(1):  # before any of the body is read
            uploads, fields = await read_uploads(request, self.settings)
            predictor, provenance = self.reloader.model
            try:
                options = PredictOptions.model_validate(options.model_dump() | fields)
                prior = schemas.parse_prior(options.prior)
                postprocessor = Postprocessor(
                    predictor.classifier.config,
                    options.top,
                    self.reloader.default_prior if prior is None else prior,
                    options.accept_fraction or self.settings.accept_fraction,
                )
            except ValidationError as error:
                raise RequestValidationError(error.errors()) from None
            except FoodtailError as error:
                raise HTTPException(422, str(error)) from None
            with self.batcher.reserve_slots(len(uploads) - 1):
                pending = [self.batcher.compute_output(predictor, each.data) for each in uploads]
                outputs = await _gather_unless_disconnected(request, pending)
        predictions = [
            postprocessor.create_prediction(upload.name, output)
            for upload, output in zip(uploads, outputs, strict=True)
        ]
        for prediction in predictions:
            self.metrics.count_prediction(prediction)
        return _create_predict_response(predictions, provenance.id)

    async def get_model(self) -> schemas.ModelDescription:
        """Describe the model that is served: its id, classes, training and test metrics."""
        predictor, provenance = self.reloader.model
        return schemas.ModelDescription(
            **dict(provenance), classes=predictor.details, reload_error=self.reloader.reload_error
        )

    async def get_health(self) -> schemas.HealthStatus:
        """Succeed if a model is loaded. It needs no API key."""
        return schemas.HealthStatus(status="ok")

    async def get_metrics(self) -> Response:
        """Return the metrics in Prometheus's text format."""
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def get_page(self) -> Response:
        return FileResponse(STATIC_DIRECTORY / "index.html")


def create_app(settings: ServerSettings) -> FastAPI:
    """Load the model, or raise FoodtailError. Without an API key, the app serves only loopback."""
    endpoints = Endpoints(settings)
    app = create_base_app(
        "foodtail",
        is_loopback_only=settings.api_key is None,
        version=version("foodtail"),
        lifespan=endpoints.run_threads,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            RequestValidationError: _handle_validation_error,
            ClientDisconnect: _handle_disconnect,
        },
    )
    app.state.endpoints = endpoints
    router = APIRouter()
    if settings.api_key:
        router = APIRouter(
            dependencies=[Depends(endpoints.check_api_key)],
            responses=schemas.describe_errors({401: "The API key is missing or wrong."}),
        )
    router.post(
        "/predict",
        response_model=list[schemas.PredictionRecord],
        responses=schemas.describe_errors(PREDICT_ERRORS),
        openapi_extra=schemas.describe_predict_body(),
    )(endpoints.predict_images)
    router.get("/model")(endpoints.get_model)
    router.get(
        "/metrics",
        response_class=Response,  # PlainTextResponse would declare the JSON errors as text too
        responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
    )(endpoints.get_metrics)
    app.include_router(router)
    app.get("/health")(endpoints.get_health)
    app.get("/", include_in_schema=False)(endpoints.get_page)
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    app.add_middleware(MetricsMiddleware, metrics=endpoints.metrics)
    return app


async def _gather_unless_disconnected[Result](
    request: Request, awaitables: Iterable[Awaitable[Result]]
) -> list[Result]:
    """Return the results in order. If the client disconnects first, cancel the work."""
    tasks = list(map(asyncio.ensure_future, awaitables))
    results = asyncio.gather(*tasks)
    # After the body, the only message is the disconnect.
    disconnect: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([results, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not results.done():
            raise ClientDisconnect
        return results.result()
    finally:
        for task in (disconnect, *tasks):
            task.cancel()
        results.add_done_callback(lambda future: future.exception())  # or asyncio logs it


def _create_predict_response(predictions: list[Prediction], model_id: str) -> Response:
    records = [serialize_prediction(prediction, model_id) for prediction in predictions]
    errors = [
        f"{prediction.path or f'The image at index {index}'}: {prediction.error}."
        for index, prediction in enumerate(predictions)
        if prediction.error
    ]
    if errors:
        return JSONResponse({"detail": "\n".join(errors), "predictions": records}, 422)
    return JSONResponse(records)


async def _handle_validation_error(_: Request, error: RequestValidationError) -> Response:
    """Respond with `detail` as one string, as for every other error."""
    messages = [
        f"{entry['loc'][-1]}: {entry['msg'].removeprefix('Value error, ')}."
        for entry in error.errors()
    ]
    return JSONResponse({"detail": "\n".join(messages)}, 422)


async def _handle_disconnect(_: Request, error: ClientDisconnect) -> Response:
    return Response(status_code=CLIENT_CLOSED_REQUEST)

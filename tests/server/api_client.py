"""Inference servers around the tiny sample model."""

from contextlib import contextmanager

from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from foodtail.server.api.app import create_app
from foodtail.server.api.settings import ServerSettings

API_KEY = "0123456789abcdef"


def create_test_app(model_directory, **settings):
    """By default, the model is reloaded only when a test calls `poll_directory`."""
    return create_app(
        ServerSettings(model_directory=model_directory, **{"poll_interval": 3600} | settings)
    )


@contextmanager
def open_client(model_directory, **settings):
    app = create_test_app(model_directory, **settings)
    with TestClient(app, base_url="http://localhost") as client:
        yield client


def get_metric(client, name, **labels):
    return sum(
        sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )

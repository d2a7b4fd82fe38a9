"""Schemathesis generates valid and invalid requests from the server's OpenAPI description."""

import pytest
import schemathesis
from api_client import API_KEY, create_test_app
from hypothesis import given, settings
from hypothesis import strategies as st
from live_server import serve_in_thread
from sample_model import SAMPLE_MODEL, create_jpeg
from schemathesis.specs.openapi.checks import positive_data_acceptance

AUTHORIZATION = {"Authorization": f"Bearer {API_KEY}"}


@pytest.fixture(scope="module")
def schema():
    with serve_in_thread(create_test_app(SAMPLE_MODEL, api_key=API_KEY)) as url:
        yield schemathesis.openapi.from_url(f"{url}/openapi.json")


@pytest.mark.parametrize("path", ["/model", "/metrics", "/health"])
def test_get_response_conforms_to_schema(schema, path):
    for headers in ({}, AUTHORIZATION):
        schema[path]["GET"].Case().call_and_validate(headers=headers)


@pytest.mark.parametrize("mode", schemathesis.GenerationMode)
@settings(max_examples=25)
@given(data=st.data())
def test_predict_response_conforms_to_schema(schema, mode, data):
    case = data.draw(schema["/predict"]["POST"].as_strategy(generation_mode=mode))
    # A schema cannot say which bytes are an image, so a valid request may be refused.
    case.call_and_validate(headers=AUTHORIZATION, excluded_checks=[positive_data_acceptance])


def test_successful_response_conforms_to_schema(schema):
    case = schema["/predict"]["POST"].Case(
        query={"top": 5}, body=create_jpeg(0), media_type="application/octet-stream"
    )
    assert case.call_and_validate(headers=AUTHORIZATION).status_code == 200

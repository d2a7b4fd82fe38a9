import json
import tempfile
from pathlib import Path

import pytest
from api_client import API_KEY, get_metric, open_client
from helpers import create_texture, encode_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sample_model import SAMPLE_MODEL, create_jpeg, write_sample_model
from typer.testing import CliRunner

import foodtail
from foodtail.cli.commands import app
from foodtail.data import decode
from foodtail.server import hosting

JPEG = create_jpeg(0)
FREQUENCIES = {"pizza": 9, "ramen": 1, "salad": 2, "sushi": 3, "waffle": 4}
FORM_TYPE = {"Content-Type": "multipart/form-data; boundary=b"}
FORM_START = b'--b\r\nContent-Disposition: form-data; name="images"; filename="a.jpg"\r\n\r\n'


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return write_sample_model(tmp_path_factory.mktemp("model"), confidence_quantiles=[-1e3, 1e3])


@pytest.fixture(scope="module")
def client(model_directory):
    with open_client(model_directory, max_body_megabytes=2, queue_size=4) as client:
        yield client


def approximate_floats(text):
    return json.loads(text, parse_float=lambda number: pytest.approx(float(number), abs=1e-5))


@pytest.mark.parametrize("location", ["params", "data"])
@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("", {}),
        ("--top 3 --prior training", {"top": 3, "prior": "training"}),
        ("--top 99 --prior prior.csv", {"top": 99, "prior": json.dumps(FREQUENCIES)}),
        ("--accept-fraction 0.01", {"accept_fraction": 0.01}),
    ],
)
def test_response_equals_predict_command(client, model_directory, arguments, options, location):
    rows = "".join(f"{label},{frequency}\n" for label, frequency in FREQUENCIES.items())
    Path("prior.csv").write_text(f"class,frequency\n{rows}")
    images = {"b.jpg": JPEG, "寿司.jpg": create_jpeg(1), "a.jpg": create_jpeg(2)}
    for name, image in images.items():
        Path(name).write_bytes(image)
    command = f"predict {' '.join(images)} --model {model_directory} --format json {arguments}"
    expected = approximate_floats(CliRunner().invoke(app, command).stdout)
    files = [("images", item) for item in images.items()]
    assert client.post("/predict", files=files, **{location: options}).json() == expected
    raw_response = client.post("/predict", content=JPEG, params=options)
    assert raw_response.json() == [expected[0] | {"path": None}]


@pytest.mark.parametrize("image_format", decode.FORMATS)
def test_every_format_is_accepted(client, image_format):
    image = encode_image(create_texture(0, (64, 48)), image_format)
    assert client.post("/predict", content=image).status_code == 200


@pytest.mark.parametrize(
    ("request_options", "expected_status", "expected_detail"),
    [
        ({"content": b""}, 400, "empty"),
        ({"content": JPEG[:-200]}, 422, "it is damaged: image file is truncated"),
        ({"json": {"path": "a.jpg"}}, 415, "not an image in a known format"),
        ({"content": JPEG + bytes(2 * 10**6)}, 413, "larger than 2 MB"),
        ({"content": iter([JPEG, bytes(2 * 10**6)])}, 413, "larger than 2 MB"),
        ({"files": [("images", JPEG)] * 5}, 413, "more than 4 images"),
        ({"files": {"images": b"text " * 100}}, 422, "not an image in a known format"),
        ({"files": {"top": (None, "1")}}, 400, "no file"),
        ({"files": {"images": JPEG}, "data": {"top": "0"}}, 422, "top: Input should be greater"),
        ({"files": {"images": JPEG}, "data": {"top": ["1", "2"]}}, 422, "top is repeated"),
        ({"files": {"images": JPEG}, "data": {"tpo": "1"}}, 422, "'tpo' is neither a file"),
        ({"files": {"images": JPEG}, "data": {"prior": " " * 2**18}}, 413, "prior is larger"),
        ({"content": FORM_START + JPEG, "headers": FORM_TYPE}, 400, "truncated"),
        ({"content": b"--b\r\n\0\r\n", "headers": FORM_TYPE}, 400, "malformed"),
        ({"content": JPEG, "headers": {"Content-Type": "multipart/form-data"}}, 400, "boundary"),
        ({"content": JPEG, "params": {"file": "a.jpg"}}, 422, "file: Extra inputs"),
        ({"content": JPEG, "params": {"accept_fraction": "nan"}}, 422, "accept_fraction"),
        ({"content": JPEG, "params": {"prior": '{"pizza": 1}'}}, 422, "no entry for ramen"),
    ],
)
def test_bad_request_names_its_cause(client, request_options, expected_status, expected_detail):
    response = client.post("/predict", **request_options)
    assert response.status_code == expected_status
    assert expected_detail in response.json()["detail"]
    assert get_metric(client, "foodtail_queued_images") == 0


def test_too_many_pixels_are_refused(client):
    response = client.post("/predict", content=encode_image(Image.new("1", (11_000,) * 2), "PNG"))
    assert response.status_code == 422
    assert "more than 120 megapixels" in response.json()["detail"]


def test_unreadable_image_leaves_the_others_their_results(client):
    files = [("images", ("a.jpg", JPEG)), ("images", ("b.jpg", b""))]
    response = client.post("/predict", files=files)
    assert (response.status_code, response.json()["detail"]) == (422, "b.jpg: the file is empty.")
    valid, invalid = response.json()["predictions"]
    assert [valid] == client.post("/predict", files=files[:1]).json()
    assert (invalid["label"], invalid["error"]) == (None, "the file is empty")


def test_request_cannot_name_a_file(client):
    Path("a.jpg").write_bytes(JPEG)
    Path("prior.csv").write_text("class,frequency\n" + "".join(f"{k},1\n" for k in FREQUENCIES))
    for options in (
        {"content": JPEG, "params": {"prior": "prior.csv"}},
        {"files": {"images": JPEG}, "data": {"prior": "prior.csv"}},
        {"files": {"images": (None, "a.jpg")}},
        {"files": {"images": ("a.jpg", b"")}},
    ):
        assert client.post("/predict", **options).status_code == 422


@given(st.integers(0, len(JPEG)), st.integers(0, 200), st.binary(max_size=20))
def test_corrupted_form_never_gives_a_server_error(client, offset, length, replacement):
    body = FORM_START + JPEG + b"\r\n--b--\r\n"
    body = body[:offset] + replacement + body[offset + length :]
    assert client.post("/predict", content=body, headers=FORM_TYPE).status_code in (200, 400, 422)


def test_large_upload_is_neither_stored_nor_logged(client, monkeypatch, capfd):
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", "missing-directory")  # a temporary file would fail
        response = client.post("/predict", files={"images": ("a.jpg", JPEG + bytes(1_500_000))})
    assert response.status_code == 200
    assert (list(Path().iterdir()), *capfd.readouterr()) == ([], "", "")


def test_model_and_metrics_describe_the_served_model(model_directory):
    with open_client(model_directory, accept_fraction=0.01) as client:
        description = client.get("/model").json()
        client.post("/predict", files=[("images", JPEG), ("images", b"")])
        client.get("/missing")
        assert description["id"] == foodtail.load(model_directory).provenance.id
        assert description["classes"]["pizza"] == {"display_name": "Pizza", "code": "007"}
        assert get_metric(client, "foodtail_model_info", id=description["id"]) == 1
        assert get_metric(client, "foodtail_requests_total", route="/predict", status="422") == 1
        assert get_metric(client, "foodtail_requests_total", route="other", status="404") == 1
        for outcome in ("not_sure", "unreadable"):
            assert get_metric(client, "foodtail_images_total", outcome=outcome) == 1


def test_api_key_protects_all_but_the_page_and_health(model_directory):
    with open_client(model_directory, api_key=API_KEY) as client:
        for key, expected_status in ((None, 401), ("é".encode(), 401), (API_KEY.encode(), 200)):
            headers = {"Host": "food.test"} | ({"Authorization": b"Bearer " + key} if key else {})
            responses = [client.get(path, headers=headers) for path in ("/model", "/metrics")]
            responses.append(client.post("/predict", content=JPEG, headers=headers))
            assert [response.status_code for response in responses] == [expected_status] * 3
        for path in ("/", "/static/page.js", "/health", "/openapi.json"):
            assert client.get(path).status_code == 200


def test_server_without_api_key_checks_the_host(client):
    assert client.get("/model", headers={"Host": "food.test"}).status_code == 403


@pytest.mark.parametrize(
    ("arguments", "api_key", "expected"),
    [
        ("--host 0.0.0.0", "", "requires an API key. Set FOODTAIL_API_KEY"),
        ("--host=", "", "requires an API key"),
        ("", "short", "at least 16 ASCII characters"),
        ("", "", "holds no saved model"),
        (f"--model {SAMPLE_MODEL} --accept-fraction 0.9", "", "stores no held-out"),
    ],
)
def test_serve_command_refuses_to_start(arguments, api_key, expected, monkeypatch):
    open_listener = hosting.open_listener
    monkeypatch.setattr(hosting, "open_listener", lambda *_: open_listener("127.0.0.1", 0))
    monkeypatch.setattr(hosting, "run_server", lambda *_: None)
    for name in ("freeze", "set_threshold"):
        monkeypatch.setattr(f"gc.{name}", lambda *_: None)
    result = CliRunner().invoke(app, f"serve {arguments}", env={"FOODTAIL_API_KEY": api_key})
    assert expected in str(result.exception)

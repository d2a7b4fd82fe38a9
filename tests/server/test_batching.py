import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

import httpx2
import pytest
from api_client import create_test_app, get_metric
from live_server import serve_in_thread, wait_until
from sample_model import SAMPLE_MODEL, create_jpeg

import foodtail

IMAGES = [create_jpeg(seed) for seed in range(5)]


@contextmanager
def open_blocked_server(failing_pixels=None, **settings):
    """Yield a server whose first batch, of one image, is running until `release` is called."""
    app = create_test_app(SAMPLE_MODEL, **settings)
    endpoints, released, batch_sizes = app.state.endpoints, threading.Event(), []
    predictor = endpoints.reloader.model.predictor
    compute_outputs = predictor.compute_outputs

    def compute_when_released(images):
        batch_sizes.append(len(images))
        released.wait()
        if any((image.pixels == failing_pixels).all() for image in images):
            raise RuntimeError("simulated failure")
        return compute_outputs(images)

    predictor.compute_outputs = compute_when_released
    with (
        serve_in_thread(app) as url,
        httpx2.Client(base_url=url, timeout=60, trust_env=False) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        server = SimpleNamespace(
            url=url,
            client=client,
            batch_sizes=batch_sizes,
            release=released.set,
            submit=lambda image: pool.submit(client.post, "/predict", content=image),
            wait_for_jobs=lambda count: wait_until(lambda: len(endpoints.batcher._jobs) == count),
        )
        try:
            server.submit(IMAGES[0])
            wait_until(lambda: batch_sizes)
            yield server
        finally:
            released.set()


def send_partial_request(url, body, content_length):
    connection = HTTPConnection("127.0.0.1", httpx2.URL(url).port, timeout=60)
    connection.request("POST", "/predict", body, {"Content-Length": content_length})
    return closing(connection)


def test_concurrent_requests_share_batches_and_get_their_own_results():
    with open_blocked_server(batch_size=3) as server:
        futures = list(map(server.submit, IMAGES))
        invalid_response = server.submit(IMAGES[0][:-200]).result()
        server.wait_for_jobs(5)
        assert server.client.get("/health").json() == {"status": "ok"}
        server.release()
        actual = [future.result().json()[0]["probability"] for future in futures]
    expected = [each.probability for each in foodtail.load(SAMPLE_MODEL).predict(IMAGES)]
    assert actual == pytest.approx(expected, abs=1e-5)
    assert len(set(expected)) == 5
    assert (invalid_response.status_code, server.batch_sizes) == (422, [1, 3, 2])


def test_failure_in_a_batch_affects_only_its_request():
    failing_pixels = foodtail.load(SAMPLE_MODEL).preprocessing.load_pixels(IMAGES[2])
    with open_blocked_server(failing_pixels) as server:
        futures = list(map(server.submit, IMAGES[1:4]))
        server.wait_for_jobs(3)
        server.release()
        assert [future.result().status_code for future in futures] == [200, 500, 200]


def test_full_queue_gives_503_until_it_drains():
    with open_blocked_server(queue_size=2) as server:
        files = [("images", image) for image in IMAGES[:2]]
        assert server.client.post("/predict", files=files).status_code == 503
        future = server.submit(IMAGES[1])
        server.wait_for_jobs(1)
        with send_partial_request(server.url, b"", 1000) as connection:
            response = connection.getresponse()
            assert (response.status, response.headers["Retry-After"]) == (503, "1")
        server.release()
        assert future.result().status_code == 200
        assert server.client.post("/predict", files=files).status_code == 200


def test_disconnected_client_frees_its_slot_and_is_not_computed(capfd):
    with open_blocked_server() as server:
        with (
            send_partial_request(server.url, IMAGES[1][:100], len(IMAGES[1])),
            send_partial_request(server.url, IMAGES[1], len(IMAGES[1])),
        ):
            server.wait_for_jobs(1)
        wait_until(lambda: get_metric(server.client, "foodtail_requests_total", status="499") == 2)
        assert get_metric(server.client, "foodtail_queued_images") == 1
    assert server.batch_sizes == [1]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("body", "content_length", "expected_status"),
    [(b"", 10**9, 413), (b"this is text, not an image", 10**7, 415), (IMAGES[0][:100], 1000, 408)],
    ids=["too large", "unknown format", "stalled"],
)
def test_request_is_refused_before_its_body_arrives(body, content_length, expected_status):
    upload_timeout = 0.2 if expected_status == 408 else 60
    app = create_test_app(SAMPLE_MODEL, upload_timeout=upload_timeout)
    with serve_in_thread(app) as url, send_partial_request(url, body, content_length) as connection:
        assert connection.getresponse().status == expected_status

import httpx2
import pytest
from fastapi.testclient import TestClient
from live_server import serve_in_thread

from foodtail.core.errors import FoodtailError
from foodtail.server.hosting import SECURITY_HEADERS, create_base_app, open_listener


def create_app(**options):
    app = create_base_app("test", **options)
    app.get("/")(lambda: "done")
    return app


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "127.0.0.1:8000", "Origin": "http://127.0.0.1:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "site.test"}, 403),
        ({"Host": "localhost.site.test"}, 403),
        ({"Host": "[::1"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://site.test"}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:9000"}, 403),
        ({"Host": "localhost:8000", "Origin": "null"}, 403),
        ({"Host": "localhost", "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"}, 403),
        ({"Host": "localhost", "Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 200),
    ],
)
def test_loopback_app_checks_host_and_origin(headers, expected_status):
    response = TestClient(create_app()).get("/", headers=headers)
    assert response.status_code == expected_status
    assert {name: response.headers[name] for name in SECURITY_HEADERS} == SECURITY_HEADERS


def test_authenticated_app_accepts_any_host_and_has_no_cdn_pages():
    client = TestClient(create_app(is_loopback_only=False))
    assert client.get("/", headers={"Host": "site.test"}).status_code == 200
    assert [client.get(path).status_code for path in ("/docs", "/redoc")] == [404, 404]


def test_open_listener_reports_port_in_use():
    with serve_in_thread(create_app()) as url:
        assert httpx2.get(url, trust_env=False).json() == "done"
        with pytest.raises(FoodtailError, match=r"Cannot listen on 127\.0\.0\.1, port \d+"):
            open_listener("127.0.0.1", int(url.rpartition(":")[2]))

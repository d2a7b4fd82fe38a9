import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from api_client import get_metric, open_client
from live_server import wait_until
from sample_model import create_jpeg, write_sample_model

import foodtail
from foodtail.core.atomic_directory import replace_directory

JPEG = create_jpeg(0)


def poll_twice(client):
    for _ in range(2):
        client.app.state.endpoints.reloader.poll_directory()


def get_prediction(client):
    (record,) = client.post("/predict", content=JPEG).raise_for_status().json()
    return record["model_id"], pytest.approx(record["probability"], abs=1e-5)


def get_expected_prediction(directory):
    model = foodtail.load(directory)
    return model.provenance.id, model.predict(JPEG)[0].probability


def test_switch_under_load_fails_no_request_and_frees_the_old_model():
    directory = write_sample_model(Path("model"))
    expected_old = get_expected_prediction(directory)
    expected_new = get_expected_prediction(write_sample_model(Path("new"), bias_shift=5))
    with open_client(directory, poll_interval=0.02) as client, ThreadPoolExecutor(3) as pool:
        old_network = weakref.ref(client.app.state.endpoints.reloader.model.predictor.network)

        def is_new_model():
            actual = get_prediction(client)
            assert actual in (expected_old, expected_new)
            return actual == expected_new

        assert not is_new_model()
        futures = [pool.submit(wait_until, is_new_model) for _ in range(3)]
        with replace_directory(directory) as new_directory:
            shutil.copytree("new", new_directory, dirs_exist_ok=True)
        assert all(future.result() for future in futures)
        wait_until(lambda: old_network() is None)


def zero_file_end(file):
    file.write_bytes(file.read_bytes()[:-64] + bytes(64))


DAMAGES = {
    "deleted": shutil.rmtree,
    "truncated weights": lambda directory: (directory / "weights.safetensors").write_bytes(b""),
    "changed weights": lambda directory: zero_file_end(directory / "weights.safetensors"),
    "changed encoder": lambda directory: zero_file_end(next(directory.glob("*/*/*.safetensors"))),
    "invalid config": lambda directory: (directory / "model.json").write_text("{"),
    "NaN weights": lambda directory: write_sample_model(directory, bias_shift=float("nan")),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_model_is_rejected_until_it_is_replaced(damage):
    directory = write_sample_model(Path("served"))
    expected = get_expected_prediction(directory)
    with open_client(directory) as client:
        DAMAGES[damage](directory)
        poll_twice(client)
        poll_twice(client)
        assert get_prediction(client) == expected
        assert directory.name in client.get("/model").json()["reload_error"]
        assert get_metric(client, "foodtail_reloads_total", result="failure") == 1
        write_sample_model(directory, bias_shift=5)
        poll_twice(client)
        assert get_prediction(client) == get_expected_prediction(directory) != expected
        assert client.get("/model").json()["reload_error"] is None


def test_server_follows_a_symbolic_link_and_waits_for_stable_files():
    (link := Path("current")).symlink_to(write_sample_model(Path("v1")))
    with open_client(link) as client:
        link.unlink()
        link.symlink_to(write_sample_model(Path("v2"), bias_shift=5))
        for expected_directory in ("v1", "v2"):
            client.app.state.endpoints.reloader.poll_directory()
            assert get_prediction(client) == get_expected_prediction(expected_directory)


def test_model_that_lacks_what_the_default_options_need_is_rejected():
    directory = write_sample_model(Path("model"), confidence_quantiles=[0, 1])
    with open_client(directory, accept_fraction=0.9) as client:
        expected = get_expected_prediction(directory)
        write_sample_model(directory)
        poll_twice(client)
        assert "stores no held-out" in client.get("/model").json()["reload_error"]
        assert get_prediction(client) == expected

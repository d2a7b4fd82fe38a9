"""The review page's API, and its updates of corrections.csv."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from PIL import Image
from review_helpers import MARKUP_LABEL, read_decisions, write_small_project

from foodtail.core.errors import FoodtailError
from foodtail.data.corrections import Correction, read_corrections
from foodtail.server.review.store import Change, CorrectionStore
from foodtail.stages import paths
from foodtail.stages.review_inputs import LOCK_FILE, create_review_app

KEEP, EXCLUDE = {"action": "keep"}, {"action": "exclude"}


@pytest.fixture
def images(monkeypatch, tmp_path):
    return write_small_project(monkeypatch, tmp_path / "my images")


@pytest.fixture
def client(images):
    return TestClient(create_review_app(10), base_url="http://localhost")


def post_decision(client, image, decision, expected=None, **options):
    change = {"digest": image["digest"], "expected": expected, "decision": decision}
    return client.post("/api/decisions", json=[change], **options)


def test_queues_list_images_and_guesses(client):
    def list_names(queue):
        items = client.get(f"/api/queues/{queue}").json()
        return [[Path(image["path"]).stem for image in item["images"]] for item in items]

    assert list_names("two_labels") == [["dosa2", "copy"], ["idli1", "vada1"]]
    assert list_names("test_mistakes") == [["dosa4"], ["idli3"]]
    assert list_names("unlabelled") == [["new0", "new1", "new2", "new3"], ["new4"]]
    guesses = client.get("/api/queues/test_mistakes").json()[0]["guesses"]
    assert guesses == [{"label": MARKUP_LABEL, "probability": 0.9}]
    assert client.get("/api/queues/other").status_code == 404


def test_examples_omit_suspects_and_start_with_training_images(client, images):
    examples = {entry["label"]: entry["examples"] for entry in client.get("/api/classes").json()}
    assert examples["idli"] == [images[name]["digest"] for name in ("idli2", "idli4")]


@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [
        ("dosa0", " IDLI ", ("relabel", "idli")),
        ("dosa0", "dosa", ("keep", None)),
        ("dosa2", "dosa", ("relabel", "dosa")),  # its copy is labeled idli
        ("new0", "Khao Soi", ("new_class", "khao_soi")),
        ("new0", "1-2", ("new_class", "1-2")),
    ],
)
def test_label_is_resolved_to_a_class(client, images, name, label, expected):
    post_decision(client, images["new4"], {"action": "relabel", "label": "khao_soi"})
    post_decision(client, images[name], {"action": "relabel", "label": label})
    assert read_decisions(images)[name] == expected
    assert "/my images/" in paths.CORRECTIONS.read_text("utf-8")
    assert images[name]["path"] not in paths.CORRECTIONS.read_text("utf-8")


@pytest.mark.parametrize("label", [None, " ", "test", "a\0b", "a" * 201])
def test_invalid_class_name_is_refused(client, images, label):
    response = post_decision(client, images["new0"], {"action": "relabel", "label": label})
    assert response.status_code == 422
    assert "new class" in response.json()["detail"]
    assert not paths.CORRECTIONS.exists()


def test_conflict_changes_nothing_and_retry_succeeds(client, images):
    assert [post_decision(client, images["new1"], KEEP).status_code for _ in range(2)] == [200] * 2
    changes = [
        {"digest": images[name]["digest"], "expected": None, "decision": EXCLUDE}
        for name in ("new0", "new1")
    ]
    assert client.post("/api/decisions", json=changes).status_code == 409
    assert read_decisions(images) == {"new1": ("keep", None)}
    assert post_decision(client, images["new1"], None, KEEP).status_code == 200
    assert read_decisions(images) == {}


def test_malformed_file_is_reported_and_not_overwritten(client, images):
    paths.CORRECTIONS.write_text(content := "digest,action,label\n12,keep,\n")
    assert "line 2" in post_decision(client, images["dosa0"], KEEP).json()["detail"]
    assert paths.CORRECTIONS.read_text() == content
    with pytest.raises(FoodtailError, match="line 2"):
        create_review_app(10)


def test_failed_write_keeps_earlier_decisions(client, images, monkeypatch):
    def raise_disk_full(_):
        raise OSError("No space left on device")

    post_decision(client, images["dosa0"], KEEP)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        assert post_decision(client, images["dosa1"], KEEP).status_code == 503
    post_decision(client, images["idli0"], KEEP)
    assert read_decisions(images).keys() == {"dosa0", "idli0"}


def test_concurrent_stores_lose_no_decision():
    stores = [CorrectionStore(paths.CORRECTIONS, LOCK_FILE) for _ in range(2)]

    def exclude_image(index):
        stores[index % 2].apply_changes(
            [Change(f"{index:064}", None, Correction("exclude"), "", "")]
        )

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(exclude_image, range(20)))
    assert len(read_corrections(paths.CORRECTIONS)) == 20


def test_only_listed_images_are_served(client, images):
    image = images["dosa0"]
    response = client.get(f"/images/large/{image['digest']}")
    assert Image.open(io.BytesIO(response.content), formats=["JPEG"]).size == (40, 30)
    for url in (f"/images/large/{'0' * 64}", image["path"], "/%2e%2e/app.py", f"/{paths.AUDIT}"):
        assert client.get(url).status_code == 404
    assert post_decision(client, {"digest": "0" * 64}, KEEP).status_code == 404
    Path(image["path"]).write_text("other content")
    assert "was modified" in client.get(f"/images/small/{image['digest']}").json()["detail"]


@pytest.mark.parametrize("headers", [{"Host": "site.test"}, {"Origin": "http://site.test"}])
def test_other_hosts_and_origins_are_refused(client, images, headers):
    assert post_decision(client, images["dosa0"], KEEP, headers=headers).status_code == 403
    assert client.get("/api/decisions", headers=headers).status_code == 403
    assert not paths.CORRECTIONS.exists()


def test_missing_or_stale_outputs_name_the_remedy(client):
    paths.TEST_PREDICTIONS.unlink()
    assert "dvc repro" in client.get("/api/queues/test_mistakes").json()["detail"]
    paths.AUDIT.write_text('{"splits_sha256": ""}')
    with pytest.raises(FoodtailError, match=r"out of date\. Run `dvc repro`"):
        create_review_app(10)
    paths.SPLITS.unlink()
    with pytest.raises(FoodtailError, match="dvc repro"):
        create_review_app(10)

"""One collection, written in every supported form, is read back as the same table."""

import csv
import json
import shutil
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import create_texture, edit_params, encode_image, run_split
from hypothesis import given, settings
from hypothesis import strategies as st
from loopback_hub import hash_blob, run_loopback_hub

from foodtail.cli.init_project import create_project
from foodtail.config.params_file import load_params
from foodtail.core.errors import FoodtailError
from foodtail.data.readers.entries import LayoutOptions
from foodtail.data.readers.registry import open_source, read_dataset
from foodtail.data.readers.workspace import Workspace

CLASS_NAMES = (
    "pho",
    "Pad Thai",
    "rice, fried",
    "0.5% milk",
    "5% milk",
    "crêpe",
    "寿司",
    "7 up",
    "nan",
)


class Sample(NamedTuple):
    name: str
    label: str
    split: str
    content: bytes


@st.composite
def generate_samples(draw):
    labels = draw(st.lists(st.sampled_from(CLASS_NAMES), min_size=2, max_size=4, unique=True))
    splits = draw(st.sampled_from([("train", "test"), ("train", "val", "test")]))
    pattern = draw(st.sampled_from(["{}.jpg", "IMG_{:04}.JPG", "my image {}.png"]))
    pairs = [(label, split) for split in splits for label in labels]
    pairs += draw(st.lists(st.sampled_from(pairs), max_size=6))
    return [
        Sample(pattern.format(index), label, split, str(index).encode())
        for index, (label, split) in enumerate(draw(st.permutations(pairs)))
    ]


def write_file(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)


def write_images(root, samples, template):
    for sample in samples:
        write_file(root / template.format(**sample._asdict()) / sample.name, sample.content)


def write_csv(file, rows, delimiter=","):
    with file.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=delimiter).writerows(rows)


def group_by_split(samples):
    return {
        s.split: [other for other in samples if other.split == s.split] for s in samples
    }.items()


def list_labels(samples):
    return sorted({sample.label for sample in samples})


def write_split_directories(root, samples):
    write_images(root, samples, "wrapper/food_{split}/{label}")


def write_class_directories(root, samples):
    write_images(root, samples, "{label}/{split}")


def write_archive(root, samples):
    write_images(root / "data", samples, "{split}/{label}")
    return shutil.make_archive(root / "data", "zip", root, "data")


def write_single_csv(root, samples):
    write_images(root, samples, "images")
    rows = [(f"D:\\old\\images\\{s.name}", s.label, s.split) for s in samples]
    write_csv(root / "labels.csv", [("File", "Class", "Set"), *rows], ";")
    return root / "labels.csv"


def write_ids_per_split(root, samples):
    write_images(root, samples, "images")
    for split, rows in group_by_split(samples):
        write_csv(root / f"{split}.csv", [("id", "label"), *((s.name[:-4], s.label) for s in rows)])


def write_numbered_lists(root, samples):
    write_images(root, samples, "images")
    labels = list_labels(samples)
    write_file(root / "label_map.json", json.dumps(dict(enumerate(labels))))
    for split, rows in group_by_split(samples):
        lines = [f"images/{sample.name} {labels.index(sample.label)}\n" for sample in rows]
        write_file(root / f"meta/{split}.txt", "".join(lines))


def write_path_lists(root, samples):
    write_images(root, samples, "{label}")
    for split, rows in group_by_split(samples):
        write_file(root / f"{split}.txt", "".join(f"{s.label}/{s.name}\n" for s in rows))


def write_one_hot(root, samples):
    write_images(root, samples, "{split}")
    labels = list_labels(samples)
    for split, rows in group_by_split(samples):
        cells = [(s.name, *(int(label == s.label) for label in labels)) for s in rows]
        write_csv(root / split / "_classes.csv", [("filename", *labels), *cells])


def write_imagefolder(root, samples):
    write_images(root, samples, "{split}")
    for split, rows in group_by_split(samples):
        lines = [json.dumps({"file_name": s.name, "label": s.label}) for s in rows]
        write_file(root / split / "metadata.jsonl", "\n".join(lines))


def write_json_by_split(root, samples):
    write_images(root, samples, "images")
    content = {split: {s.name: s.label for s in rows} for split, rows in group_by_split(samples)}
    write_file(root / "annotations.json", json.dumps(content))


def write_label_studio(root, samples):
    write_images(root, samples, "upload/{split}")
    tasks = [
        {
            "data": {"image": f"/data/upload/{sample.split}/{sample.name}"},
            "annotations": [{"result": [{"value": {"choices": [sample.label]}}]}],
        }
        for sample in samples
    ]
    write_file(root / "project.json", json.dumps(tasks))
    return root / "project.json"


def write_parquet_metadata(root, samples):
    write_images(root, samples, "{split}")
    records = [{"file_name": f"{s.split}/{s.name}", "label": s.label} for s in samples]
    pq.write_table(pa.Table.from_pylist(records), root / "metadata.parquet")


def write_shards(root, samples):
    labels = list_labels(samples)
    features = {"label": {"names": labels, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    (root / "data").mkdir(parents=True)
    for split, rows in group_by_split(samples):
        records = [
            {"image": {"bytes": s.content, "path": None}, "label": labels.index(s.label)}
            for s in rows
        ]
        table = pa.Table.from_pylist(records, metadata=metadata)
        pq.write_table(table, root / f"data/{split}-00000-of-00001.parquet")


WRITERS = (
    *(write_split_directories, write_class_directories, write_archive, write_single_csv),
    *(write_ids_per_split, write_numbered_lists, write_path_lists, write_one_hot),
    *(write_imagefolder, write_json_by_split, write_label_studio, write_parquet_metadata),
    write_shards,
)


@pytest.mark.parametrize("write_source", WRITERS)
@settings(max_examples=20)
@given(samples=generate_samples())
def test_every_form_yields_the_same_table(write_source, samples):
    with TemporaryDirectory() as name:
        root, workspace = Path(name, "source"), Workspace(Path(name, "workspace"))
        path = open_source(write_source(root, samples) or root, workspace)
        dataset = read_dataset(path, LayoutOptions(), workspace)
        actual = [
            (Path(e.file).read_bytes(), dataset.display_names.get(e.label, e.label), e.split)
            for e in dataset.entries
        ]
    assert sorted(actual) == sorted((s.content, s.label, s.split) for s in samples)


@pytest.fixture
def shard_directory(tmp_path):
    pairs = [("pho", "train"), ("soup", "train"), ("pho", "test"), ("soup", "test")]
    samples = [
        Sample("", label, split, encode_image(create_texture(seed), "PNG"))
        for seed, (label, split) in enumerate(pairs)
    ]
    write_shards(tmp_path / "shards", samples)
    return tmp_path / "shards"


@pytest.fixture
def hub_requests(shard_directory, tmp_path, monkeypatch):
    """Serve the shards as the data set owner/food, and yield the paths that are requested."""
    files = {f"data/{file.name}": file.read_bytes() for file in shard_directory.glob("data/*")}
    commit, requests = "1" * 40, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            body = json.dumps({"id": "owner/food", "sha": commit}).encode()
            if "/resolve/" in self.path:
                body = files[self.path.partition(f"{commit}/")[2]]
            elif "/tree/" in self.path:
                tree = [
                    {"type": "file", "path": path, "size": len(data), "oid": hash_blob(data)}
                    for path, data in files.items()
                ]
                body = json.dumps(tree).encode()
            self.send_response(200 if "datasets/owner/food" in self.path else 404)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hash_blob(body))
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def do_HEAD(self):
            self.do_GET()

    with run_loopback_hub(Handler, tmp_path / "cache", monkeypatch):
        yield requests


def test_hub_dataset_is_fetched_and_extracted_once(hub_requests, image_directory, tmp_path):
    create_project(tmp_path / "new", {"photos": Path("hf://datasets/owner/food")}, "fast")
    source = load_params(tmp_path / "new/params.yaml").data.photos
    assert source == "hf://datasets/owner/food"
    hub_requests.clear()
    edit_params({"data": {"photos": source}})
    splits = run_split()
    expected = [("test", "pho"), ("test", "soup"), ("train", "pho"), ("train", "soup")]
    assert splits.select("split", "label").rows() == expected
    inodes = [Path(path).stat().st_ino for path in splits["path"]]
    assert [Path(path).stat().st_ino for path in run_split()["path"]] == inodes
    assert hub_requests == []


def test_hub_dataset_is_fetched_into_temporary_workspace(hub_requests, tmp_path):
    path = open_source("hf://datasets/owner/food/data", Workspace(tmp_path / "workspace"))
    assert path.is_relative_to(tmp_path / "workspace")
    assert not (tmp_path / "cache").exists()


def test_open_source_explains_unknown_hub_dataset(hub_requests):
    with pytest.raises(FoodtailError, match=r"Cannot fetch the data set owner/other \(404"):
        open_source("hf://datasets/owner/other", Workspace())


def test_read_dataset_rejects_second_configuration_and_corrupt_shard(shard_directory):
    shutil.copytree(shard_directory / "data", shard_directory / "small")
    with pytest.raises(FoodtailError, match=r"two configurations.*data\.exclude"):
        read_dataset(shard_directory, LayoutOptions(), Workspace())
    (shard_directory / "data/test-00000-of-00001.parquet").write_bytes(b"PAR1")
    with pytest.raises(FoodtailError, match="not a valid Parquet file"):
        read_dataset(shard_directory, LayoutOptions(exclude=["small"]), Workspace())

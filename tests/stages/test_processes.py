"""Two CPU processes, which meet on loopback."""

import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import polars as pl
import pytest
import safetensors.torch
import torch
from helpers import edit_params, get_environment, read_json, run_command, run_stages

from foodtail.core import distributed
from foodtail.stages import paths
from foodtail.training.batches import BatchSpec, MixSpec

DISTRIBUTED_STAGES = ("caption", "features", "phase1", "phase2")
# Each process logs the images that it opens.
AUDIT_HOOK = """
import os, sys

def log_open(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".jpg"):
        with open("opened", "a") as file:
            print(os.environ["RANK"], arguments[0], sep=",", file=file)

sys.addaudithook(log_open)
"""


def load_weights(directory):
    return safetensors.torch.load_file(Path(directory, "weights.safetensors"))


def test_two_processes_read_each_image_once_and_match_one_process(tiny_project, tmp_path):
    edit_params({"phase1": {"tune": True}, "phase2": {"share": "auto"}})
    run_stages()
    table, metrics = pl.read_parquet(paths.FEATURES), read_json(paths.METRICS)
    shutil.rmtree("data/models")
    for kind in ("captions", "features"):
        next(Path("data/store/v1").glob(f"{kind}-*")).unlink()
    edit_params({"compute": {"processes": 2}})
    (tmp_path / "sitecustomize.py").write_text(AUDIT_HOOK)
    for stage in DISTRIBUTED_STAGES:
        assert "Running on 2 processes." in run_command(
            f"foodtail {stage}", PYTHONPATH=str(tmp_path)
        )
        if stage in DISTRIBUTED_STAGES[:2]:
            opened = pl.read_csv("opened", has_header=False, new_columns=["rank", "path"])
            assert sorted(opened["path"]) == sorted(table["path"])
            assert abs(2 * opened["rank"].sum() - len(opened)) <= 1
            Path("opened").unlink()
    run_stages("evaluate")
    assert pl.read_parquet(paths.FEATURES).equals(table)
    for model in ("phase1", "phase2"):
        assert read_json(paths.METRICS)[model] == pytest.approx(metrics[model], abs=0.01)


def test_two_machines_train_an_encoder_over_consecutive_stages(tiny_recipe, tiny_settings):
    """A ViT has no batch statistics, and with uncropped images only the flips differ."""
    schedule = {"epochs": 3, "batch_size": 32, "learning_rate": 0.02}
    changes = {
        "model": tiny_settings["model"],
        "phase1": schedule | {"min_crop": 1},
        "phase2": schedule,
    }
    tiny_recipe("he2023", changes)
    run_stages()
    single_process_weights, expected = (
        load_weights(paths.PHASE2),
        read_json(paths.METRICS)["log_loss"],
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        edit_params({"compute": {"machines": 2, "address": f"127.0.0.1:{free.getsockname()[1]}"}})
    loopback = {"GLOO_SOCKET_IFNAME": "lo"}
    other = subprocess.Popen(
        ["foodtail", "join", "1"], env=get_environment(**loopback), start_new_session=True
    )
    try:
        for stage in DISTRIBUTED_STAGES[2:]:
            assert "epoch 3 of 3" in run_command(f"foodtail {stage}", **loopback)
    finally:
        os.killpg(other.pid, signal.SIGKILL)
        other.wait()
    run_stages("evaluate")
    assert read_json(paths.METRICS)["log_loss"] == pytest.approx(expected, rel=0.05)
    assert not torch.equal(
        single_process_weights["head.linear.weight"],
        load_weights(paths.PHASE2)["head.linear.weight"],
    )
    assert "no machine 2" in run_command("foodtail join 2", check=False)


def test_error_in_one_process_stops_both_and_is_reported(tiny_project, tiny_settings):
    shutil.copytree(tiny_settings["data"]["photos"], "mine")
    edit_params(
        {"data": {"photos": "mine"}, "caption": {"model": None}, "compute": {"processes": 2}}
    )
    run_stages("download", "split", "caption")
    Path(lost := pl.read_parquet(paths.SPLITS)["path"][1]).unlink()
    output = run_command("foodtail features", check=False)
    assert f"Error: {lost} was modified or deleted" in output
    assert "Traceback" not in output


@pytest.mark.parametrize("count", [3, 4, 7])
def test_batch_spec_shards_partition_the_batch(monkeypatch, count):
    rows = torch.arange(count)
    is_mixed = rows % 3 == 0
    mix = MixSpec(is_mixed, 10 + rows[is_mixed, None], rows[is_mixed, None, None], False)
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    sharded_indices = []
    for rank in range(2):
        monkeypatch.setattr(distributed, "get_rank", lambda rank=rank: rank)
        shard = BatchSpec(rows, 0, mix, rows < 2).shard_by_rank()
        assert shard.mix.partner_indices[:, 0].equal(10 + shard.indices[shard.mix.is_mixed])
        assert shard.distillation_mask.equal(shard.indices < 2)
        sharded_indices += shard.indices.tolist()
    assert sorted(sharded_indices) == sorted(rows.tolist() * (2 if count < 4 else 1))

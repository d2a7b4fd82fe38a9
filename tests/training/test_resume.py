"""Resuming interrupted stages from the cache and from checkpoints."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import edit_params, run_stages

from foodtail.core.locations import get_cache_directory
from foodtail.stages import paths
from foodtail.training.checkpoints import CheckpointFile

# Sends itself SIGKILL in the third batch's transaction, after writing and before committing.
KILLED_ENCODING_SCRIPT = """
import itertools, os, signal, sqlite3, sys
from foodtail.cli.commands import main

batches = itertools.count(1)

class KillingConnection(sqlite3.Connection):
    def executemany(self, *arguments):
        super().executemany(*arguments)
        if next(batches) == 3:
            os.kill(os.getpid(), signal.SIGKILL)

connect = sqlite3.connect
sqlite3.connect = lambda *arguments, **options: connect(
    *arguments, **options, factory=KillingConnection
)
main()
"""


@pytest.mark.parametrize(
    ("stage", "output", "batch_size"),
    [("caption", paths.CAPTIONS, 8), ("features", paths.FEATURES, 4)],
)
def test_killed_stage_loses_only_uncommitted_batch(tiny_project, capsys, stage, output, batch_size):
    run_stages("download", "split", "caption", "features")
    expected = output.read_bytes()
    for cache_file in get_cache_directory().glob(f"*/{stage}*"):
        cache_file.unlink()
    assert (
        subprocess.run([sys.executable, "-c", KILLED_ENCODING_SCRIPT, stage]).returncode
        == -signal.SIGKILL
    )
    capsys.readouterr()
    run_stages(stage)
    assert int(re.search(r"(\d+) were cached", capsys.readouterr().err)[1]) == 2 * batch_size
    assert output.read_bytes() == expected


# Sends itself SIGKILL in the middle of the second epoch.
KILLED_TRAINING_SCRIPT = """
import os, signal
from foodtail.cli.commands import main
from foodtail.training.method import Method

def compute_loss(self, outputs, batch, original=Method.compute_loss):
    if batch.progress > 0.5:
        os.kill(os.getpid(), signal.SIGKILL)
    return original(self, outputs, batch)

Method.compute_loss = compute_loss
main()
"""


def read_stage_outputs(stage):
    files = (f"data/models/{stage}/weights.safetensors", f"reports/plots/{stage}.csv")
    return [Path(file).read_bytes() for file in files]


def test_killed_training_resumes_exactly(tiny_recipe, capsys):
    """Cover dropout in the caption encoder, two domains, mixing and distillation."""
    tiny_recipe("combined", {"phase1": {"epochs": 1}})
    run_stages()
    expected = read_stage_outputs("phase2")
    process = subprocess.run([sys.executable, "-c", KILLED_TRAINING_SCRIPT, "phase2"])
    assert process.returncode == -signal.SIGKILL
    capsys.readouterr()
    run_stages("phase2")
    output = capsys.readouterr().err
    assert "resuming after epoch 1" in output
    assert "epoch 1 of" not in output
    assert read_stage_outputs("phase2") == expected


def interrupt_after_epoch(epoch, monkeypatch):
    save = CheckpointFile.save

    def save_and_interrupt(self, state):
        save(self, state)
        if len(state.curve) == epoch:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointFile, "save", save_and_interrupt)
        run_stages("phase1")


@pytest.mark.parametrize(
    ("method", "precision"),
    [("hfr", "float32"), ("rus", "float32"), ("logit_adjustment", "float32"), ("cmo", "float16")],
)
def test_checkpoint_restores_method_state(method, precision, tiny_recipe, monkeypatch, capsys):
    changes = {"phase1": {"method": method, "epochs": 3}, "model": {"precision": precision}}
    tiny_recipe("he2023", changes)
    run_stages("download", "split", "caption", "features", "phase1")
    expected = read_stage_outputs("phase1")
    interrupt_after_epoch(2, monkeypatch)
    interrupt_after_epoch(3, monkeypatch)
    run_stages("phase1")
    assert "resuming after epoch 3" in capsys.readouterr().err
    assert read_stage_outputs("phase1") == expected


def test_checkpoint_is_ignored_if_corrupt_or_from_other_settings(tiny_recipe, monkeypatch, capsys):
    tiny_recipe("he2023")
    run_stages("download", "split", "caption", "features", "phase1")
    expected = read_stage_outputs("phase1")
    interrupt_after_epoch(1, monkeypatch)
    (file,) = (get_cache_directory() / "checkpoints").iterdir()
    edit_params({"phase1": {"momentum": 0.5}})
    run_stages("phase1")
    edit_params({"phase1": {"momentum": 0.9}})
    file.write_bytes(file.read_bytes()[:-999] + bytes(999))
    run_stages("phase1")
    assert "resuming" not in capsys.readouterr().err
    assert read_stage_outputs("phase1") == expected

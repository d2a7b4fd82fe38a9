"""Pointing the Hugging Face Hub's client at a loopback server."""

import hashlib
from contextlib import contextmanager

from helpers import run_loopback_server
from huggingface_hub import constants


@contextmanager
def run_loopback_hub(handler, cache_directory, monkeypatch):
    with run_loopback_server(handler) as url:
        monkeypatch.setattr(constants, "ENDPOINT", url)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache_directory))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        yield


def hash_blob(data):
    return hashlib.sha1(data).hexdigest()

"""Migration of older params.yaml formats in memory, with values that change no result."""

from collections.abc import MutableMapping
from copy import copy
from typing import Any

ADDED_IN_FORMAT_2 = {
    "split": {"order": "size", "test_per_class": None, "web": {"order": "size"}},
    "model": {"trained": False, "caption_encoder": "scratch"},
    "phase1": {
        "options": None,
        "batch_size": 128,
        "web_batch_size": None,
        "learning_rate": 0.1,
        "momentum": 0.9,
        "weight_decay": 0.0001,
        "min_crop": 0.08,
        "projection": None,
        "alignment_weight": 1,
        "alignment_margin": 0.3,
        "fuse_title": True,
        "fuse_ingredients": True,
    },
    "phase2": {"features": "phase1", "min_box": 0},
}
ADDED_IN_FORMAT_3 = {
    "data": {"unlabelled": None, "classes": None, "group": "auto"},
    "phase1": {"tune": False, "skip_wrong_labels": True, "whitening": 0},
}
ADDED_IN_FORMAT_4 = {"compute": {"processes": 1, "machines": 1, "address": None}}
ADDED_IN_FORMAT_5 = {"model": {"mirror": False}}
ADDED_IN_FORMAT_6 = {
    "data": {
        "annotations": "auto",
        "path_column": "auto",
        "label_column": "auto",
        "split_column": "auto",
        "class_level": 1,
        "label_pattern": None,
        "exclude": [],
    }
}
ADDED_IN_FORMAT_7 = {
    "phase1": {"alignment_target": "learned"},
    "phase2": {
        "initialization": "phase1",
        "mix_probability": 1,
        "partner_pool": "removed",
        "background": "head",
    },
}
ADDED_BY_FORMAT: dict[int, dict[str, Any]] = {
    2: ADDED_IN_FORMAT_2,
    3: ADDED_IN_FORMAT_3,
    4: ADDED_IN_FORMAT_4,
    5: ADDED_IN_FORMAT_5,
    6: ADDED_IN_FORMAT_6,
    7: ADDED_IN_FORMAT_7,
}


def migrate_params(content: Any) -> Any:
    """Migrate `content` in place and return it. Malformed values are left to validation."""
    for version, added in ADDED_BY_FORMAT.items():
        if isinstance(content, MutableMapping) and content.get("format") == version - 1:
            _add_missing_keys(content, added)
            content["format"] = version
    return content


def _add_missing_keys(section: Any, added: dict[str, Any]) -> None:
    if isinstance(section, MutableMapping):
        for key, value in added.items():
            if isinstance(value, dict):
                _add_missing_keys(section.setdefault(key, {}), value)
            elif key not in section:
                section[key] = copy(value)

"""Fingerprints, which decide whether two runs belong in one table.

A fingerprint maps keys, such as one stage's code or one row, to hashes of their content. Two runs
are comparable if their hashes are equal for every key that both have.
"""

import hashlib
import json

from foodtail.cli.compare.grid import Run
from foodtail.config.methods import PROBE
from foodtail.config.schema import Params
from foodtail.stages.code_fingerprint import compute_code_fingerprint, list_fingerprinted_stages
from foodtail.stages.input_scan import InputScan

type Fingerprint = dict[str, str]


def fingerprint_code(params: Params) -> Fingerprint:
    """Hash each stage's code. A training stage's key includes the params that select its code."""
    method = params.phase1.method
    variants = {"phase1": method, "phase2": [method, params.phase2.enabled]}
    return {
        _format_code_key(stage, variants.get(stage)): compute_code_fingerprint(stage, params)[:12]
        for stage in list_fingerprinted_stages()
    }


def fingerprint_inputs(params: Params, scan: InputScan) -> Fingerprint:
    """Hash the code, data and models. Rows may name different ones, so keys include the names."""
    model_names = [params.model.encoder, params.model.caption_encoder, params.caption.model]
    table_names = [params.split.frequencies, params.split.web.frequencies]
    data = [scan.photos.write_csv(), repr(scan.classes)]
    fingerprint = fingerprint_code(params) | {
        f"data {hash_value(params.data.model_dump())}": hash_value(data),
        f"frequencies {hash_value(table_names)}": hash_value(scan.frequencies),
        f"models {hash_value(model_names)}": hash_value(list(scan.pins.values())),
    }
    if params.phase1.method != PROBE:  # ERM's code is the SGD loop that all such methods share
        erm_phase1 = params.phase1.model_copy(update={"method": "erm"})
        digest = compute_code_fingerprint(
            "phase1", params.model_copy(update={"phase1": erm_phase1})
        )
        fingerprint[_format_code_key("phase1", "erm")] = digest[:12]
    return fingerprint


def fingerprint_settings(run: Run) -> Fingerprint:
    row_settings = [run.params.model_dump(exclude={"seed"}), run.scored]
    return {
        "grid": hash_value([run.base_settings, run.grid_settings]),
        f"row {hash_value(run.row)}": hash_value(row_settings),
    }


def are_comparable(first: Fingerprint, second: Fingerprint) -> bool:
    return all(second.get(key, digest) == digest for key, digest in first.items())


def hash_value(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _format_code_key(stage: str, variant: object) -> str:
    return f"code {stage}" if variant is None else f"code {stage} {hash_value(variant)}"

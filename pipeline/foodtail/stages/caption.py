"""Write a title and an ingredient list for each image in the splits."""

from pathlib import Path

import polars as pl

from foodtail.config.schema import Params
from foodtail.core import distributed
from foodtail.core.console import format_truncated_list, log_message
from foodtail.core.digests import compute_file_digests
from foodtail.core.errors import FoodtailError
from foodtail.data.table import map_digests_to_paths, write_table
from foodtail.encoders.caption_file import read_caption_file
from foodtail.encoders.captions import Caption
from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.spec import CaptionerSpec, find_captioner
from foodtail.stages import paths

SCHEMA = pl.Schema(dict.fromkeys(["path", "digest", "title"], pl.String()))
SCHEMA["ingredients"] = pl.List(pl.String)


def run_stage(params: Params) -> None:
    captioner = find_captioner(params.caption)
    if captioner is None:
        write_table(pl.DataFrame(schema=SCHEMA), paths.CAPTIONS)
        log_message("Captioning is disabled: caption.model is null.")
        return
    checkpoint, spec = captioner
    images = pl.read_parquet(paths.SPLITS)
    path_by_digest = map_digests_to_paths(images)
    captions = (
        _read_captions(spec, path_by_digest)
        if spec.is_file
        else _generate_captions(checkpoint, spec, path_by_digest)
    )
    if not distributed.is_main_process():
        return
    rows = [
        (path, digest, *captions[digest]) for path, digest in images.select("path", "digest").rows()
    ]
    table = pl.DataFrame(rows, SCHEMA, orient="row")
    write_table(table, paths.CAPTIONS, {"captioner": spec.model_dump_json()})


def _generate_captions(
    checkpoint: Checkpoint, spec: CaptionerSpec, path_by_digest: dict[str, str]
) -> dict[str, Caption]:
    # Imported lazily, so that torch is not loaded when captioning is disabled.
    from foodtail.encoders.cached.captioner import caption_images
    from foodtail.encoders.captioners import open_captioner

    return caption_images(open_captioner(checkpoint, spec), path_by_digest)


def _read_captions(spec: CaptionerSpec, path_by_digest: dict[str, str]) -> dict[str, Caption]:
    captions = read_caption_file(Path(spec.name), compute_file_digests)
    if missing := [path for digest, path in path_by_digest.items() if digest not in captions]:
        raise FoodtailError(f"{spec.name} has no caption for {format_truncated_list(missing, 3)}.")
    log_message(f"Read {len(path_by_digest)} captions from {spec.name}.")
    return captions

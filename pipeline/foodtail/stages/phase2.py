"""Train on the rebalanced set, and interpolate the weights of the two phases."""

import os

from foodtail.config.schema import Params
from foodtail.core import distributed
from foodtail.core.atomic_directory import replace_directory
from foodtail.core.console import log_message
from foodtail.core.files import write_text
from foodtail.models import bundle
from foodtail.models.classifier import Classifier
from foodtail.stages import feature_files, paths
from foodtail.stages.code_fingerprint import compute_code_fingerprint
from foodtail.training.curve import Curve, write_curve


def run_stage(params: Params) -> None:
    teacher = Classifier.load(paths.PHASE1)
    if params.phase2.enabled:
        _train_student(teacher, params)
    else:
        log_message("Phase II is off: the final model is phase I's.")
        _write_outputs(None, [], teacher)


def _train_student(teacher: Classifier, params: Params) -> None:
    from foodtail.training.checkpoints import CheckpointFile
    from foodtail.training.loop import train_classifier
    from foodtail.training.rebalancing.factory import create_phase2_method

    train, val = (feature_files.read_dataset(split, teacher.config) for split in ("train", "val"))
    checkpoint = CheckpointFile(
        [params.seed, params.phase1, params.phase2, compute_code_fingerprint("phase2", params)],
        [paths.FEATURES, *sorted(paths.PHASE1.iterdir())],
    )
    method = create_phase2_method(teacher, train, params.phase1, params.phase2, params.seed)
    curve = train_classifier(method, val, checkpoint, "Phase II")
    kept_count, added_count = (
        len(method.balanced_set.kept_head_indices),
        len(method.balanced_set.added_indices),
    )
    log_message(f"Kept {kept_count} head images and added {added_count} tail images.")
    if not added_count:
        log_message("No tail image was added, so phase2.k had no effect.")
    share = params.phase2.share
    if share == "auto":
        share = method.select_share(paths.PHASE1)
    final = teacher.cpu().interpolate_weights(method.classifier, share)
    log_message(f"Phase II's share of the final model is {share:g}.")
    if distributed.is_main_process():
        _write_outputs(method.classifier, curve, final)
        checkpoint.delete()


def _write_outputs(student: Classifier | None, curve: Curve, final: Classifier) -> None:
    write_curve(curve, paths.PHASE2_CURVE)
    with replace_directory(paths.PHASE2) as directory:
        if student:
            student.save(directory)
        else:  # DVC requires every output of a stage to exist
            write_text(directory / "off.txt", "phase2.enabled is false.\n")
    with replace_directory(paths.INTERPOLATED) as directory:
        final.save(directory)
    # DVC runs the package stage next. But a user who runs stages by hand may omit that one, and
    # under a dvc.yaml of format 1, DVC has deleted the final model and expects it from this stage.
    if "DVC_STAGE" not in os.environ or not paths.FINAL.exists():
        bundle.assemble_bundle(paths.INTERPOLATED, paths.ENCODER, paths.FINAL)

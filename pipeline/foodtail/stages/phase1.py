"""Train on every image of the split."""

from foodtail.config.methods import PROBE
from foodtail.config.schema import Params
from foodtail.core import distributed
from foodtail.core.atomic_directory import replace_directory
from foodtail.stages import feature_files, paths
from foodtail.stages.code_fingerprint import compute_code_fingerprint
from foodtail.training.curve import write_curve


def run_stage(params: Params) -> None:
    if params.phase1.method == PROBE:
        _run_probe(params)
    else:
        _run_sgd_method(params)


def _run_probe(params: Params) -> None:
    from foodtail.training.probe.fold_heads import save_fold_heads
    from foodtail.training.probe.phase1 import train_probe

    tables = {name: feature_files.read_split_table(name) for name in ("train", "val", "unlabelled")}
    encoder_outputs = feature_files.read_encoder_outputs()
    result = train_probe(encoder_outputs, params.phase1, seed=params.seed, **tables)
    if distributed.is_main_process():
        write_curve(result.curve, paths.PHASE1_CURVE)
        with replace_directory(paths.PHASE1) as directory:
            save_fold_heads(result.fold_heads, directory)
            result.classifier.save(directory)


def _run_sgd_method(params: Params) -> None:
    from foodtail.training.checkpoints import CheckpointFile
    from foodtail.training.loop import train_classifier
    from foodtail.training.method_loader import check_saved_model, create_method

    train = feature_files.read_split_table("train")
    encoder_outputs = feature_files.read_encoder_outputs()
    method = create_method(train, encoder_outputs, params.phase1, seed=params.seed)
    checkpoint = CheckpointFile(
        [params.seed, params.phase1, compute_code_fingerprint("phase1", params)],
        [paths.FEATURES, paths.ENCODER / feature_files.INPUT_SPEC],
    )
    val = feature_files.read_dataset("val", method.classifier.config)
    curve = train_classifier(method, val, checkpoint, "Phase I")
    if distributed.is_main_process():
        write_curve(curve, paths.PHASE1_CURVE)
        with replace_directory(paths.PHASE1) as directory:
            method.classifier.save(directory)
            check_saved_model(method, directory)
        checkpoint.delete()

"""`foodtail figures`: selection of the images and classes for the papers' figures.

This is not a stage: t-SNE would slow every `dvc repro`, and the gallery reads the image files.
"""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl
import torch

from foodtail.config.schema import Params
from foodtail.core.console import log_message
from foodtail.data.decode import read_image_bytes
from foodtail.data.splits.class_groups import assign_groups
from foodtail.encoders.preprocess import CenterCrop, stack_pixels
from foodtail.evaluation.metrics import ClassificationResult
from foodtail.evaluation.paper_figures import plots
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.classifier import Classifier
from foodtail.models.dataset import SplitDataset
from foodtail.training.rebalancing import mixing
from foodtail.training.rebalancing.factory import create_phase2_method

GALLERY_K_VALUES = (0, 1, 3, 5, 10)
GALLERY_ROW_COUNT = 4
GALLERY_IMAGE_SIZE = 192
TSNE_CLASS_COUNT = 8
MAX_POINTS_PER_CLASS = 60
MIN_POINT_COUNT = 5


def draw_figures(
    model: Classifier,
    teacher: Classifier,
    train_set: SplitDataset,
    test_set: SplitDataset,
    params: Params,
    output_directory: Path,
) -> list[Path]:
    """Replace `output_directory` with the figures of `model`, and return their files."""
    shutil.rmtree(output_directory, ignore_errors=True)
    result = ClassificationResult.from_logits(predict_dataset(model, test_set), test_set.labels)
    target_counts, source_counts = train_set.count_classes().tolist()
    groups = assign_groups(target_counts, params.evaluate.groups)
    _draw_gallery(teacher, train_set, params, output_directory / "mixes.png")

    by_size = sorted(test_set.labels.unique().tolist(), key=lambda label: -target_counts[label])
    _draw_tsne(
        model,
        test_set,
        [*by_size[: TSNE_CLASS_COUNT // 2], *by_size[-TSNE_CLASS_COUNT // 2 :]],
        [groups[label] for label in test_set.labels.tolist()],
        "Test images of the largest and smallest classes",
        output_directory / "tsne_groups.png",
    )
    _draw_tsne(
        model,
        test_set,
        _find_most_confused_classes(result),
        ["test image"] * len(test_set),
        "The most confused classes",
        output_directory / "tsne_confused.png",
    )

    if any(source_counts):
        by_min_count = sorted(
            range(len(source_counts)),
            key=lambda label: -min(source_counts[label], target_counts[label]),
        )
        _draw_tsne(
            model,
            train_set,
            by_min_count[:TSNE_CLASS_COUNT],
            ["web" if is_source else "target" for is_source in train_set.is_source.tolist()],
            "Training images of both domains",
            output_directory / "tsne_domains.png",
        )
        nonzero_counts = [count for count in source_counts if count]
        source_groups = iter(assign_groups(nonzero_counts, params.evaluate.groups))
        columns = {
            "source": [next(source_groups) if count else "none" for count in source_counts],
            "target": groups,
            "accuracy": result.class_accuracy.numpy(),
        }
        class_table = pl.DataFrame(columns).drop_nans()
        plots.plot_group_grid(class_table, output_directory / "group_grid.png")
    else:
        log_message("Skipping the figures by domain: the training set has no web images.")
    return sorted(output_directory.glob("*.png"))


def _find_most_confused_classes(result: ClassificationResult) -> list[int]:
    pairs = zip(result.labels.tolist(), result.predicted_labels.tolist(), strict=True)
    error_counts = Counter(tuple(sorted(pair)) for pair in pairs if pair[0] != pair[1])
    return [label for pair, _ in error_counts.most_common(TSNE_CLASS_COUNT // 2) for label in pair]


def _draw_gallery(
    teacher: Classifier, train_set: SplitDataset, params: Params, output_file: Path
) -> None:
    """Plot tail images mixed with the CutMix partners that phase II would select."""
    settings = params.phase2.model_copy(update={"oversampling": True, "k": 1})
    method = create_phase2_method(teacher, train_set, params.phase1, settings, params.seed)
    oversampled_indices, table = method.balanced_set.added_indices.unique(), method.dataset.table
    if not len(oversampled_indices):
        log_message(f"Skipping {output_file.name}: no tail image is oversampled.")
        return
    permutation = torch.randperm(len(oversampled_indices), generator=method.generator)
    tail_indices = oversampled_indices[permutation[:GALLERY_ROW_COUNT]]
    partner_indices = method.select_partners(tail_indices, max(GALLERY_K_VALUES))
    indices = torch.cat([tail_indices[:, None], partner_indices], dim=1)
    files = table[indices.flatten().numpy()].select("path", "digest").rows()
    preprocessing = CenterCrop(GALLERY_IMAGE_SIZE)
    pixels = [preprocessing.load_pixels(read_image_bytes(*file)) for file in files]
    images = stack_pixels(pixels).unflatten(0, indices.shape)
    images_by_k = {}
    for k in GALLERY_K_VALUES:
        masks = mixing.sample_cutmix_masks(
            len(tail_indices),
            k,
            GALLERY_IMAGE_SIZE,
            method.generator,
            settings.min_box,
            settings.background,
        )
        images_by_k[k] = mixing.apply_masks(images, masks).permute(0, 2, 3, 1).numpy()
    labels = table["label"].gather(tail_indices.numpy()).to_list()
    plots.plot_cutmix_gallery(labels, images_by_k, output_file)


def _draw_tsne(
    model: Classifier,
    dataset: SplitDataset,
    class_indices: Sequence[int],
    categories: list[str],
    title: str,
    output_file: Path,
) -> None:
    """Plot the images of `class_indices`. `categories` selects each image's marker."""
    classes = [model.config.inputs.classes[index] for index in class_indices]
    is_within_quota = pl.int_range(pl.len()).over("label", "domain") < MAX_POINTS_PER_CLASS
    table = dataset.table.with_columns(category=pl.Series(categories)).filter(
        pl.col("label").is_in(classes) & is_within_quota
    )
    if len(table) < MIN_POINT_COUNT:
        log_message(
            f"Skipping {output_file.name}: it has {len(table)} images, "
            f"and t-SNE needs {MIN_POINT_COUNT}."
        )
        return
    subset = SplitDataset(table, model.config, dataset.encoder_outputs)
    feature_spaces = {"pretrained encoder": subset.features.numpy()}
    if model.config.head.kind != "name_anchored":
        feature_spaces["final model"] = predict_dataset(model, subset, "fused_embedding").numpy()
    plots.plot_tsne(
        feature_spaces, table["label"].to_list(), table["category"].to_list(), title, output_file
    )

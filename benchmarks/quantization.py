"""File size and test accuracy of quantized ONNX exports, against the saved `fast` model.

The saved model's logits come from its cached embeddings, as in the report. Each export is
calibrated on training images, and runs the test images in ONNX Runtime. A change is in points,
with its paired 95% interval.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
from common import (
    configure_process,
    create_argument_parser,
    enter_temporary_project,
    print_row,
    run_stages,
    select_datasets,
)

from foodtail.core.locations import resolve_path
from foodtail.evaluation.intervals import estimate_accuracy_gain
from foodtail.inference.export import write_onnx
from foodtail.inference.export.images import load_samples
from foodtail.inference.export.runtime import iterate_outputs
from foodtail.inference.export.verification import TOLERANCES
from foodtail.inference.predictor import Predictor
from foodtail.models.batch_inference import predict_dataset
from foodtail.stages import feature_files, paths
from foodtail.stages.export_images import list_project_images

SETS = ("grocery", "indian40", "food-101")
# Under --near-ties, an export runs only the images whose top two logits are closer than this.
MAX_MARGINS = {"int8": 1.5, "int4": 5.0}
COLUMNS = (
    "set",
    "precision",
    "MB",
    "images run",
    "saved model's top-1",
    "change in top-1",
    "change in mean per-class top-1",
    "agreement",
    "largest changed margin",
)


class Measurement(NamedTuple):
    megabytes: float
    labels: np.ndarray  # [N], as are the rest
    expected: np.ndarray  # the saved model's top-1 classes
    actual: np.ndarray  # the export's
    margins: np.ndarray  # the saved model's top-1 logit minus its second
    is_run: np.ndarray

    @property
    def image_weights(self) -> np.ndarray:
        return np.full(len(self.labels), 1 / len(self.labels))

    @property
    def class_weights(self) -> np.ndarray:
        """Return image weights that sum to 1, and give each class an equal share."""
        weights = 1 / np.bincount(self.labels)[self.labels]
        return weights / weights.sum()


def measure_exports(
    precisions: Sequence[str], *, only_near_ties: bool
) -> Iterator[tuple[str, Measurement]]:
    run_stages("download", "split", "caption", "features", "phase1", "phase2", "package")
    predictor = Predictor(paths.FINAL, precision="float32")
    test = feature_files.read_dataset("test", predictor.classifier.config)
    top_logits, top_indices = predict_dataset(predictor.classifier, test).topk(2)
    expected, margins = top_indices[:, 0].numpy(), -top_logits.diff()[:, 0].numpy()
    load_pixels = predictor.preprocessing.load_pixels
    pixels = np.stack([load_pixels(resolve_path(path).read_bytes()) for path in test.table["path"]])
    for precision in precisions:
        calibration, _ = load_samples(
            list_project_images(predictor.classes),
            predictor.preprocessing,
            verification_count=TOLERANCES[precision].image_count,
            needs_calibration=precision == "int4",
        )
        file = Path(f"{precision}.onnx")
        write_onnx(predictor, file, None, precision=precision, calibration=calibration)
        is_run = margins < (MAX_MARGINS[precision] if only_near_ties else math.inf)
        actual = expected.copy()
        batches = iterate_outputs(file, pixels[is_run], f"Running {precision}")
        actual[is_run] = np.concatenate([batch["probabilities"].argmax(1) for batch in batches])
        megabytes = file.stat().st_size / 1e6
        yield (
            precision,
            Measurement(megabytes, test.labels.numpy(), expected, actual, margins, is_run),
        )


def format_cells(measurements: Sequence[Measurement]) -> list[str]:
    """Return the cells of the mean over `measurements`, in which each set has equal weight."""
    labels, expected, actual, margins, is_run, image_weights, class_weights = (
        np.concatenate([getattr(measurement, name) for measurement in measurements])
        for name in (*Measurement._fields[1:], "image_weights", "class_weights")
    )
    gains = (
        estimate_accuracy_gain(actual == labels, expected == labels, weights)
        for weights in (image_weights, class_weights)
    )
    return [
        f"{mean(measurement.megabytes for measurement in measurements):.1f}",
        f"{is_run.sum()} of {len(labels)}",
        f"{100 * np.average(expected == labels, weights=image_weights):.1f}",
        *(
            f"{100 * gain:+.2f} ({100 * low:+.1f} to {100 * high:+.1f})"
            for gain, low, high in gains
        ),
        f"{100 * np.average(actual == expected, weights=image_weights):.1f}",
        f"{margins[actual != expected].max(initial=0):.2f}",
    ]


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--precisions", nargs="+", choices=MAX_MARGINS, default=list(MAX_MARGINS))
    parser.add_argument(
        "--near-ties",
        action="store_true",
        help=f"count a prediction as unchanged if its logit margin is at least {MAX_MARGINS}",
    )
    arguments = parser.parse_args()
    configure_process()
    datasets = select_datasets(arguments.root, arguments.sets)
    measurements = defaultdict(list)
    print_row(COLUMNS, is_header=True)
    for name, settings in datasets.items():
        with enter_temporary_project(settings):
            for precision, measurement in measure_exports(
                arguments.precisions, only_near_ties=arguments.near_ties
            ):
                measurements[precision].append(measurement)
                print_row([name, precision, *format_cells([measurement])])
    for precision, results in measurements.items():
        print_row(["mean", precision, *format_cells(results)])


if __name__ == "__main__":
    main()

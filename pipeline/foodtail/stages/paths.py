"""The paths of a project's files, relative to the working directory."""

from pathlib import Path

PARAMS = Path("params.yaml")
DVC_YAML = Path("dvc.yaml")
CORRECTIONS = Path("corrections.csv")
MANIFEST = Path("data/photos.parquet")
LEFT_OUT = Path("data/left_out.json")
FREQUENCIES = Path("data/frequencies.json")
CLASSES = Path("data/classes.json")
CODE = Path("data/code")
CAPTIONER_PIN = Path("data/pins/captioner.txt")
ENCODER_PIN = Path("data/pins/encoder.txt")
SPLITS = Path("data/splits.parquet")
SPLIT_SUMMARY = Path("data/split_summary.json")
CAPTIONS = Path("data/captions.parquet")
FEATURES = Path("data/features.parquet")
ENCODER = Path("data/encoder")
AUDIT = Path("data/audit.json")
PHASE1 = Path("data/models/phase1")
PHASE2 = Path("data/models/phase2")
INTERPOLATED = Path("data/models/interpolated")
FINAL = Path("data/models/final")
REPORTS = Path("reports")
METRICS = REPORTS / "metrics.json"
REPORT_PAGE = REPORTS / "index.html"
TEST_PREDICTIONS = REPORTS / "test_predictions.csv"
PHASE1_CURVE = REPORTS / "plots/phase1.csv"
PHASE2_CURVE = REPORTS / "plots/phase2.csv"

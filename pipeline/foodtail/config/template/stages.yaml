# foodtail's stages, format 3. Each lists the params that it reads. data/code holds a fingerprint
# of each stage's installed code, so an upgrade reruns the stages that it changes.
stages:
  download:
    cmd: foodtail download
    always_changed: true  # it watches the image directories and validates all of params.yaml
    outs:
      - data/photos.parquet
      - data/left_out.json
      - data/frequencies.json
      - data/classes.json
      - data/pins/captioner.txt
      - data/pins/encoder.txt
      - data/code

  split:
    cmd: foodtail split
    params: [seed, data, split]
    deps:
      - data/photos.parquet
      - data/frequencies.json
      - data/classes.json
      - data/code/split.txt
    outs:
      - data/splits.parquet
      - data/split_summary.json

  caption:
    cmd: foodtail caption
    params: [caption]
    deps:
      - data/splits.parquet
      - data/pins/captioner.txt
      - data/code/caption.txt
    outs:
      - data/captions.parquet

  features:
    cmd: foodtail features
    params: [model]
    deps:
      - data/splits.parquet
      - data/captions.parquet
      - data/classes.json
      - data/pins/encoder.txt
      - data/code/features.txt
    outs:
      - data/features.parquet
      - data/encoder

  audit:
    cmd: foodtail audit
    deps:
      - data/features.parquet
      - data/encoder
      - data/splits.parquet
      - data/split_summary.json
      - data/code/audit.txt
    outs:
      - data/audit.json

  phase1:
    cmd: foodtail phase1
    params: [seed, phase1]
    deps:
      - data/features.parquet
      - data/encoder
      - data/code/phase1.txt
    outs:
      - data/models/phase1
    plots:
      - reports/plots/phase1.csv:
          {cache: false, template: linear, x: epoch, y: loss, title: Phase I loss}

  phase2:
    cmd: foodtail phase2
    params: [seed, phase1, phase2]
    deps:
      - data/features.parquet
      - data/encoder
      - data/models/phase1
      - data/code/phase2.txt
    outs:
      - data/models/phase2
      - data/models/interpolated
    plots:
      - reports/plots/phase2.csv:
          {cache: false, template: linear, x: epoch, y: loss, title: Phase II loss}

  package:
    cmd: foodtail package
    params: [seed, caption, model, phase1, phase2, evaluate]
    deps:
      - data/features.parquet
      - data/encoder
      - data/models/interpolated
      - data/code/package.txt
    outs:
      - data/models/final: {persist: true}  # the stage replaces it atomically

  evaluate:
    cmd: foodtail evaluate
    params: [phase2.enabled, evaluate]
    deps:
      - data/features.parquet
      - data/encoder
      - data/models/phase1
      - data/models/phase2
      - data/models/final
      - data/left_out.json
      - data/splits.parquet
      - data/split_summary.json
      - data/audit.json
      - data/code/evaluate.txt
    outs:
      - reports/test_predictions.csv
      - reports/index.html
      - reports/figures
    metrics:
      - reports/metrics.json: {cache: false}
    plots:
      - reports/plots/classes.csv:
          {cache: false, template: scatter, x: train_photos, y: final, title: Accuracy against class size}
      - reports/plots/predictions.csv:
          {cache: false, template: confusion_normalized, x: predicted, y: actual, title: Confusion}

plots:
  - Accuracy in training:
      template: linear
      x: epoch
      y: {reports/plots/phase1.csv: train_top1, reports/plots/phase2.csv: train_top1}
  - Classification loss:
      template: linear
      x: epoch
      y: {reports/plots/phase1.csv: classification_loss, reports/plots/phase2.csv: classification_loss}
  - Alignment loss:
      template: linear
      x: epoch
      y: {reports/plots/phase1.csv: alignment_loss, reports/plots/phase2.csv: alignment_loss}
  - Distillation loss:
      template: linear
      x: epoch
      y: {reports/plots/phase1.csv: distillation_loss, reports/plots/phase2.csv: distillation_loss}
  - Training photos per class:
      template: simple
      x: rank
      y: {reports/plots/classes.csv: train_photos}
  - reports/figures

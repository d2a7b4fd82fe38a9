# `make dvc.yaml` writes this from pipeline/foodtail/project/template/stages.yaml.
stages:
  download:
    cmd: foodtail download
    always_changed: true  # it watches the photo folders and validates all of params.yaml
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
      - pipeline/foodtail/longtail/hold_out.py
      - pipeline/foodtail/longtail/profiles.py
      - pipeline/foodtail/longtail/seeding.py
      - pipeline/foodtail/longtail/subsample.py
      - pipeline/foodtail/params.py
      - pipeline/foodtail/params_methods.py
      - pipeline/foodtail/photos/copies.py
      - pipeline/foodtail/photos/decode.py
      - pipeline/foodtail/photos/labels.py
      - pipeline/foodtail/photos/leaks.py
      - pipeline/foodtail/photos/lookalikes.py
      - pipeline/foodtail/photos/same_shot.py
      - pipeline/foodtail/photos/signatures.py
      - pipeline/foodtail/photos/table.py
      - pipeline/foodtail/stages/split.py
    outs:
      - data/splits.parquet
      - data/split_summary.json

  caption:
    cmd: foodtail caption
    params: [caption]
    deps:
      - data/splits.parquet
      - data/pins/captioner.txt
      - pipeline/foodtail/models/pretrained/caption_file.py
      - pipeline/foodtail/models/pretrained/captioners.py
      - pipeline/foodtail/models/pretrained/captions.py
      - pipeline/foodtail/models/pretrained/checkpoint.py
      - pipeline/foodtail/models/pretrained/int8.py
      - pipeline/foodtail/models/pretrained/memory.py
      - pipeline/foodtail/models/pretrained/preprocess.py
      - pipeline/foodtail/models/pretrained/runtime.py
      - pipeline/foodtail/models/pretrained/spec.py
      - pipeline/foodtail/models/stored/batches.py
      - pipeline/foodtail/models/stored/captioner.py
      - pipeline/foodtail/params.py
      - pipeline/foodtail/params_methods.py
      - pipeline/foodtail/photos/class_list.py
      - pipeline/foodtail/photos/decode.py
      - pipeline/foodtail/photos/labels.py
      - pipeline/foodtail/photos/spreadsheet.py
      - pipeline/foodtail/photos/table.py
      - pipeline/foodtail/photos/thumbnails.py
      - pipeline/foodtail/stages/caption.py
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
      - pipeline/foodtail/models/backbone.py
      - pipeline/foodtail/models/caption_encoder.py
      - pipeline/foodtail/models/classifier.py
      - pipeline/foodtail/models/features.py
      - pipeline/foodtail/models/fine_grained/attention.py
      - pipeline/foodtail/models/fine_grained/experts.py
      - pipeline/foodtail/models/fine_grained/networks.py
      - pipeline/foodtail/models/heads.py
      - pipeline/foodtail/models/pretrained/blip2_retrieval.py
      - pipeline/foodtail/models/pretrained/captions.py
      - pipeline/foodtail/models/pretrained/checkpoint.py
      - pipeline/foodtail/models/pretrained/encoder.py
      - pipeline/foodtail/models/pretrained/int8.py
      - pipeline/foodtail/models/pretrained/memory.py
      - pipeline/foodtail/models/pretrained/pooling.py
      - pipeline/foodtail/models/pretrained/preprocess.py
      - pipeline/foodtail/models/pretrained/runtime.py
      - pipeline/foodtail/models/pretrained/sentences.py
      - pipeline/foodtail/models/pretrained/siglip.py
      - pipeline/foodtail/models/pretrained/spec.py
      - pipeline/foodtail/models/shipping.py
      - pipeline/foodtail/models/stored/backbone.py
      - pipeline/foodtail/models/stored/batches.py
      - pipeline/foodtail/models/stored/encoder.py
      - pipeline/foodtail/models/stored/sentences.py
      - pipeline/foodtail/models/text.py
      - pipeline/foodtail/models/winograd.py
      - pipeline/foodtail/params.py
      - pipeline/foodtail/params_methods.py
      - pipeline/foodtail/photos/class_list.py
      - pipeline/foodtail/photos/decode.py
      - pipeline/foodtail/photos/labels.py
      - pipeline/foodtail/photos/spreadsheet.py
      - pipeline/foodtail/photos/table.py
      - pipeline/foodtail/photos/thumbnails.py
      - pipeline/foodtail/stages/features.py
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
      - pipeline/foodtail/audit/repeats.py
      - pipeline/foodtail/audit/wrong_labels.py
      - pipeline/foodtail/longtail/mixing.py
      - pipeline/foodtail/longtail/seeding.py
      - pipeline/foodtail/models/backbone.py
      - pipeline/foodtail/models/caption_encoder.py
      - pipeline/foodtail/models/classifier.py
      - pipeline/foodtail/models/examples.py
      - pipeline/foodtail/models/features.py
      - pipeline/foodtail/models/fine_grained/attention.py
      - pipeline/foodtail/models/fine_grained/experts.py
      - pipeline/foodtail/models/fine_grained/networks.py
      - pipeline/foodtail/models/heads.py
      - pipeline/foodtail/models/pretrained/captions.py
      - pipeline/foodtail/models/pretrained/checkpoint.py
      - pipeline/foodtail/models/pretrained/int8.py
      - pipeline/foodtail/models/pretrained/memory.py
      - pipeline/foodtail/models/pretrained/pooling.py
      - pipeline/foodtail/models/pretrained/preprocess.py
      - pipeline/foodtail/models/pretrained/runtime.py
      - pipeline/foodtail/models/pretrained/spec.py
      - pipeline/foodtail/models/text.py
      - pipeline/foodtail/models/winograd.py
      - pipeline/foodtail/params.py
      - pipeline/foodtail/params_methods.py
      - pipeline/foodtail/photos/class_list.py
      - pipeline/foodtail/photos/copies.py
      - pipeline/foodtail/photos/decode.py
      - pipeline/foodtail/photos/labels.py
      - pipeline/foodtail/photos/lookalikes.py
      - pipeline/foodtail/photos/same_shot.py
      - pipeline/foodtail/photos/signatures.py
      - pipeline/foodtail/photos/spreadsheet.py
      - pipeline/foodtail/photos/thumbnails.py
      - pipeline/foodtail/stages/audit.py
      - pipeline/foodtail/training/anchored/folds.py
      - pipeline/foodtail/training/anchored/objective.py
      - pipeline/foodtail/training/anchored/solver.py
      - pipeline/foodtail/training/anchored/tuning.py
      - pipeline/foodtail/training/anchored/verdicts.py
      - pipeline/foodtail/training/batches.py
      - pipeline/foodtail/training/losses.py
      - pipeline/foodtail/training/method.py
      - pipeline/foodtail/training/untrained.py
    outs:
      - data/audit.json

  phase1:
    cmd: foodtail phase1
    params: [seed, phase1]
    deps:
      - data/features.parquet
      - data/encoder
      - pipeline/foodtail/csv_text.py
      - pipeline/foodtail/longtail/groups.py
      - pipeline/foodtail/longtail/herding.py
      - pipeline/foodtail/longtail/mixing.py
      - pipeline/foodtail/longtail/rebalance.py
      - pipeline/foodtail/longtail/seeding.py
      - pipeline/foodtail/models/backbone.py
      - pipeline/foodtail/models/caption_encoder.py
      - pipeline/foodtail/models/classifier.py
      - pipeline/foodtail/models/examples.py
      - pipeline/foodtail/models/features.py
      - pipeline/foodtail/models/fine_grained/attention.py
      - pipeline/foodtail/models/fine_grained/experts.py
      - pipeline/foodtail/models/fine_grained/networks.py
      - pipeline/foodtail/models/heads.py
      - pipeline/foodtail/models/pretrained/captions.py
      - pipeline/foodtail/models/pretrained/checkpoint.py
      - pipeline/foodtail/models/pretrained/int8.py
      - pipeline/foodtail/models/pretrained/memory.py
      - pipeline/foodtail/models/pretrained/pooling.py
      - pipeline/foodtail/models/pretrained/preprocess.py
      - pipeline/foodtail/models/pretrained/runtime.py
      - pipeline/foodtail/models/pretrained/spec.py
      - pipeline/foodtail/models/text.py
      - pipeline/foodtail/models/winograd.py
      - pipeline/foodtail/params.py
      - pipeline/foodtail/params_methods.py
      - pipeline/foodtail/photos/class_list.py
      - pipeline/foodtail/photos/decode.py
      - pipeline/foodtail/photos/labels.py
      - pipeline/foodtail/photos/spreadsheet.py
      - pipeline/foodtail/photos/thumbnails.py
      - pipeline/foodtail/stages/phase1.py
      - pipeline/foodtail/training/anchored/fold_heads.py
      - pipeline/foodtail/training/anchored/folds.py
      - pipeline/foodtail/training/anchored/objective.py
      - pipeline/foodtail/training/anchored/solver.py
      - pipeline/foodtail/training/anchored/tuning.py
      - pipeline/foodtail/training/anchored/unlabelled.py
      - pipeline/foodtail/training/anchored/verdicts.py
      - pipeline/foodtail/training/batches.py
      - pipeline/foodtail/training/checkpoints.py
      - pipeline/foodtail/training/in_step.py
      - pipeline/foodtail/training/loop.py
      - pipeline/foodtail/training/losses.py
      - pipeline/foodtail/training/method.py
      - pipeline/foodtail/training/methods/__init__.py
      - pipeline/foodtail/training/methods/balanced_softmax.py
      - pipeline/foodtail/training/methods/boda.py
      - pipeline/foodtail/training/methods/cmal.py
      - pipeline/foodtail/training/methods/cmo.py
      - pipeline/foodtail/training/methods/dann.py
      - pipeline/foodtail/training/methods/els.py
      - pipeline/foodtail/training/methods/focal.py
      - pipeline/foodtail/training/methods/hfr.py
      - pipeline/foodtail/training/methods/ib.py
      - pipeline/foodtail/training/methods/ldam.py
      - pipeline/foodtail/training/methods/logit_adjustment.py
      - pipeline/foodtail/training/methods/ltds.py
      - pipeline/foodtail/training/methods/mhem.py
      - pipeline/foodtail/training/methods/name_anchored.py
      - pipeline/foodtail/training/methods/parnet.py
      - pipeline/foodtail/training/methods/prenet.py
      - pipeline/foodtail/training/methods/proco.py
      - pipeline/foodtail/training/methods/resampling.py
      - pipeline/foodtail/training/methods/sdat.py
      - pipeline/foodtail/training/methods/vlp_uda.py
      - pipeline/foodtail/training/methods/vs.py
      - pipeline/foodtail/training/shared/cosine_head.py
      - pipeline/foodtail/training/shared/discriminator.py
      - pipeline/foodtail/training/shared/fine_grained.py
      - pipeline/foodtail/training/shared/look_ahead.py
      - pipeline/foodtail/training/shared/running_means.py
      - pipeline/foodtail/training/untrained.py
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
      - pipeline/foodtail/csv_text.py
      - pipeline/foodtail/longtail/groups.py
      - pipeline/foodtail/longtail/herding.py
      - pipeline/foodtail/longtail/mixing.py
      - pipeline/foodtail/longtail/rebalance.py
      - pipeline/foodtail/longtail/seeding.py
      - pipeline/foodtail/models/backbone.py
      - pipeline/foodtail/models/caption_encoder.py
      - pipeline/foodtail/models/classifier.py
      - pipeline/foodtail/models/examples.py
      - pipeline/foodtail/models/features.py
      - pipeline/foodtail/models/fine_grained/attention.py
      - pipeline/foodtail/models/fine_grained/experts.py
      - pipeline/foodtail/models/fine_grained/networks.py
      - pipeline/foodtail/models/heads.py
      - pipeline/foodtail/models/pretrained/captions.py
      - pipeline/foodtail/models/pretrained/checkpoint.py
      - pipeline/foodtail/models/pretrained/int8.py
      - pipeline/foodtail/models/pretrained/memory.py
      - pipeline/foodtail/models/pretrained/pooling.py
      - pipeline/foodtail/models/pretrained/preprocess.py
      - pipeline/foodtail/models/pretrained/runtime.py
      - pipeline/foodtail/models/pretrained/siglip.py
      - pipeline/foodtail/models/pretrained/spec.py
      - pipeline/foodtail/models/shipping.py
      - pipeline/foodtail/models/text.py
      - pipeline/foodtail/models/winograd.py
      - pipeline/foodtail/params.py
      - pipeline/foodtail/params_methods.py
      - pipeline/foodtail/photos/class_list.py
      - pipeline/foodtail/photos/decode.py
      - pipeline/foodtail/photos/labels.py
      - pipeline/foodtail/photos/spreadsheet.py
      - pipeline/foodtail/photos/thumbnails.py
      - pipeline/foodtail/stages/phase2.py
      - pipeline/foodtail/training/anchored/fold_heads.py
      - pipeline/foodtail/training/anchored/folds.py
      - pipeline/foodtail/training/anchored/objective.py
      - pipeline/foodtail/training/anchored/phase2.py
      - pipeline/foodtail/training/anchored/solver.py
      - pipeline/foodtail/training/anchored/tuning.py
      - pipeline/foodtail/training/anchored/unlabelled.py
      - pipeline/foodtail/training/anchored/verdicts.py
      - pipeline/foodtail/training/batches.py
      - pipeline/foodtail/training/checkpoints.py
      - pipeline/foodtail/training/he.py
      - pipeline/foodtail/training/in_step.py
      - pipeline/foodtail/training/loop.py
      - pipeline/foodtail/training/losses.py
      - pipeline/foodtail/training/method.py
      - pipeline/foodtail/training/methods/__init__.py
      - pipeline/foodtail/training/methods/balanced_softmax.py
      - pipeline/foodtail/training/methods/boda.py
      - pipeline/foodtail/training/methods/cmal.py
      - pipeline/foodtail/training/methods/cmo.py
      - pipeline/foodtail/training/methods/dann.py
      - pipeline/foodtail/training/methods/els.py
      - pipeline/foodtail/training/methods/focal.py
      - pipeline/foodtail/training/methods/hfr.py
      - pipeline/foodtail/training/methods/ib.py
      - pipeline/foodtail/training/methods/ldam.py
      - pipeline/foodtail/training/methods/logit_adjustment.py
      - pipeline/foodtail/training/methods/ltds.py
      - pipeline/foodtail/training/methods/mhem.py
      - pipeline/foodtail/training/methods/name_anchored.py
      - pipeline/foodtail/training/methods/parnet.py
      - pipeline/foodtail/training/methods/prenet.py
      - pipeline/foodtail/training/methods/proco.py
      - pipeline/foodtail/training/methods/resampling.py
      - pipeline/foodtail/training/methods/sdat.py
      - pipeline/foodtail/training/methods/vlp_uda.py
      - pipeline/foodtail/training/methods/vs.py
      - pipeline/foodtail/training/second_phase.py
      - pipeline/foodtail/training/shared/cosine_head.py
      - pipeline/foodtail/training/shared/discriminator.py
      - pipeline/foodtail/training/shared/fine_grained.py
      - pipeline/foodtail/training/shared/look_ahead.py
      - pipeline/foodtail/training/shared/running_means.py
      - pipeline/foodtail/training/untrained.py
    outs:
      - data/models/phase2
      - data/models/final
    plots:
      - reports/plots/phase2.csv:
          {cache: false, template: linear, x: epoch, y: loss, title: Phase II loss}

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
      - pipeline/foodtail/csv_text.py
      - pipeline/foodtail/longtail/groups.py
      - pipeline/foodtail/models/backbone.py
      - pipeline/foodtail/models/caption_encoder.py
      - pipeline/foodtail/models/classifier.py
      - pipeline/foodtail/models/examples.py
      - pipeline/foodtail/models/features.py
      - pipeline/foodtail/models/fine_grained/attention.py
      - pipeline/foodtail/models/fine_grained/experts.py
      - pipeline/foodtail/models/fine_grained/networks.py
      - pipeline/foodtail/models/heads.py
      - pipeline/foodtail/models/pretrained/captions.py
      - pipeline/foodtail/models/pretrained/checkpoint.py
      - pipeline/foodtail/models/pretrained/int8.py
      - pipeline/foodtail/models/pretrained/memory.py
      - pipeline/foodtail/models/pretrained/pooling.py
      - pipeline/foodtail/models/pretrained/preprocess.py
      - pipeline/foodtail/models/pretrained/runtime.py
      - pipeline/foodtail/models/pretrained/spec.py
      - pipeline/foodtail/models/text.py
      - pipeline/foodtail/models/winograd.py
      - pipeline/foodtail/params.py
      - pipeline/foodtail/params_methods.py
      - pipeline/foodtail/photos/class_list.py
      - pipeline/foodtail/photos/decode.py
      - pipeline/foodtail/photos/labels.py
      - pipeline/foodtail/photos/previews.py
      - pipeline/foodtail/photos/spreadsheet.py
      - pipeline/foodtail/photos/thumbnails.py
      - pipeline/foodtail/report/figures.py
      - pipeline/foodtail/report/findings.py
      - pipeline/foodtail/report/intervals.py
      - pipeline/foodtail/report/metrics.py
      - pipeline/foodtail/report/page.css
      - pipeline/foodtail/report/page.html
      - pipeline/foodtail/report/page.js
      - pipeline/foodtail/report/page.py
      - pipeline/foodtail/report/tables.py
      - pipeline/foodtail/stages/evaluate.py
    outs:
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
  - Training photos per class:
      template: simple
      x: rank
      y: {reports/plots/classes.csv: train_photos}
  - reports/figures

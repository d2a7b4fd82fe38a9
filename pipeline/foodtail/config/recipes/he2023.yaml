# He et al. as published: ResNet-18, then herding, distillation and visual-aware CutMix.
# 150 epochs at 224 pixels need a GPU. docs/reproductions.md has the results.
model:
  encoder: timm/resnet18.a1_in1k  # the older tv_in1k weights do not survive a rate of 0.1
  trained: true
  image_size: 224

phase1:
  method: erm
  epochs: 50
  batch_size: 128
  learning_rate: 0.1

phase2:
  epochs: 100
  batch_size: 128
  learning_rate: 0.1
  min_box: 0.5
  share: 1

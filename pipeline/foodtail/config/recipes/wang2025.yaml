# Wang et al. as published: ResNet-50, aligned and fused with BLIP-2's captions, on two domains.
# BLIP-2 is 15 GB and needs a GPU. docs/reproductions.md has the results.
caption:
  model: Salesforce/blip2-opt-2.7b

model:
  encoder: timm/resnet50.tv_in1k
  trained: true
  image_size: 224
  caption_encoder: sentence-transformers/all-MiniLM-L6-v2

phase1:
  method: balanced_softmax
  epochs: 30
  batch_size: 128
  web_batch_size: 128
  learning_rate: 0.001
  projection: 1024

phase2:  # off, but ready for `combined`
  enabled: false
  epochs: 15
  batch_size: 128
  learning_rate: 0.001
  min_box: 0.5
  share: 1

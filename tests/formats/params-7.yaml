# Every setting that affects a result is here. Edit, run `dvc repro`, then `dvc metrics diff`.
format: 7
seed: 0

data:
  dataset: demo  # demo | folders | food101 | vfn | upmc_eth; `foodtail dataset` lists benchmarks
  photos: null  # a directory, archive, annotation file or hf://datasets/OWNER/NAME; null downloads a public set
  web: null  # web images in the same forms, used for training only
  unlabelled: null  # a directory or archive of unlabeled images, for name_anchored to learn from
  classes: auto  # a file of class names and details; auto: any classes.csv here or with the images
  group: auto  # the annotation column whose images stay in one split; auto: group, user or meal
  # Only for a layout that is ambiguous. The error message names the setting to use.
  annotations: auto  # glob patterns of the annotation files to read, or null for none
  path_column: auto
  label_column: auto
  split_column: auto  # null: take the splits from the paths only
  class_level: auto  # the directory level that names the class: 1 is the outermost, -1 the innermost
  label_pattern: null  # a regular expression whose group extracts the class from a file name
  exclude: []  # glob patterns of files and directories to leave out

split:
  profile: natural  # natural (as collected) | pareto | exponential | consumption
  imbalance_ratio: null  # largest class over smallest; pareto and exponential only, else null
  max_per_class: null  # null: as many as the largest class has
  pareto_alpha: 6
  frequencies: null  # consumption only, else null: a CSV file, nhanes, or {pizza: 2325, ...}
  order: size  # which classes stay large: size | shuffled
  test_fraction: 0.2  # held out when the data has no test or val split
  test_per_class: null  # null: all test images
  web:  # the same, for the web images
    profile: natural
    imbalance_ratio: null
    max_per_class: null
    pareto_alpha: 6
    frequencies: null
    order: size

caption:
  model: null  # an image-text-to-text model, a .parquet file, or null for none
  image_size: null  # null: the model's own
  precision: auto  # as for the encoder, below. int8 is quicker on a CPU, and changes one caption in nine
  title_question: What is the food in the image?
  ingredients_question: What are the food ingredients in the image?
  max_tokens: 30

model:
  encoder: google/siglip2-base-patch16-224  # a Hub name[@revision] or a directory
  trained: false  # false: a frozen SigLIP 2; true: any timm or transformers image encoder
  image_size: null  # null: the model's own
  mirror: false  # a frozen encoder also reads each image's horizontal flip, in twice the time
  precision: fastest  # fastest (int8 where it is safe) | auto (floats) | int8 | float32 | bfloat16 | float16
  name_prompts:
    - a photo of {}, a type of food.
    - a photo of {}.
    - '{}'
  caption_encoder: scratch  # scratch, a sentence encoder or a .safetensors file; not for name_anchored

phase1:  # training on every image
  # name_anchored, or a baseline: erm | ros | rus | focal | ldam | balanced_softmax | ib | vs | cmo |
  # hfr | logit_adjustment | proco | dann | sdat | els | vlp_uda | boda | ltds | parnet | cmal |
  # prenet | mhem
  method: name_anchored
  options: null  # changes to the method's published constants, such as {gamma: 1} for focal
  epochs: 200  # name_anchored stops sooner once it has converged
  # For name_anchored:
  tune: true  # adjust both scales, calibrate and set "not sure" on folds of the training images
  skip_wrong_labels: true  # with tune: leave out the images whose label the folds contradict
  name_scale: 50  # logit scale of the class-name embeddings
  photo_scale: 30  # logit scale of the weights learned from images
  caption_weight: 0.25  # of the caption's embedding, added to the image's
  weight_penalty: 12  # this and the next two hold in phase II too
  bias_penalty: 0.2
  whitening: 0.4  # how far to discount what varies within a class; 0 for not at all
  # For the other methods, which use SGD with cosine decay:
  batch_size: 128
  web_batch_size: null  # web images in each step, beside the batch; null: sampled with the rest
  learning_rate: 0.1
  momentum: 0.9  # this and the keys below hold in phase II too
  weight_decay: 0.0001
  min_crop: 0.08  # a random crop's smallest fraction of the image; trained encoders only
  projection: null  # width of a tanh layer before the head; null for none
  # For the other methods, with captions on:
  alignment_weight: 1  # of the triplet loss between images and captions
  alignment_margin: 0.3
  alignment_target: learned  # learned (the trained caption encoder) | frozen (the sentence encoder)
  fuse_title: true  # add the title's embedding to the image's
  fuse_ingredients: true

phase2:  # training on a rebalanced set
  enabled: true
  epochs: 10
  batch_size: 256
  learning_rate: 0.0003  # after name_anchored it is per epoch, shared among the steps
  initialization: phase1  # phase1 | pretrained (a trained encoder starts again)
  features: phase1  # for herding and similarity: phase1 | pretrained
  undersampling: nearest  # herding: nearest | icarl; or random | none
  distillation_weight: 1
  temperature: 0.5
  oversampling: true
  k: 1  # head images mixed into each added tail image; 0 repeats it as it is
  mix_probability: 0.5  # that an added tail image is mixed
  partner: similar  # similar | random
  partner_pool: removed  # the head images that undersampling removed | kept
  partner_batch: 128  # head images drawn to choose the k from
  background: tail  # head (the tail image's box is pasted on it) | tail (head boxes are pasted on it)
  min_box: 0  # the smallest side of the tail image's visible box, as a fraction of the image's
  mixed_labels: tail  # tail (its label alone) | area (each label by its area)
  share: auto  # phase II's weight in the final model; auto: by folds for name_anchored, else 0.5

evaluate:
  groups: mean  # mean (head, tail) | counts | thirds (head, medium, tail)

compute:  # what caption, features and the two phases run on. A change here reruns nothing
  processes: 1  # on each machine, with a GPU each if it has GPUs
  machines: 1  # the others run `foodtail join`
  address: null  # with several machines, host:port of the one that runs `dvc repro`

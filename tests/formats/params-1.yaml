# Whatever decides a result is here. Edit, run `dvc repro`, then `dvc metrics diff`.
# These are the `fast` recipe's settings, with the demo's data and with captions on.
format: 1
seed: 0

data:
  dataset: demo  # demo | folders | food101
  photos: null  # class folders of the photos to recognise; for food101, a local copy or null
  web: null  # class folders of web pictures, used for training only

split:
  profile: pareto  # natural (as collected) | pareto | exponential | consumption
  imbalance_ratio: 16  # largest class over smallest; pareto and exponential only, else null
  max_per_class: 16  # null: as many as the largest class has
  pareto_alpha: 6
  frequencies: null  # consumption only, else null: {pizza: 2325, sushi: 95, ...}
  test_fraction: 0.2  # held out when the photos have no test or val folder
  web:  # the same, for the web pictures
    profile: natural
    imbalance_ratio: null
    max_per_class: null
    pareto_alpha: 6
    frequencies: null

caption:
  model: Salesforce/blip-vqa-base  # null for none; Wang et al. use Salesforce/blip2-opt-2.7b
  image_size: 224  # null: the model's own
  precision: auto  # auto | float32 | bfloat16 | float16
  title_question: What is the food in the image?
  ingredients_question: What are the food ingredients in the image?
  max_tokens: 30

model:
  encoder: google/siglip2-base-patch16-224  # a SigLIP 2: a Hub name[@revision] or a folder
  image_size: null  # null: the model's own
  precision: auto
  name_prompts:
    - a photo of {}, a type of food.
    - a photo of {}.
    - '{}'

phase1:  # training on every photo
  method: name_anchored
  epochs: 200  # L-BFGS steps, each on all photos; it stops sooner once it has converged
  name_scale: 70  # how far the class names are trusted
  photo_scale: 30  # how far the photos can move a class from its name
  caption_weight: 0.25  # of the caption's embedding, added to the photo's
  weight_penalty: 10  # both penalties hold in phase II too
  bias_penalty: 0.5

phase2:  # training on a rebalanced set
  enabled: true
  epochs: 10
  batch_size: 256
  learning_rate: 0.0003  # per epoch, shared among its steps
  undersampling: nearest  # herding: nearest | icarl; or random | none
  distillation_weight: 1
  temperature: 0.5
  oversampling: true
  k: 1  # head photos mixed into each added tail photo; 0 repeats it as it is
  partner: similar  # similar | random
  partner_batch: 128  # head photos drawn to choose the k from
  mixed_labels: tail  # tail (its label alone) | area (each label by its area)
  share: 0.5  # phase II's weight in the final model; the rest is phase I's

evaluate:
  groups: mean  # mean (head, tail) | counts | thirds (head, medium, tail)

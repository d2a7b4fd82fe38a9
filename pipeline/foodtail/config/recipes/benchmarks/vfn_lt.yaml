# VFN-LT (He et al.), approximately: VFN's crops, by how often US adults eat each food.
data:
  dataset: vfn_lt
  web: null

split:
  profile: consumption
  imbalance_ratio: null
  max_per_class: 288
  frequencies: nhanes
  order: size
  test_per_class: 25
  web:
    profile: natural
    imbalance_ratio: null
    max_per_class: null
    frequencies: null
    order: size

evaluate:
  groups: mean

# Food101-LT (He et al.): ETH Food-101, Pareto from 750 photos a class down to 5.
data:
  dataset: food101_lt
  web: null

split:
  profile: pareto
  imbalance_ratio: 150
  max_per_class: 750
  pareto_alpha: 6
  frequencies: null
  order: shuffled
  test_per_class: null
  web:
    profile: natural
    imbalance_ratio: null
    max_per_class: null
    frequencies: null
    order: size

evaluate:
  groups: mean

# UPMC to ETH Food-101 (Wang et al.): two domains, each exponential with a ratio of 100.
data:
  dataset: upmc_eth_lt

split:
  profile: exponential
  imbalance_ratio: 100
  max_per_class: 750
  frequencies: null
  order: shuffled
  test_per_class: null
  web:
    profile: exponential
    imbalance_ratio: 100
    max_per_class: 710
    frequencies: null
    order: shuffled

evaluate:
  groups: thirds

"""Train and test splits, and long-tailed subsampling."""

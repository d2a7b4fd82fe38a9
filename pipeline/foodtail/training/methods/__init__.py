"""The built-in methods. A file's name is its value of `phase1.method`."""

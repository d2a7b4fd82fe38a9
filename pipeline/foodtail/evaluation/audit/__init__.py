"""Detection of label errors, off-topic images and duplicates. No file is modified."""

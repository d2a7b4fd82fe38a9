"""The comparison of two saved models on the same test images, for `foodtail diff`."""

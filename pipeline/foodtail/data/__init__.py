"""From image files to splits, without torch."""

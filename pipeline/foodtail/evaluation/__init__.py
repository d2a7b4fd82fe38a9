"""Metrics, the dataset audit, figures and the HTML report."""

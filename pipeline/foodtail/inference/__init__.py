"""Prediction and export with a saved model."""

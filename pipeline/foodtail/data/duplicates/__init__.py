"""Duplicate and near-duplicate detection."""
